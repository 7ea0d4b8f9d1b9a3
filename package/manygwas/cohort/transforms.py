"""Optional changes to traits before they are residualised. Blocks hold one trait a row."""

import numpy as np

from manygwas.compute.projection import ROUNDING


def remove_outliers(values: np.ndarray, limit: float) -> np.ndarray:
    """Make values more than `limit` standard deviations from the mean missing, and count them."""
    counts = np.zeros(len(values), int)
    for number, row in enumerate(values):
        present = row[~np.isnan(row)]
        if len(present) > 1:
            centre = present[0] + (present - present[0]).mean()
            size = np.abs(present - centre).max() or 1.0
            outlying = np.abs(row - centre) > limit * size * ((present - centre) / size).std(ddof=1)
            row[outlying], counts[number] = np.nan, outlying.sum()
    return counts


def rank_normalise(values: np.ndarray) -> None:
    """Replace each value by the normal quantile of (rank - 3/8) / (n + 1/4), with ties averaged."""
    from scipy.special import ndtri

    for row in values:
        present = np.flatnonzero(~np.isnan(row))
        distinct, group, counts = np.unique(row[present], return_inverse=True, return_counts=True)
        # Ranks would turn rounding noise into a plausible trait, so it is left for QC to drop.
        if len(present) and np.ptp(distinct) > 8 * ROUNDING * np.abs(distinct).max():
            ranks = counts.cumsum() - (counts - 1) / 2
            row[present] = ndtri((ranks - 3 / 8) / (len(present) + 1 / 4))[group]
