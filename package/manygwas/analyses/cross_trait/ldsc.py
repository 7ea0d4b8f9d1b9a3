"""LD score regression, with the weights, passes and blocks of ldsc itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    MIN_SNPS,
    Estimate,
    block_edges,
    correlation_row,
    leaving_out,
    line_terms,
    solve_line,
)

TWO_STEP_CUT = 30
MIN_INTERCEPT = 0.01  # within weights, which a negative one would make meaningless
MEDIAN_CHI2 = 0.4549
# The variance of some SNPs' responses, from a slope, an intercept and their LD scores over M.
Variance = Callable[[float, float, np.ndarray, slice], np.ndarray]


@dataclass(frozen=True)
class Fit:
    slope: Estimate
    intercept: Estimate


class Regression:
    """y on N l / M. Each pass works a block at a time, which keeps it within the cache.

    A block is summed in the precision of the arrays, and the blocks in float64.
    """

    def __init__(
        self, y: np.ndarray, n: np.ndarray, scores: np.ndarray, common: float, variance: Variance
    ) -> None:
        self.y, self.n, self.scores, self.common, self.variance = y, n, scores, common, variance
        self.edges, floored = block_edges(len(y)), np.maximum(scores, 1)
        x = n * scores / common
        self.terms = line_terms(x, y, 1 / floored)
        self.means = [
            np.add.reduceat(one, self.edges[:-1]).sum(dtype=float) / len(y) for one in (x, y)
        ]
        self.floored = floored / common
        self._first: dict[float, np.ndarray] = {}

    def one_step(self, null: float, fixed: float | None = None) -> Fit:
        """`null` is the intercept where nothing confounds; `fixed` one that is not to be fitted."""
        return self._fit(self._start(null), fixed, self.floored, self.edges)

    def two_step(self, null: float, ordinary: np.ndarray) -> Fit:
        """The intercept from the `ordinary` SNPs, and then the slope from all."""
        large = np.flatnonzero(~ordinary)
        if (count := len(ordinary) - len(large)) < MIN_SNPS:
            return self.one_step(null)
        edges = block_edges(count)  # among the ordinary SNPs, and then among all
        edges[1:] += np.searchsorted(large - np.arange(len(large)), edges[1:], side="right")
        start, held = self._start(null), self.terms[:, large]
        floored = np.maximum(self.scores * self.n / float(self.n.mean()), 1) / self.common
        variance = self.variance(self._slope(null), null, self.floored[large], large)  # type: ignore[arg-type]
        self.terms[:, large] = 0
        intercept = self._fit(start - held @ (1 / variance), None, floored, edges).intercept
        self.terms[:, large] = held
        slope = self._fit(start, intercept.value, self.floored, edges).slope
        shift = start[1] / start[2] * (intercept.values - intercept.value)
        return Fit(Estimate(slope.values - shift), intercept)

    def _slope(self, null: float) -> float:
        return float((self.means[1] - null) / self.means[0])

    def _start(self, null: float) -> np.ndarray:
        if null not in self._first:
            blocks = self._sums(self._slope(null), null, self.floored, _fewer(self.edges))
            self._first[null] = blocks.sum(1)
        return self._first[null]

    def _fit(
        self, sums: np.ndarray, fixed: float | None, floored: np.ndarray, edges: np.ndarray
    ) -> Fit:
        for cuts in (_fewer(edges), edges):
            slope, intercept = solve_line(sums, fixed)
            blocks = self._sums(float(slope), float(intercept), floored, cuts)
            sums = blocks.sum(axis=1)
        return Fit(*map(Estimate, solve_line(leaving_out(blocks), fixed)))

    def _sums(
        self, slope: float, intercept: float, floored: np.ndarray, edges: np.ndarray
    ) -> np.ndarray:
        sums = np.empty((len(edges) - 1, 5), self.terms.dtype)
        for found, (start, stop) in zip(sums, pairwise(edges.tolist()), strict=True):
            rows = slice(start, stop)
            variance = self.variance(slope, intercept, floored[rows], rows)
            np.matmul(self.terms[:, rows], np.reciprocal(variance, out=variance), out=found)
        return sums.T.astype(np.float64)


def _fewer(edges: np.ndarray) -> np.ndarray:
    """For a pass of which only the total is needed."""
    return edges[::5]


def _median(values: np.ndarray) -> float:
    """Exact, and several times faster than NumPy's: a sample says which values to look among."""
    low, high = np.quantile(values[:: len(values) // 10_000 + 1], [0.47, 0.53]).tolist()
    below, near = np.count_nonzero(values < low), values[(values >= low) & (values <= high)]
    ranks = np.array([(len(values) - 1) // 2, len(values) // 2]) - below
    if ranks[0] < 0 or ranks[1] >= len(near):
        return float(np.median(values))
    return float(np.partition(near, ranks)[ranks].mean(dtype=float))


def expected_chi2(h2: float, intercept: float, n: np.ndarray, floored: np.ndarray) -> np.ndarray:
    expected = n * floored
    expected *= min(max(h2, 0), 1)
    expected += max(intercept, MIN_INTERCEPT)
    return expected


@dataclass(frozen=True)
class Heritability:
    z: np.ndarray
    n: np.ndarray
    scores: np.ndarray
    common: float
    free_intercept: bool

    @cached_property
    def regression(self) -> Regression:
        n = self.n  # and not `self`, or the arrays would wait for the garbage collector

        def variance(h2: float, intercept: float, floored: np.ndarray, rows: slice) -> np.ndarray:
            expected = expected_chi2(h2, intercept, n[rows], floored)
            return np.square(expected, out=expected)

        return Regression(self.z * self.z, n, self.scores, self.common, variance)

    def fit(self, two_step: bool) -> Fit:
        if two_step and self.free_intercept:
            return self.regression.two_step(1, self.regression.y < TWO_STEP_CUT)
        return self.regression.one_step(1, None if self.free_intercept else 1)

    def row(self) -> dict[str, object]:
        fit, mean = self.fit(two_step=True), self.regression.means[1]
        row = {"h2": fit.slope.value, "se": fit.slope.se, "intercept": fit.intercept.value}
        row |= {"mean_chi2": mean, "lambda_gc": _median(self.regression.y) / MEDIAN_CHI2}
        if self.free_intercept:
            row["intercept_se"] = fit.intercept.se
            if mean > 1:
                row["ratio"] = (fit.intercept.value - 1) / (mean - 1)
                row["ratio_se"] = fit.intercept.se / (mean - 1)
        return row | {"estimator": "two-step" if self.free_intercept else "fixed-intercept"}


def correlation(first: Heritability, second: Heritability, two_step: bool) -> dict[str, object]:
    """Of two traits on the same SNPs."""
    fits, n = [one.fit(two_step) for one in (first, second)], np.sqrt(first.n * second.n)

    def variance(gcov: float, intercept: float, floored: np.ndarray, rows: slice) -> np.ndarray:
        own = [
            expected_chi2(fit.slope.value, fit.intercept.value, one.n[rows], floored)
            for fit, one in zip(fits, (first, second), strict=True)
        ]
        return own[0] * own[1] + (intercept + min(max(gcov, -1), 1) * n[rows] * floored) ** 2

    regression = Regression(first.z * second.z, n, first.scores, first.common, variance)
    if two_step and first.free_intercept:
        largest = np.maximum(first.regression.y, second.regression.y)
        fit = regression.two_step(0, largest < TWO_STEP_CUT)
    else:
        fit = regression.one_step(0, None if first.free_intercept else 0)
    row = correlation_row(fit.slope, fits[0].slope, fits[1].slope)
    row["gcov_intercept"] = fit.intercept.value
    row["gcov_intercept_se"] = fit.intercept.se if first.free_intercept else None
    for number, own in enumerate(fits, 1):
        row |= {f"h2_{number}": own.slope.value, f"intercept_{number}": own.intercept.value}
    return row


def liability_factor(prevalence: float | None, case_share: float | None) -> float:
    if not (prevalence and case_share):
        return np.nan
    density = NormalDist().pdf(NormalDist().inv_cdf(prevalence))
    return (prevalence * (1 - prevalence) / density) ** 2 / (case_share * (1 - case_share))
