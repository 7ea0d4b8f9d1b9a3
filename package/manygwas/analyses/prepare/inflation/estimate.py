"""Each trait's inflation: the mean chi-square that variants with no effect on it would have.

That is y'Ky for a residual y of length 1, where K is the covariance of genotypes between people
that the whole genome shares. K is taken as a multiple of the identity, plus ancestry, plus pairs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from manygwas.analyses.prepare.inflation.ancestry import Ancestry, find_directions
from manygwas.analyses.prepare.inflation.faint import Faint
from manygwas.analyses.prepare.inflation.markers import Markers
from manygwas.analyses.prepare.inflation.pairs import Pairs, find_pairs
from manygwas.analyses.prepare.inflation.traits import BLOCK_VALUES, Traits
from manygwas.cohort.sparse_matrix import SparseMatrix

# Up to 2,896 samples all are anchors. While a verdict is in doubt, the anchors grow fourfold.
COMPARISONS, FEWEST_ANCHORS, MAX_ANCHORS = 2**23, 512, 8192
# A trait with more kurtosis rests on few samples, such as a rare disease's cases.
MAX_KURTOSIS = 12
# About the chance that noise stops a run, however many traits it has.
FALSE_STOP = 0.005
# Chance excuses no more inflation from ancestry than this.
MAX_BY_CHANCE = 0.15
# How many standard errors an estimate must be past the limit.
MARGIN = 2
# Faint ancestry costs a trait five scans of the markers. So it is sought in the most
# inflated traits only: this many, or this many values, or a share that grows with the scan.
FAINT_TRAITS, FAINT_VALUES, FAINT_VARIANTS = 24, 2**19, 1000


@dataclass(frozen=True)
class Estimates:
    """Each array is by trait."""

    numbers: np.ndarray
    inflation: np.ndarray
    se: np.ndarray
    from_relatives: np.ndarray  # the part of the excess over 1 that close pairs give
    is_past: np.ndarray  # the limit, by more than noise
    is_doubtful: bool = False  # whether more anchors might put a trait past it

    def for_relatives_only(self) -> "Estimates":
        is_from_relatives = 2 * self.from_relatives > self.inflation - 1
        return replace(self, is_past=self.is_past & is_from_relatives)


@dataclass(frozen=True)
class Structure:
    """K, as far as the markers show it."""

    markers: Markers
    ancestry: Ancestry
    pairs: Pairs
    unmodelled: Pairs  # those of them that no sparse matrix holds

    @property
    def from_axes(self) -> float:
        return self.ancestry.trace / self.markers.df

    @cached_property
    def usual(self) -> float:
        """The identity's weight."""
        return self.usual_beside(self.pairs)

    def usual_beside(self, pairs: Pairs) -> float:
        frame = self.markers.frame
        return 1 - self.from_axes + (frame * pairs.times(frame)).sum() / self.markers.df

    def own(self, present: np.ndarray) -> np.ndarray:
        """The genotypes' variance among each trait's samples, which its tests divide by."""
        return (1 + self.from_axes * (self.ancestry.spread(present) - 1)).clip(0.2)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """What `Ancestry.shares` and then `Pairs.shares` give."""
        height = max(8, BLOCK_VALUES // max(1, len(self.pairs.first)))
        return np.hstack(
            [
                [*self.ancestry.shares(some), *self.pairs.shares(self.pairs.products(some))]
                for some in np.split(rows, range(height, len(rows), height))
            ]
        )


def beyond_chance(tests: int) -> float:
    """How many standard errors none of so many tests should reach."""
    return -NormalDist().inv_cdf(FALSE_STOP / tests)


def estimate(
    markers: Markers,
    traits: Traits,
    draws: np.ndarray,
    limit: float,
    seed: int,
    scanned: int,
    modelled: SparseMatrix | None = None,
) -> tuple[Estimates, Structure]:
    """`draws` has a uniform random number for each sample. The scan has `scanned` variants.

    The pairs that are `modelled` add nothing.
    """
    weights, directions = _weights(traits, markers.samples), find_directions(markers, seed)
    share = len(traits.numbers) * scanned // (FAINT_VARIANTS * len(markers.scale))
    closely = max(FAINT_TRAITS, FAINT_VALUES // markers.samples, share)
    loadings = markers.loadings(directions)
    anchors = max(FEWEST_ANCHORS, COMPARISONS // markers.samples)
    while True:
        # Up to as many again are chosen among the samples that some trait rests on.
        chances = anchors * (1 / markers.samples + weights / max(2, weights.sum()))
        pairs = find_pairs(markers, directions, loadings, draws, chances.clip(max=1))
        pairs, rest = pairs.beside(modelled) if modelled else (pairs, pairs)
        structure = Structure(
            markers, Ancestry.of(markers, directions, loadings, pairs), pairs, rest
        )
        found = estimates_under(structure, traits, draws, closely, limit)
        is_last = anchors >= min(markers.samples, MAX_ANCHORS)
        if found.is_past.any() or is_last or not found.is_doubtful:
            return found, structure
        anchors = min(4 * anchors, MAX_ANCHORS)


def _weights(traits: Traits, samples: int) -> np.ndarray:
    """Each sample's largest share of a trait that rests on few."""
    found = [np.zeros(samples)]
    for numbers in traits.runs("weights", samples, found):
        shares = np.square(values := traits.block(numbers)[0], out=values)
        kurtosis = samples * np.einsum("ij,ij->i", shares, shares)
        found[0] = np.maximum(found[0], shares[kurtosis > MAX_KURTOSIS].max(axis=0, initial=0))
    return found[0]


def estimates_under(
    structure: Structure, traits: Traits, draws: np.ndarray, closely: int, limit: float
) -> Estimates:
    markers, ancestry, pairs = structure.markers, structure.ancestry, structure.unmodelled
    from_axes, usual = structure.from_axes, structure.usual_beside(pairs)
    traits = traits.under(structure.pairs.first, structure.pairs.second, structure.pairs.chance)
    found = [np.zeros(len(pairs.first))]  # the mean of all traits' products, then their columns
    width = max(markers.samples, len(pairs.first), ancestry.excess.size)
    for values, present in map(traits.block, traits.runs("shares", width, found)):
        products = pairs.products(values)
        found[0] += products.sum(axis=0) / len(traits.numbers)
        shares = *ancestry.shares(values), *pairs.shares(products)
        found.append(np.array([structure.own(present), *shares]))
    pooled, (own, axes, axes_noise, related, noise, by_chance) = found[0], np.hstack(found[1:])
    by_chance += axes_noise / 2
    chosen = np.sort(np.argsort(-(axes + related))[:closely])
    faint = Faint(markers, ancestry, structure.pairs, structure.usual, draws)
    errors = beyond_chance(10 * len(chosen))
    more = traits.some(chosen).columns(
        "faint", 2 * markers.samples, lambda values, _: faint.shares(values, errors)
    )
    axes[chosen], axes_noise[chosen] = more + np.stack([axes, axes_noise])[:, chosen]
    inflation, se = (usual + axes + related) / own, np.sqrt(axes_noise + noise) / own

    # Relatives in a small cohort are sometimes alike by chance, and its tests are still exact.
    margin = beyond_chance(len(own))
    is_real = inflation - 1 > margin * np.sqrt(by_chance) / own
    if inflation.mean() < (1 + limit) / 2:  # and a few of many traits follow ancestry by chance
        is_real &= inflation - 1 > min(from_axes * margin**2, MAX_BY_CHANCE)
    is_past = (inflation - MARGIN * se > limit) & is_real
    # What no one trait shows, their mean may.
    mean, mean_noise, mean_by_chance = pairs.shares(pooled)
    if mean > max(limit - 1 + MARGIN * mean_noise**0.5, 3 * mean_by_chance**0.5):
        is_past |= inflation > limit
    # True signal only adds to the mean chi-square, so that is a ceiling for ancestry's share.
    if (unsure := is_past & (1 + related / own <= limit)).any():
        ceiling = _mean_chi_square(markers, traits.some(unsure)) / own[unsure]
        inflation[unsure] = np.minimum(inflation[unsure], ceiling)
        is_past &= inflation > limit
    is_doubtful = (related > 2 * np.sqrt(noise)) & (inflation + 2 * np.sqrt(noise) > limit)
    return Estimates(traits.numbers, inflation, se, related / own, is_past, is_doubtful.any())


def _mean_chi_square(markers: Markers, traits: Traits) -> np.ndarray:
    def mean(values: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.square(markers.loadings(values.T)).mean(axis=0)

    return traits.columns("chi-square", max(markers.samples // 4, len(markers.scale)), mean)
