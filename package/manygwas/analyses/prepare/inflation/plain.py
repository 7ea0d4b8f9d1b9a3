"""Ancestry that is plain even in a few variants, or in one region.

It shows as an axis along which the variants vary together. So does LD, but LD does not reach from
one chromosome to another, and leaves a person's two copies independent of each other.
"""

import numpy as np

from manygwas.analyses.prepare.inflation.estimate import MARGIN, Estimates, beyond_chance
from manygwas.analyses.prepare.inflation.markers import REGION_BP, STEPS, Markers, Thinned
from manygwas.analyses.prepare.inflation.traits import Traits

FEWEST, MOST, AXES = 6, 512, 8
# An axis must be this many times as far above 1 as the largest that chance gives.
CLEAR = 1.5
# With more homozygotes than this the samples are inbred lines, whose copies are alike anyway.
MAX_INBREEDING = 0.5


def plain_ancestry(
    found: Thinned, frame: np.ndarray, traits: Traits, limit: float
) -> Estimates | None:
    """None if there is no such axis."""
    chosen = found.unlinked[:: len(found.unlinked) // MOST + 1]
    if len(chosen) < FEWEST:
        return None
    markers = Markers.of(found.codes[:, chosen], 0, frame)
    products = sum(tile.T @ tile for _, tile in markers.tiles(slice(None)))
    products = products * np.outer(markers.scale, markers.scale)
    correlations = (products - markers.frame_loadings @ markers.frame_loadings.T) / markers.df
    np.fill_diagonal(correlations, 0)
    excess, axes = np.linalg.eigh(correlations.astype(float))
    excess, axes = excess[-AXES:], axes[:, -AXES:]
    real = excess > CLEAR * ((1 + (len(chosen) ** 0.5 + 1) / markers.df**0.5) ** 2 - 1)
    # Variants that no LD could join must give an axis much of its excess.
    chroms, positions = (np.array(column)[chosen] for column in zip(*found.places, strict=True))
    far = (chroms[:, None] != chroms) | (np.abs(positions[:, None] - positions) > REGION_BP)
    reaches_far = (axes * ((correlations * far) @ axes)).sum(axis=0) > excess / 3
    real &= reaches_far | _add_homozygotes(markers, excess, axes)
    if not real.any():
        return None
    excess, axes = excess[real], axes[:, real]

    scores = traits.columns("plain", markers.samples, lambda values, _: markers.loadings(values.T))
    z = scores.T.astype(float)  # (traits, variants)
    along = z @ axes
    # A true effect stands out from the axes, and so counts as noise.
    noise = np.square(z - along @ axes.T) @ np.square(axes)
    shares = (np.square(along) - noise - excess) / len(chosen)
    inflation = 1 + shares.sum(axis=1)
    se = 2 * np.sqrt((np.square(along) * noise).sum(axis=1)) / len(chosen)
    margin = beyond_chance(2 * along.size)
    is_real = (np.square(along) > margin**2 * (1 + excess)).any(axis=1)
    is_past = is_real & (inflation - MARGIN * se > limit)
    return Estimates(traits.numbers, inflation, se, 0 * se, is_past)


def _add_homozygotes(markers: Markers, excess: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Whether each axis comes with the lack of heterozygotes that a mix of populations has.

    There a variant's inbreeding coefficient is half the share of it that the axes explain.
    """
    codes = markers.codes
    # The least centred call gives the mean, of the minor allele where one genotype is absent.
    mean = -codes.min(axis=0) / STEPS
    has_all = codes.max(axis=0) / STEPS + mean > 1.5
    mean = np.where(has_all, mean, np.minimum(mean, 1 - mean))
    kept = 1 / (markers.scale.astype(float) * STEPS) ** 2  # the variance beyond the covariates
    inbreeding = kept / (mean * (1 - mean / 2)).clip(1e-3) - 1
    weights = np.square(axes)
    seen, spread = inbreeding @ weights, np.square(weights).sum(axis=0)
    least = np.maximum(excess * spread / 4, 3 * np.sqrt(spread / markers.df))
    return (seen > least) & (seen < MAX_INBREEDING)
