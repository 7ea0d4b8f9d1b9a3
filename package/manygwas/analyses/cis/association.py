"""A window's tests: each trait's best variant, every variant, and the permutations.

A test's strength is its partial correlation r. Where a trait's tails make Student's p wrong, it is
the r whose Student's p is the calibrated one, so that all of a window's tests compare.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from manygwas.analyses.cis.features import MIN_VARIANCE, Columns
from manygwas.analyses.cis.linked_runs import LinkedWindow, Stretch, takes
from manygwas.analyses.cis.permuting import ABSENT, Shuffle, errors_of
from manygwas.analyses.cis.skewed import Skewed, t_of_r
from manygwas.analyses.cis.window_p import Permuted, lump_of
from manygwas.compute.statistics import effects, neg_log10_p
from manygwas.kernels import tails

# Donors x variants x permutations from which the integer product repays its set-up.
INTEGER_WORK = 2**28
CACHED_VARIANTS = 1024


class Association:
    """Least squares of a window's variants, with the covariates projected out of them too."""

    def __init__(
        self, dosages: np.ndarray, basis: np.ndarray, df: int, stretches: Sequence[Stretch] = ()
    ) -> None:
        """The `basis` is centred, so the `dosages` need not be, which saves a copy of the window.
        `stretches` hold the same variants, for a faster product with the permutations."""
        self.dosages, self.basis, self.df, self.stretches = dosages, basis, df, stretches
        sums = dosages @ np.vstack([basis, np.ones(donors := dosages.shape[1])]).T
        self.loadings, self.means = sums[:, :-1], sums[:, -1:] / donors
        total = np.vecdot(dosages, dosages)
        self.explained = np.einsum("ij,ij->i", self.loadings, self.loadings)
        self.squares = total - donors * self.means[:, 0] ** 2 - self.explained
        floor = 1e-10 * total + MIN_VARIANCE
        self.testable = self.squares > floor
        self.weights = self.testable / np.sqrt(np.maximum(self.squares, floor))

    @cached_property
    def directions(self) -> np.ndarray:
        return self._directions(slice(None))

    @cached_property
    def classes(self) -> np.ndarray:
        """As in the scan: the fourth root of one over the carriers, after the covariates."""
        squares = np.square(self.dosages - self.means)
        typical = np.einsum("ij,ij->i", squares, squares) / squares.sum(1).clip(MIN_VARIANCE)
        return (typical * self.testable / self.squares.clip(MIN_VARIANCE)).clip(max=1) ** 0.25

    def skewed(self, residual: np.ndarray) -> Skewed | None:
        """None if Student's p is right for the trait with all of the window's variants."""
        if not tails.departs_from_normal(residual[None], len(residual))[0]:
            return None
        skewed = Skewed(residual, self.directions, self.classes, self.df)
        return skewed if skewed.needed.any() else None

    def best(
        self, residuals: np.ndarray, scale: np.ndarray, shuffle: Shuffle | None = None
    ) -> tuple[np.ndarray, Columns, list[Permuted]]:
        """Each trait's best variant, which is the first of several in perfect LD; its test; and
        with a `shuffle`, the permutations."""
        residuals, correlations = self._correlated(residuals)
        sizes, sure = np.abs(correlations), tails.t_of_deviate(np.array(tails.REFERENCE), self.df)
        best, strength, permuted = _first(sizes), np.full(len(residuals), np.nan), []
        for row, (residual, r) in enumerate(zip(residuals, sizes, strict=True)):
            if skewed := self.skewed(residual):
                strengths = skewed.strengths(r[None])[0]
                # A large effect skews its own trait. Its p is then bounded by how few carry it,
                # and must not lose to that of a commoner variant that only tags it.
                if t_of_r(strengths[best[row]], self.df) < sure:
                    best[row] = _first(strengths)
                if strengths[best[row]] < r[best[row]]:
                    strength[row] = strengths[best[row]]
            if shuffle:
                permuted.append(self._permuted(residual, r, skewed, shuffle))
        at = np.arange(len(best)), best
        return best, self._tests(residuals, scale, at, correlations[at], strength), permuted

    def every(self, residuals: np.ndarray, scale: np.ndarray) -> Columns:
        """The tests of the testable variants, trait after trait."""
        residuals, correlations = self._correlated(residuals)
        strengths = np.full(correlations.shape, np.nan)
        for residual, r, own in zip(residuals, np.abs(correlations), strengths, strict=True):
            if skewed := self.skewed(residual):
                far = np.flatnonzero(skewed.needed & (t_of_r(r, self.df) > tails.SADDLEPOINT_T))
                found = skewed.calibrated(far, r[far])
                own[far] = np.where(found < r[far], found, np.nan)
        rows, variants = np.nonzero(np.broadcast_to(self.testable, correlations.shape))
        at = rows, variants
        return self._tests(residuals, scale, at, correlations[at], strengths[at])

    def _correlated(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Residuals that are free of the covariates to the last bits, so the variants need not
        be; and their r as (traits, variants)."""
        residuals = residuals - residuals.mean(axis=1, keepdims=True)
        residuals -= residuals @ self.basis.T @ self.basis
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        return residuals, residuals / lengths @ self.dosages.T * self.weights

    def _tests(
        self,
        residuals: np.ndarray,
        scale: np.ndarray,
        at: tuple[np.ndarray, np.ndarray],
        r: np.ndarray,
        strength: np.ndarray,
    ) -> Columns:
        """Of these traits with these variants. `strength` is NaN where Student's p stands."""
        (rows, variants), df = at, self.df
        t, own = t_of_r(r, df), t_of_r(strength, df)
        spreads = scale * np.linalg.norm(residuals, axis=1) / df**0.5
        test = effects(t, self.squares[variants], spreads[rows], df)
        for one in np.flatnonzero(tails.is_large_effect(own, t, df)).tolist():
            if tails.made_the_tails(residuals[rows[one]], self.directions[variants[one]]):
                own[one] = np.nan
        if (corrected := own > 0).any():
            test["neg_log10_p"][corrected] = neg_log10_p(own[corrected], df)
            test["se"][corrected] = np.abs(test["beta"][corrected]) / own[corrected]
            test["t"][corrected] = np.copysign(own, t)[corrected]
        return test | {"corrected": corrected}

    def _permuted(
        self, residual: np.ndarray, r: np.ndarray, skewed: Skewed | None, shuffle: Shuffle
    ) -> Permuted:
        batches = shuffle.of(errors_of(residual, self.basis) if skewed else residual, self.basis)
        if skewed:
            sizes = chain([r[None]], (_sizes(self._single, batch) for batch in batches))
            ranked = (skewed.strengths(one, for_ranking=True) for one in sizes)
            largest = np.hstack([one.max(axis=1) for one in ranked])
            return Permuted(largest[0], largest[1:], self.df, lump_of(residual))
        is_large = self.dosages.size * shuffle.count >= INTEGER_WORK
        if is_large and self.stretches and takes(residual):
            (linked, others), present = self._linked, shuffle.kinds != ABSENT
            maxima = [
                np.maximum(linked.maxima(batch, present), _maxima(others, batch))
                for batch in batches
            ]
        else:
            maxima = [_maxima(self._single, batch) for batch in batches]
        return Permuted(r.max(), np.hstack(maxima), self.df)

    def _directions(self, variants: slice | np.ndarray) -> np.ndarray:
        rest = self.loadings[variants] @ self.basis
        rest += self.means[variants]
        np.subtract(self.dosages[variants], rest, out=rest)  # a window can take gigabytes
        return np.multiply(rest, self.weights[variants, None], out=rest)

    @cached_property
    def _single(self) -> np.ndarray:
        """They stand in for the directions, against vectors that are free of the covariates."""
        single = np.empty(self.dosages.shape, np.float32)
        np.subtract(self.dosages, self.means, out=single, casting="same_kind")
        single *= self.weights.astype(np.float32)[:, None]
        # Where the covariates leave little, they would magnify what rounding left of those.
        faint = np.flatnonzero(self.explained > 100 * self.squares)
        single[faint] = self._directions(faint)
        return single

    @cached_property
    def _linked(self) -> tuple[LinkedWindow, np.ndarray]:
        """With the directions of the variants that do not suit it."""
        linked = LinkedWindow(self.stretches, self.weights)
        return linked, self._directions(np.flatnonzero(~linked.suits)).astype(np.float32)


def _sizes(variants: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """|r| as (permutations, variants)."""
    products = variants @ shuffled.T
    return np.abs(products, out=products).T


def _maxima(variants: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Each permutation's largest |r|."""
    found = np.zeros(len(shuffled), np.float32)
    for top in range(0, len(variants), CACHED_VARIANTS):
        sizes = _sizes(variants[top : top + CACHED_VARIANTS], shuffled)
        np.maximum(found, sizes.max(axis=1), out=found)
    return found


def _first(sizes: np.ndarray) -> np.ndarray:
    return (sizes >= sizes.max(axis=-1, keepdims=True) * (1 - 1e-10)).argmax(axis=-1)
