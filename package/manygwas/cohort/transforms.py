"""Changes to traits before they are residualised. Blocks hold one trait a row."""

from collections.abc import Callable

import numpy as np

from manygwas.compute.projection import ROUNDING
from manygwas.config import Phenotypes
from manygwas.errors import InputError


def as_cases(values: np.ndarray, place: Callable[[int], str]) -> str:
    """Recode a trait in place, with 1 for a case, and give its coding."""
    other = np.flatnonzero(~np.isin(values, (0, 1, 2)) & ~np.isnan(values))
    if len(other):
        raise InputError(
            f"{place(int(other[0]))}: {values[other[0]]:g} is no code of a binary trait. "
            "Code controls and cases as 0 and 1, or as 1 and 2; or add the value to "
            "phenotypes.missing_codes, or take the trait out of phenotypes.binary."
        )
    twos = np.flatnonzero(values == 2)
    if len(twos) and (values == 0).any():
        raise InputError(
            f"{place(int(twos[0]))}: a binary trait holds both 0 and 2. Code controls "
            "and cases as 0 and 1, or as 1 and 2. If 0 means missing, as in PLINK, replace it "
            "with NA, or set phenotypes.missing_codes: [0] if it does in every trait."
        )
    values -= bool(len(twos))
    return "1/2" if len(twos) else "0/1"


def transform(values: np.ndarray, settings: Phenotypes) -> np.ndarray:
    """Of quantitative traits, in place. Gives how many outliers each had."""
    limit = settings.outlier_sd
    outliers = np.zeros(len(values), int) if limit is None else _remove_outliers(values, limit)
    if settings.transform == "rank-normal":
        _rank_normalise(values)
    return outliers


def _remove_outliers(values: np.ndarray, limit: float) -> np.ndarray:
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


def _rank_normalise(values: np.ndarray) -> None:
    """Replace each value by the normal quantile of (rank - 3/8) / (n + 1/4), with ties averaged."""
    from scipy.special import ndtri

    for row in values:
        present = np.flatnonzero(~np.isnan(row))
        distinct, group, counts = np.unique(row[present], return_inverse=True, return_counts=True)
        # Ranks would turn rounding noise into a plausible trait, so it is left for QC to drop.
        if len(present) and np.ptp(distinct) > 8 * ROUNDING * np.abs(distinct).max():
            ranks = counts.cumsum() - (counts - 1) / 2
            row[present] = ndtri((ranks - 3 / 8) / (len(present) + 1 / 4))[group]
