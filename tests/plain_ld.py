"""LD scores by the plain formula, and the package's windows on an array. Needs no file reader."""

import numpy as np
import pyarrow as pa
import torch

from manygwas.analyses.cross_trait.windows import Stretch, Windows
from manygwas.compute.backend import Backend
from manygwas.genotypes.source import Block


def plain_scores(dosages, positions, width, values):
    x = np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    r2 = (x @ x.T) ** 2
    near = np.abs(positions[:, None] - positions) <= width
    return ((r2 - (1 - r2) / (x.shape[1] - 2)) * near) @ values


class ArrayGenotypes:
    def __init__(self, dosages, unit=1, height=16):
        self.dosages, self.unit, self.height = dosages, unit, height

    def samples(self, chrom):
        return np.arange(self.dosages.shape[1])

    def blocks(self, variants, height):
        for top in range(0, len(self.dosages), self.height):
            some = self.dosages[top : top + self.height]
            block = Block.empty(*some.shape, self.unit)
            codes = np.nan_to_num(np.rint(some * self.unit), nan=-1)
            block.padded[:, : block.samples] = codes.astype(int)
            yield block

    def variants(self, chrom):
        return pa.table({"row": np.arange(len(self.dosages))})

    def stretch(self):
        return Stretch.of(self, "1")


def windows_of(positions, width, product, threads=1, device="cpu"):
    reach = np.searchsorted(positions, positions + width, side="right")
    return Windows(reach, Backend(torch.device(device), product), threads)
