"""Related pairs among the analysed samples, from a thinned set of common autosomal variants."""

from collections.abc import Sequence

import numpy as np
import torch

from manygwas.cohort.thinning import thinned
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block
from manygwas.kernels.kinship import Counts, kinship, kinship_bound
from manygwas.kernels.probe import int8_is_best
from manygwas.system.progress import Progress

MIN_MAF, MAX_MISSING = 0.05, 0.05
# A dosage further than this from a whole number is no call, as in plink2.
CALL_MARGIN = 0.1
TILE_SAMPLES = 2048


def thinned_calls(files: Sequence[IndexedFile], positions: np.ndarray, wanted: int) -> np.ndarray:
    """Calls (samples, variants) at up to `wanted` variants, spread over the genome, in order."""

    def encode(block: Block) -> tuple[np.ndarray, np.ndarray]:
        calls = _calls(block)
        return calls, _is_usable(calls)

    sources = [(file, list(file.autosomes)) for file in files]
    return thinned(sources, positions, wanted, encode)[0]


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
