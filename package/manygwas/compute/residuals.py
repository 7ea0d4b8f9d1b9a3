"""Trait QC and residualisation, on a block of traits held one a row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from manygwas.compute.projection import ROUNDING, Covariates, Projection

TESTED = "tested"
HANDFUL = 5
# Covariates explain a trait when they leave less than this share of its standard deviation.
EXPLAINED = 1e-5
CACHE_VALUES = 2**19


@dataclass(frozen=True)
class Residuals:
    """Traits with the same missing samples, freed of covariates."""

    traits: np.ndarray  # their rows in the block
    projection: Projection
    values: np.ndarray  # (traits, samples): 0 where missing, with sum of squares df
    scale: np.ndarray  # (traits,): the residual standard deviation, in the trait's units


@dataclass(frozen=True)
class Checks:
    """What QC found, by trait."""

    status: np.ndarray  # TESTED, or why not
    two_valued: np.ndarray

    @staticmethod
    def empty(traits: int) -> "Checks":
        return Checks(np.full(traits, TESTED, object), np.zeros(traits, bool))


def patterns(present: np.ndarray) -> list[np.ndarray]:
    """Rows of a (traits, samples) mask, grouped by which samples they have."""
    groups: dict[bytes, list[int]] = {}
    for row, bits in enumerate(np.packbits(present, axis=1)):
        groups.setdefault(bits.tobytes(), []).append(row)
    return [np.array(rows) for rows in groups.values()]


def residualise(
    values: np.ndarray, covariates: Covariates, checks: Checks, handful: int = HANDFUL
) -> Iterator[Residuals]:
    """Yield the testable traits, pattern by pattern, and fill in `checks` for all.

    A trait is nearly constant if no more than `handful` samples differ from the rest.
    """
    present = ~np.isnan(values)
    batch = max(1, CACHE_VALUES // values.shape[1])
    for rows in patterns(present):
        mask = present[rows[0]]
        projection = covariates.on(mask) if mask.any() else None
        if projection is None or projection.df < 1:
            checks.status[rows] = "no values" if projection is None else "too few samples"
            continue
        for start in range(0, len(rows), batch):
            traits = rows[start : start + batch]
            residuals, scale = _standardise(values[traits], projection, checks, traits, handful)
            tested = checks.status[traits] == TESTED
            if tested.all():
                yield Residuals(traits, projection, residuals, scale)
            elif tested.any():
                yield Residuals(traits[tested], projection, residuals[tested], scale[tested])


def _standardise(
    values: np.ndarray, projection: Projection, checks: Checks, rows: np.ndarray, handful: int
) -> tuple[np.ndarray, np.ndarray]:
    samples = projection.samples
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    exponent = np.frexp(np.maximum(-low, high))[1].clip(-1000, 1000)
    # If all but a handful share one value, it is the median of any dozen.
    first = np.sort(values[:, np.flatnonzero(projection.present)[: 2 * HANDFUL + 1]], axis=1)
    usual = first[:, first.shape[1] // 2, None]
    unusual = samples - np.array([np.count_nonzero(row) for row in values == usual])

    # Subtracting one of its own values takes a huge mean off a trait without rounding.
    centred = projection.centre((values - usual) * np.ldexp(1.0, -exponent)[:, None])
    spread = _root_mean_square(centred, samples)
    residuals = projection.residuals(centred)
    left = _root_mean_square(residuals, projection.df)
    if (left < 1e-2 * spread).any():
        residuals = projection.residuals(residuals)
        left = _root_mean_square(residuals, projection.df)

    verdicts = np.select(
        [
            low == high,
            (spread < ROUNDING) | (unusual <= min(handful, samples // 10)),
            (left < EXPLAINED * spread) | (left < ROUNDING),
        ],
        ["constant", "nearly constant", "explained by covariates"],
        TESTED,
    )
    # In 32 bits, so that the last bits of a sum, which vary with the batch, change nothing.
    left = np.where(verdicts == TESTED, left, 1).astype(np.float32).astype(np.float64)
    residuals /= left[:, None]
    extreme = (values == low[:, None]) | (values == high[:, None])
    checks.status[rows] = verdicts.tolist()
    checks.two_valued[rows] = [np.count_nonzero(row) == samples for row in extreme]
    return residuals, np.ldexp(left, exponent)


def _root_mean_square(rows: np.ndarray, divisor: int) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows) / divisor)
