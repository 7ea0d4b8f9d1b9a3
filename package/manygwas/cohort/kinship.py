"""Related pairs among the analysed samples, from a thinned set of common autosomal variants."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block
from manygwas.kernels.kinship import Counts, kinship, kinship_bound
from manygwas.kernels.probe import int8_is_best
from manygwas.layout import Layout
from manygwas.progress import Progress

MIN_MAF, MAX_MISSING = 0.05, 0.05
MAX_ROUNDS = 16
# A dosage further than this from a whole number is no call, as in plink2.
CALL_MARGIN = 0.1
TILE_SAMPLES = 2048


def thinned_calls(
    layout: Layout, files: Sequence[IndexedFile], positions: np.ndarray, wanted: int
) -> np.ndarray:
    """Calls (samples, variants) at up to `wanted` variants, spread over the genome, in order."""
    total = sum(count for file in files for count in file.autosomes.values())
    stride = max(1, math.ceil(total / wanted))
    calls = np.empty((len(positions), min(wanted, total)), np.int8)
    numbers: list[int] = []
    height = max(1, 2**23 // len(positions))
    for file in files:  # each file gives its share, from as many evenly spaced rounds as it takes
        table = pq.read_table(layout.variants(file.number), columns=["chrom", "record", "allele"])
        rows = np.flatnonzero(pc.is_in(table["chrom"], pc.cast(list(file.autosomes), "string")))
        quota = len(numbers) + calls.shape[1] * len(rows) // max(1, total)
        rounds = [rows[start::stride] for start in range(0, stride, -(-stride // MAX_ROUNDS))]
        with ExitStack() as stack:
            reader = None
            for chosen in rounds:
                # In an order that stays spread out wherever the quota cuts it short.
                batches = max(1, -(-len(chosen) // height))
                for batch in (chosen[start::batches] for start in range(batches)):
                    if len(numbers) == quota or not len(batch):
                        break
                    reader = reader or stack.enter_context(closing(file.reader(layout, positions)))
                    picked = table.take(batch)
                    found = _calls(
                        reader.read(*(picked[c].to_numpy() for c in ("record", "allele")))
                    )
                    usable = np.flatnonzero(_is_usable(found))
                    room = min(len(usable), quota - len(numbers))
                    usable = usable[np.linspace(0, len(usable) - 1, room).astype(int)]
                    calls[:, len(numbers) : len(numbers) + room] = found[usable].T
                    numbers += (file.first_variant + batch[usable]).tolist()
    order = np.argsort(numbers)
    for tile in np.split(calls, range(TILE_SAMPLES, len(calls), TILE_SAMPLES)):
        tile[:, : len(order)] = tile[:, order]
    return calls[:, : len(order)]


def _calls(block: Block) -> np.ndarray:
    if block.unit == 1:
        return block.codes
    dosages = block.codes.astype(np.float32) / block.unit
    calls = np.rint(dosages)
    unsure = (block.codes < 0) | (np.abs(dosages - calls) > CALL_MARGIN)
    return np.where(unsure, -1, calls).astype(np.int8)


def _is_usable(calls: np.ndarray) -> np.ndarray:
    called = np.count_nonzero(calls >= 0, axis=1)
    frequency = calls.clip(0).sum(axis=1) / (2 * called).clip(1)
    common = np.minimum(frequency, 1 - frequency) >= MIN_MAF
    return common & (called >= (1 - MAX_MISSING) * calls.shape[1])


class KinshipEstimator:
    def __init__(self, calls: np.ndarray) -> None:
        self.calls, self.use_int8 = torch.from_numpy(calls), int8_is_best(torch.device("cpu"))

    def noise(self) -> float:
        """The estimates' standard error, from how far the two halves of the genome disagree."""
        some = self.calls[:: -(-len(self.calls) // 200)]
        first, second = (kinship(half, half, self.use_int8) for half in some.chunk(2, dim=1))
        gaps = (first - second).abs()[~torch.eye(len(some), dtype=torch.bool)]
        return float(gaps.nan_to_num(1.0, 1.0).median()) / 0.6745 / 2

    def pairs(self, cutoff: float) -> list[tuple[int, int, float]]:
        tiles = self.calls.split(TILE_SAMPLES)
        counts = [Counts.of(tile) for tile in tiles]
        progress = Progress("tiles of kinship computed", len(tiles) * (len(tiles) + 1) // 2)
        found = []
        for top, left in enumerate(tiles):
            for side, right in enumerate(tiles[top:], top):
                close = (
                    kinship_bound(left, right, counts[top], counts[side], self.use_int8) > cutoff
                )
                close = close.triu(1) if top == side else close
                progress.advance(1)
                if not close.any():
                    continue
                rows, columns = close.any(1).nonzero()[:, 0], close.any(0).nonzero()[:, 0]
                values = kinship(left[rows], right[columns], self.use_int8)
                for row, column in ((values > cutoff) & close[rows][:, columns]).nonzero().tolist():
                    first = top * TILE_SAMPLES + int(rows[row])
                    second = side * TILE_SAMPLES + int(columns[column])
                    found.append((first, second, float(values[row, column])))
        return sorted(found)
