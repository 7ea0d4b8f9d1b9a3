"""Listed entries of genotypes, and weights by sample, in the layouts of linkage.h."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.planes import SPARSE, aligned
from manygwas.kernels.product import Weights, padded, signed_digits


@dataclass(frozen=True)
class Words(Weights):
    """Its digits are (strips, samples, words of a strip), and its rows fill whole vectors."""

    totals: np.ndarray  # by row
    firsts: np.ndarray  # by sample, where its outliers start
    outliers: np.ndarray  # (outliers, 2): each one's row, and what remains above its words
    as_dense: Callable[[Tensor], Weights]

    @staticmethod
    def of(integers: Tensor, library: Library, as_dense: Callable[[Tensor], Weights]) -> "Words":
        (rows, samples), width = integers.shape, 2 * library.strip
        height, levels = padded(rows, width // 4), [integers.short()]
        far = (integers != levels[0]).view(torch.int8)
        outliers, owners = np.zeros((4, 2), np.int32), np.zeros(0, int)
        if SPARSE * (count := far.count_nonzero()) > far.numel():
            levels = signed_digits(integers, 16, 2)[0]
        elif count:
            owners, found = far.T.nonzero().T.numpy()
            rests = signed_digits(integers[found, owners], 16, 1)[1]
            outliers = np.vstack([np.column_stack([found, rests]), outliers], dtype=np.int32)
        strips = aligned(-(-len(levels) * height // width), samples, width, dtype=np.int16)
        strips.fill(0)
        for level, words in enumerate(levels):
            library.call("lay_words", words.contiguous().numpy(), rows, samples, level * height, strips)
        firsts = np.searchsorted(owners, np.arange(samples + 1)).astype(np.int32)
        totals = integers.numpy().sum(axis=1, dtype=np.int64).astype(np.float64)
        digits = torch.from_numpy(strips)
        return Words(digits, rows, len(levels), None, None, totals, firsts, outliers, as_dense)

    @property
    def height(self) -> int:
        return padded(self.rows, self.digits.shape[2] // 4)

    @cached_property
    def dense(self) -> Weights:
        """Made only if some variant needs it, since it takes as much memory again."""
        words = self.digits.mT.flatten(0, 1)
        integers = words[: self.rows].int()
        if self.levels > 1:
            integers += words[self.height :][: self.rows].int() << 16
        rows, rests = torch.from_numpy(self.outliers[:-4]).T
        owners = torch.repeat_interleave(torch.from_numpy(np.diff(self.firsts)))
        integers[rows, owners] += rests << 16
        return self.as_dense(integers.contiguous())

    def new_sums(self, variants: int) -> np.ndarray:
        """Zeros, with an odd number of cache lines for each variant."""
        sums = aligned(variants, (-(-self.height // 8) | 1) * 8, dtype=np.float64)
        sums.fill(0)
        return sums


@dataclass(frozen=True)
class Entries:
    library: Library
    samples: int
    items: np.ndarray
    starts: np.ndarray  # of each tile's items

    @staticmethod
    def of(
        library: Library, lister: str, source: tuple, samples: int, chosen: np.ndarray, likely: float
    ) -> "Entries":
        """Of the `chosen` variants, which are `likely` to have that many entries in all."""
        starts = np.empty(-(-samples // library.tile_samples) + 1, np.int64)
        room = int(0.6 * likely) + 2 * len(chosen) * len(starts) + 2 * library.tile_samples
        while True:
            items, loads = np.empty(room, np.uint64), np.zeros(len(chosen), np.int32)
            lists: Any = chosen, len(chosen), loads, items, room, starts
            if library.call(lister, *source, samples, *lists):
                return Entries(library, samples, items, starts)
            room *= 2

    def add_to(self, sums: np.ndarray, weights: Words) -> None:
        """sums (variants, rows and more) += entries @ weights.T"""
        if weights.digits.shape[1] != self.samples:
            raise ValueError("the weights are for another number of samples")
        entries, target = (self.samples, self.items, self.starts), (sums, sums.shape[1])
        kept = aligned(len(sums), 2 * self.library.strip, dtype=np.int32)
        words = weights.digits.numpy(), weights.height, weights.levels
        self.library.call("multiply_listed", *words, *entries, len(sums), kept, *target)
        if weights.firsts[-1]:
            self.library.call("add_outliers", weights.firsts, weights.outliers, *entries, *target)
