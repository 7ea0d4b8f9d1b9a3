"""Related pairs among the analysed samples, from a thinned set of common autosomal variants."""

from collections.abc import Sequence

import numpy as np
import torch

from manygwas.cohort.thinning import common_calls, thinned
from manygwas.genotypes.index import IndexedFile
from manygwas.kernels.kinship import Counts, kinship, kinship_bound
from manygwas.kernels.probe import int8_is_best
from manygwas.system.progress import Progress

MIN_MAF, MAX_MISSING = 0.05, 0.05
# A dosage further than this from a whole number is no call, as in plink2.
CALL_MARGIN = 0.1
TILE_SAMPLES = 2048


def thinned_calls(files: Sequence[IndexedFile], positions: np.ndarray, wanted: int) -> np.ndarray:
    """Calls (samples, variants) at up to `wanted` variants, spread over the genome, in order."""
    encode = common_calls(MIN_MAF, MAX_MISSING, CALL_MARGIN)
    return thinned([(file, list(file.autosomes)) for file in files], positions, wanted, encode)[0]


class KinshipEstimator:
    def __init__(self, calls: np.ndarray) -> None:
        self.calls, self.use_int8 = torch.from_numpy(calls), int8_is_best(torch.device("cpu"))
        self.tiles = self.calls.split(TILE_SAMPLES)
        self.counts = [Counts.of(tile) for tile in self.tiles]

    def noise(self) -> float:
        """The estimates' standard error, from how far the two halves of the genome disagree."""
        some = self.calls[:: -(-len(self.calls) // 200)]
        first, second = (kinship(half, half, self.use_int8) for half in some.chunk(2, dim=1))
        gaps = (first - second).abs()[~torch.eye(len(some), dtype=torch.bool)]
        return float(gaps.nan_to_num(1.0, 1.0).median()) / 0.6745 / 2

    def pairs(self, top: int, cutoff: float, progress: Progress) -> list[tuple[int, int, float]]:
        """Those whose first sample is in one tile."""
        found, left, counts = [], self.tiles[top], self.counts
        for side, right in enumerate(self.tiles[top:], top):
            close = kinship_bound(left, right, counts[top], counts[side], self.use_int8) > cutoff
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
