"""Ancestry that is too faint or too finely divided to stand out, found along one trait at a time.

The finding half gives u = Dy, and the measuring half (y'Du)^2 / u'Du. A trait's true signal in one
half is orthogonal to what the other half makes of it, so it adds to neither product.
"""

from functools import cached_property

import numpy as np

from manygwas.analyses.prepare.inflation.ancestry import Ancestry, orthonormal
from manygwas.analyses.prepare.inflation.markers import PARTS, Markers
from manygwas.analyses.prepare.inflation.pairs import Pairs

PROBES = 8


class Faint:
    """D is here what `ancestry` and `pairs` leave, and `usual` the identity's weight in K."""

    def __init__(
        self, markers: Markers, ancestry: Ancestry, pairs: Pairs, usual: float, draws: np.ndarray
    ) -> None:
        self.markers, self.pairs, self.usual, self.draws = markers, pairs, np.float32(usual), draws
        self.axes, self.linkage = orthonormal(ancestry.images.mean(axis=1)), ancestry.linkage

    def shares(self, traits: np.ndarray, errors: float) -> tuple[np.ndarray, np.ndarray]:
        """By trait: y'Dy and its variance, or zeros unless it shows by so many standard errors."""
        cross, square, floor, chi_square = self._products(traits.T)
        error = np.sqrt(np.maximum(cross.var(axis=0, ddof=1) / PARTS, floor * self.linkage))
        if not (shows := cross.mean(axis=0) > errors * error).any():
            return np.zeros(len(traits)), np.zeros(len(traits))
        ratio = _ratio(cross, square)
        variance = (2 * ratio * cross - np.square(ratio) * square).var(axis=0, ddof=1) / PARTS
        shares = ratio * cross.mean(axis=0) - self._baseline
        # Components that were computed from these very variants tie the two halves together.
        shows &= shares > 3 * chi_square * self.markers.frame.shape[1] / self.markers.split
        # An axis cannot hold more than the whole trait, as it seems to where a ratio is noise.
        shows &= shares * ratio < 2
        return shares * shows, variance * shows

    @cached_property
    def _baseline(self) -> float:
        """What a trait of pure noise gets, as the form counts only where D is positive."""
        shape = (self.markers.samples, PROBES)
        noise = np.random.default_rng(0).standard_normal(shape, np.float32) / shape[0] ** 0.5
        cross, square, _, _ = self._products(noise[self.draws.argsort().argsort()])
        cross, square = cross.mean(axis=1), square.mean(axis=1)
        return float(_ratio(cross, square) * max(0, cross.mean()))

    def _products(self, traits: np.ndarray) -> tuple[np.ndarray, ...]:
        """y'Du and u'Du (parts, traits), the least variance of the first, and mean chi-square."""
        markers, half = self.markers, self.markers.finding
        y = self._free(traits)
        expected = self.usual * y + self.pairs.times(y)
        u = self._free(markers.scores(markers.loadings(y, half) / half.stop, half) - expected)
        loadings = markers.loadings(np.hstack([y, u]), markers.measuring).astype(float)
        of_y, of_u = np.hsplit(loadings, 2)
        cross, square = (
            np.array([part.mean(axis=0) for part in np.array_split(terms, PARTS)])
            for terms in (of_y * of_u, of_u * of_u)
        )
        cross -= (u * expected).sum(axis=0, dtype=float)
        square -= (u * (self.usual * u + self.pairs.times(u))).sum(axis=0, dtype=float)
        return cross, square, (of_y * of_u).var(axis=0) / len(of_y), np.square(of_y).mean(axis=0)

    def _free(self, vectors: np.ndarray) -> np.ndarray:
        return self.markers.residuals(vectors - self.axes @ (self.axes.T @ vectors))


def _ratio(cross: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Of their means over the parts. Noise may not bring the divisor near 0."""
    least = 2 * square.std(axis=0, ddof=1) / PARTS**0.5 + 1e-12
    return cross.mean(axis=0) / np.maximum(square.mean(axis=0), least)
