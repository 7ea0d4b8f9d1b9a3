"""The batched estimator for one pair at a time, where a few traits meet many.

A tile's products pay only if both its sides are wide. Here a trait is read once, and its pairs are
summed while it is in memory for its h2.
"""

from dataclasses import dataclass

import numpy as np

from manygwas.analyses.cross_trait.fits import Fitted, Fitter
from manygwas.analyses.cross_trait.ldsc import MIN_INTERCEPT
from manygwas.analyses.cross_trait.regression import (
    MIN_BLOCKS,
    MIN_SNPS,
    TOO_FEW,
    Fit,
    Row,
    block_edges,
    line_terms,
    pair_row,
)
from manygwas.kernels.compiled import library

PAIR_SUMS = 16  # five of the pair, five of each trait, and the number of SNPs


@dataclass(frozen=True)
class Side:
    z: np.ndarray  # float32, by regression variant; NaN where absent
    n: np.ndarray
    h2: float  # within its weights
    intercept: float

    @staticmethod
    def of(arrays: dict[str, np.ndarray], fit: Fitted) -> "Side":
        z, n = arrays["z"], np.ascontiguousarray(arrays["n"])
        h2, intercept = np.nan_to_num([fit.h2, fit.intercept]).tolist()
        return Side(z, n, min(max(h2, 0), 1), max(intercept, MIN_INTERCEPT))


def correlation(first: Side, second: Side, fitter: Fitter) -> Row:
    sums = block_sums(first, second, fitter.scores, fitter.common, library.fastest())
    sums = sums[:, sums[-1] > 0]  # a block without a SNP of the pair is no block of its jackknife
    if (count := int(sums[-1].sum())) < MIN_SNPS or sums.shape[1] < MIN_BLOCKS:
        return {"n_snps": count, "status": TOO_FEW}
    nulls = (None,) * 3 if fitter.free_intercept else (0, 1, 1)
    both, left, right = map(Fit.of, np.split(sums[:-1], 3), nulls)
    return {"n_snps": count} | pair_row(both, left, right, fitter.free_intercept)


def block_sums(
    first: Side, second: Side, scores: np.ndarray, common: float, code: library.Library | None
) -> np.ndarray:
    """(PAIR_SUMS, blocks)."""
    edges = np.unique(block_edges(len(scores)))
    if code:
        sums = np.empty((len(edges) - 1, PAIR_SUMS))
        fits = np.array([first.h2, first.intercept, second.h2, second.intercept], float)
        arrays = first.z, first.n, second.z, second.n, scores
        code.call("pair_sums", *arrays, edges, len(sums), common, fits, sums)
        return sums.T
    known, floored = ~np.isnan(first.z + second.z), np.maximum(scores, 1)
    terms = []
    for a, b in ((first, second), (first, first), (second, second)):
        own = [one.n * floored * (one.h2 / common) + one.intercept for one in (a, b)]
        x = np.sqrt(a.n * b.n) * scores.clip(0) / common
        terms += [*np.where(known, line_terms(x, a.z * b.z, 1 / (own[0] * own[1] * floored)), 0)]
    return np.array([np.add.reduceat(one, edges[:-1], dtype=float) for one in (*terms, known)])
