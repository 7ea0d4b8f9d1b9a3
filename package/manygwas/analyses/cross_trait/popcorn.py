"""Popcorn: the genetic correlation of two studies in different populations."""

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    BLOCKS,
    Fit,
    Row,
    block_edges,
    line_terms,
    pair_row,
    two_sided,
)


def correlation(z: np.ndarray, n: np.ndarray, scores: np.ndarray, common: float) -> Row:
    """z and n are (2, SNPs); scores (3, SNPs), with the cross-population ones last."""
    blocks = int(np.clip(z.shape[1] // 200, 10, BLOCKS))

    def fit(i: int, j: int, score: np.ndarray) -> Fit:
        terms = line_terms(np.sqrt(n[i] * n[j]) * score / common, z[i] * z[j], 1 / score.clip(1))
        return Fit.of(np.add.reduceat(terms, block_edges(len(score), blocks)[:-1], axis=1))

    row = pair_row(fit(0, 1, scores[2]), fit(0, 0, scores[0]), fit(1, 1, scores[1]))
    for name in row.keys() & {"se", "gcov_se", "gcov_intercept_se"}:
        row[name] *= blocks / (blocks - 1)
    if "rg" in row:
        row["p_rg_is_1"] = 10 ** -two_sided(row["rg"] - 1, row["se"])
    return row
