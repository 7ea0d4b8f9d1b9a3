"""Popcorn: the genetic correlation of two studies in different populations."""

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    BLOCKS,
    block_edges,
    correlation_row,
    fit_line,
    two_sided,
)


def correlation(
    z: np.ndarray, n: np.ndarray, scores: np.ndarray, common: float
) -> dict[str, object]:
    """z and n are (2, SNPs); scores (3, SNPs), with the cross-population ones last."""
    blocks = int(np.clip(z.shape[1] // 200, 10, BLOCKS))
    edges = block_edges(z.shape[1], blocks)
    (first, a), (second, b), (gcov, overlap) = (
        fit_line(np.sqrt(n[i] * n[j]) * score / common, z[i] * z[j], 1 / score.clip(1), edges)
        for (i, j), score in zip(((0, 0), (1, 1), (0, 1)), scores, strict=True)
    )
    row = correlation_row(gcov, first, second)
    row |= {"gcov_intercept": overlap.value, "gcov_intercept_se": overlap.se}
    row |= {"h2_1": first.value, "h2_2": second.value}
    row |= {"intercept_1": a.value, "intercept_2": b.value}
    for name in row.keys() & {"se", "gcov_se", "gcov_intercept_se"}:
        row[name] = np.multiply(row[name], blocks / (blocks - 1))  # type: ignore[call-overload]
    if "rg" in row:
        row["p_rg_is_1"] = 10 ** -two_sided(np.array(row["rg"]) - 1, np.array(row["se"]))
    return row
