"""Related pairs among the analysed samples, from a thinned set of common autosomal variants."""

from collections.abc import Sequence

import numpy as np

from manygwas.cohort.sparse_matrix import PAIR
from manygwas.cohort.thinning import autosomes_of, common_calls, thinned
from manygwas.compute.backend import choose_backend
from manygwas.genotypes.index import IndexedFile
from manygwas.kernels.kinship import Tile, as_bits, kinship, may_exceed
from manygwas.system.progress import Progress

MIN_MAF, MAX_MISSING = 0.05, 0.05
# A dosage further than this from a whole number is no call, as in plink2.
CALL_MARGIN = 0.1
TILE_SAMPLES, CACHED_PAIRS = 2048, 32


def thinned_calls(files: Sequence[IndexedFile], positions: np.ndarray, wanted: int) -> np.ndarray:
    """Calls (samples, variants) at up to `wanted` variants, spread over the genome, in order."""
    encode = common_calls(MIN_MAF, MAX_MISSING, CALL_MARGIN)
    return thinned(autosomes_of(files), positions, wanted, encode)[0]


def noise(calls: np.ndarray) -> float:
    """The estimates' standard error, from how far the two halves of the genome disagree."""
    some = calls[:: -(-len(calls) // 200)]
    if len(some) < 2:
        return 0.0
    first, second = (
        np.hstack([kinship(row, half[:number]) for number, row in enumerate(half)])
        for half in map(as_bits, np.array_split(some, 2, axis=1))
    )
    with np.errstate(invalid="ignore"):
        return float(np.median(np.nan_to_num(np.abs(first - second), nan=1, posinf=1))) / 0.6745 / 2


def close_pairs(bits: np.ndarray, variants: int, top: int, cutoff: float) -> np.ndarray:
    """Of PAIR, in order: those over the cutoff whose first sample is in the tile at `top`.

    The scan's product finds the few pairs that are worth counting one by one.
    """
    product, left = choose_backend("cpu").product, Tile.of(bits[top : top + TILE_SAMPLES], variants)
    signs, found = left.calls - 1, [np.zeros(0, PAIR)]
    weights, totals = product.weights(signs, 1), signs.sum(1, keepdim=True)
    sides = range(top, len(bits), TILE_SAMPLES)
    progress = Progress("tiles of kinship computed", len(sides))
    for side in sides:
        right = Tile.of(bits[side : side + TILE_SAMPLES], variants)
        sums = product.genotypes(right.calls, 1).called.times(weights)[:, : len(right.calls)]
        close = may_exceed(cutoff, sums.sub_(totals), left, right)
        rows, columns = (close.triu(1) if top == side else close).nonzero().T.numpy()
        pairs = np.empty(len(rows), PAIR)
        pairs["first"], pairs["second"] = top + rows, side + columns
        for run in np.split(pairs, range(CACHED_PAIRS, len(pairs), CACHED_PAIRS)):
            run["value"] = kinship(bits[run["first"]], bits[run["second"]])
        found.append(pairs[pairs["value"] > cutoff])
        progress.advance(1)
    return np.sort(np.hstack(found))
