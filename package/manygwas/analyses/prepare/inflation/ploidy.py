"""Inflation on X, where genotypes vary more in one sex, for a trait that does too."""

import numpy as np

from manygwas.analyses.prepare.inflation.estimate import MARGIN, Estimates, beyond_chance
from manygwas.analyses.prepare.inflation.markers import Markers
from manygwas.analyses.prepare.inflation.traits import Traits

VARIANTS = 256


def unequal_variances(markers: Markers, traits: Traits, limit: float) -> Estimates:
    """The markers are on X. Sex is among the covariates there, under whatever name."""
    frame, squares = markers.frame, np.empty(markers.samples, np.float32)
    for rows, tile in markers.tiles(slice(None)):
        residuals = tile * markers.scale - frame[rows] @ markers.frame_loadings.T
        squares[rows] = np.square(residuals).mean(axis=1)
    variances = squares - markers.residuals(squares)

    def estimated(values: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
        counts = present.sum(axis=1, keepdims=True)
        excess = (variances / (present @ variances[:, None] / counts) - 1) * present
        shares = np.square(values) - present / counts
        return [1 + (excess * shares).sum(axis=1), np.linalg.norm(excess * shares, axis=1)]

    inflation, by_chance = traits.columns("ploidy", markers.samples, estimated)
    margin = beyond_chance(len(inflation))
    is_past = (inflation - MARGIN * by_chance > limit) & (inflation - 1 > margin * by_chance)
    return Estimates(traits.numbers, inflation, by_chance, 0 * inflation, is_past)
