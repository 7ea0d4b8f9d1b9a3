"""LD score regression, with the weights, passes and blocks of ldsc itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    MIN_SNPS,
    Estimate,
    Fit,
    Row,
    edges_among,
    line_terms,
    pair_row,
    solve_line,
)
from manygwas.kernels.compiled.library import Library, fastest

TWO_STEP_CUT = 30
MIN_INTERCEPT = 0.01  # within weights, which a negative one would make meaningless
MEDIAN_CHI2 = 0.4549
# The variance of some SNPs' responses, from a slope, an intercept and their LD scores over M.
Variance = Callable[[float, float, np.ndarray, slice], np.ndarray]
# The sums (5, blocks), from the slope and intercept of their weights, and the blocks' edges.
Pass = Callable[[float, float, np.ndarray], np.ndarray]


class Regression(ABC):
    """y on N l / M, in passes that each take their weights from the one before."""

    means: list[float]  # of x and y

    def __init__(self, y: np.ndarray) -> None:
        self.y, self.known = y, y == y
        self.edges, self._first = edges_among(self.known), dict[float, np.ndarray]()

    def one_step(self, null: float, fixed: float | None = None) -> Fit:
        """`null` is the intercept where nothing confounds; `fixed` one that is not to be fitted."""
        return _fit(self._start(null), fixed, self._sums, self.edges)

    def two_step(self, null: float, is_large: np.ndarray) -> Fit:
        """The intercept from the SNPs that are not large, and then the slope from all."""
        large, ordinary = np.flatnonzero(is_large), self.known & ~is_large
        if np.count_nonzero(ordinary) < MIN_SNPS:
            return self.one_step(null)
        edges, start = edges_among(ordinary), self._start(null)
        without = start - self._total(self._slope(null), null, large)
        with self._first_step(large) as sums:
            intercept = _fit(without, None, sums, edges).intercept
        slope = _fit(start, intercept.value, self._sums, edges).slope
        shift = start[1] / start[2] * (intercept.values - intercept.value)
        return Fit(Estimate(slope.values - shift), intercept)

    def _slope(self, null: float) -> float:
        return float((self.means[1] - null) / self.means[0])

    def _start(self, null: float) -> np.ndarray:
        if null not in self._first:
            self._first[null] = self._sums(self._slope(null), null, _fewer(self.edges)).sum(1)
        return self._first[null]

    @abstractmethod
    def _sums(self, slope: float, intercept: float, edges: np.ndarray) -> np.ndarray:
        """A `Pass`."""

    @abstractmethod
    def _total(self, slope: float, intercept: float, rows: np.ndarray) -> np.ndarray:
        """The five sums over some SNPs."""

    @abstractmethod
    def _first_step(self, large: np.ndarray) -> AbstractContextManager[Pass]:
        """Without those SNPs; and as in ldsc, with each score in the weights scaled by its N."""


class PlainRegression(Regression):
    """Each pass works a block at a time, which keeps it within the cache.

    A block is summed in the precision of the arrays, and the blocks in float64.
    """

    def __init__(
        self, y: np.ndarray, n: np.ndarray, scores: np.ndarray, common: float, variance: Variance
    ) -> None:
        super().__init__(y)
        self.n, self.scores, self.common = n, scores, common
        x, floored = n * scores / common, np.maximum(scores, 1)
        self.terms, self.variance = line_terms(x, y, 1 / floored), variance
        self.means = [
            np.add.reduceat(one, self.edges[:-1]).sum(dtype=float) / len(y) for one in (x, y)
        ]
        self.floored = floored / common

    def _sums(self, slope: float, intercept: float, edges: np.ndarray) -> np.ndarray:
        sums = np.empty((len(edges) - 1, 5), self.terms.dtype)
        for found, (start, stop) in zip(sums, pairwise(edges.tolist()), strict=True):
            rows = slice(start, stop)
            variance = self.variance(slope, intercept, self.floored[rows], rows)
            np.matmul(self.terms[:, rows], np.reciprocal(variance, out=variance), out=found)
        return sums.T.astype(np.float64)

    def _total(self, slope: float, intercept: float, rows: np.ndarray) -> np.ndarray:
        variance = self.variance(slope, intercept, self.floored[rows], rows)  # type: ignore[arg-type]
        return self.terms[:, rows] @ (1 / variance)

    @contextmanager
    def _first_step(self, large: np.ndarray) -> Iterator[Pass]:
        held = self.terms[:, large], self.floored
        self.terms[:, large] = 0
        self.floored = np.maximum(self.scores * self.n / float(self.n.mean()), 1) / self.common
        yield self._sums
        self.terms[:, large], self.floored = held


class CompiledChi2(Regression):
    """The regression of h2 on float32 arrays, whose `large` SNPs must be those beyond the cut."""

    def __init__(
        self, z: np.ndarray, n: np.ndarray, scores: np.ndarray, common: float, code: Library
    ) -> None:
        super().__init__(z * z)
        self.arrays, self.common, self.code = (z, np.ascontiguousarray(n), scores), common, code
        sums = np.empty((len(self.edges) - 1, 3))
        code.call("known_sums", *self.arrays, self.edges, len(sums), sums)
        x, y, self.mean_n = sums.sum(axis=0) / np.count_nonzero(self.known)
        self.means = [x / common, y]

    def _sums(
        self, slope: float, intercept: float, edges: np.ndarray, mean_n: float = 0, rows: Any = ...
    ) -> np.ndarray:
        sums, arrays = np.empty((len(edges) - 1, 5)), [one[rows] for one in self.arrays]
        weights = min(max(slope, 0), 1), max(intercept, MIN_INTERCEPT), mean_n, TWO_STEP_CUT
        self.code.call("chi2_sums", *arrays, edges, len(sums), self.common, *weights, sums)
        return sums.T

    def _total(self, slope: float, intercept: float, rows: np.ndarray) -> np.ndarray:
        return self._sums(slope, intercept, np.array([0, len(rows)]), rows=rows)[:, 0]

    def _first_step(self, large: np.ndarray) -> AbstractContextManager[Pass]:
        return nullcontext(partial(self._sums, mean_n=self.mean_n))


def _fit(sums: np.ndarray, fixed: float | None, summed: Pass, edges: np.ndarray) -> Fit:
    for cuts in (_fewer(edges), edges):
        slope, intercept = solve_line(sums, fixed)
        blocks = summed(float(slope), float(intercept), cuts)
        sums = blocks.sum(axis=1)
    return Fit.of(blocks, fixed)


def _fewer(edges: np.ndarray) -> np.ndarray:
    """For a pass of which only the total is needed."""
    return edges[::5].copy()


def _median(values: np.ndarray, count: int) -> float:
    """Of the `count` that are not NaN. It is exact: a sample only says which to look among."""
    sample = np.sort(values[:: len(values) // 10_000 + 1])
    known = np.count_nonzero(sample == sample)
    low, high = sample[int(0.485 * known)], sample[int(0.515 * known)]
    below = values < low
    near = np.sort(values[(values <= high) ^ below])
    ranks = np.array([(count - 1) // 2, count // 2]) - np.count_nonzero(below)
    if ranks[0] < 0 or ranks[1] >= len(near):
        return float(np.nanmedian(values))
    return float(near[ranks].mean(dtype=float))


def expected_chi2(h2: float, intercept: float, n: np.ndarray, floored: np.ndarray) -> np.ndarray:
    expected = n * floored
    expected *= min(max(h2, 0), 1)
    expected += max(intercept, MIN_INTERCEPT)
    return expected


@dataclass(frozen=True)
class Heritability:
    """On the SNPs whose z is not NaN. In float32 it is faster, and within 1e-6."""

    z: np.ndarray
    n: np.ndarray
    scores: np.ndarray
    common: float
    free_intercept: bool

    @cached_property
    def regression(self) -> Regression:
        z, n, scores = self.z, self.n, self.scores  # a closure on `self` would make a cycle
        if z.dtype == np.float32 and (code := fastest()):
            return CompiledChi2(z, n, scores, self.common, code)
        if (absent := np.isnan(z)).any():
            z, n, scores = z[~absent], n[~absent], scores[~absent]

        def variance(h2: float, intercept: float, floored: np.ndarray, rows: slice) -> np.ndarray:
            expected = expected_chi2(h2, intercept, n[rows], floored)
            return np.square(expected, out=expected)

        return PlainRegression(z * z, n, scores, self.common, variance)

    def fit(self, two_step: bool) -> Fit:
        if two_step and self.free_intercept:
            return self.regression.two_step(1, self.regression.y >= TWO_STEP_CUT)
        return self.regression.one_step(1, None if self.free_intercept else 1)

    def row(self) -> Row:
        fit, mean = self.fit(two_step=True), self.regression.means[1]
        row = {"h2": fit.slope.value, "se": fit.slope.se, "intercept": fit.intercept.value}
        median = _median(self.regression.y, int(np.count_nonzero(self.regression.known)))
        row |= {"mean_chi2": mean, "lambda_gc": median / MEDIAN_CHI2}
        if self.free_intercept:
            row["intercept_se"] = fit.intercept.se
            if mean > 1:
                row["ratio"] = (fit.intercept.value - 1) / (mean - 1)
                row["ratio_se"] = fit.intercept.se / (mean - 1)
        return row | {"estimator": "two-step" if self.free_intercept else "fixed-intercept"}


def correlation(first: Heritability, second: Heritability, two_step: bool) -> Row:
    """Of two traits on the same SNPs."""
    fits, n = [one.fit(two_step) for one in (first, second)], np.sqrt(first.n * second.n)

    def variance(gcov: float, intercept: float, floored: np.ndarray, rows: slice) -> np.ndarray:
        own = [
            expected_chi2(fit.slope.value, fit.intercept.value, one.n[rows], floored)
            for fit, one in zip(fits, (first, second), strict=True)
        ]
        return own[0] * own[1] + (intercept + min(max(gcov, -1), 1) * n[rows] * floored) ** 2

    regression = PlainRegression(first.z * second.z, n, first.scores, first.common, variance)
    if two_step and first.free_intercept:
        largest = np.maximum(first.regression.y, second.regression.y)
        fit = regression.two_step(0, largest >= TWO_STEP_CUT)
    else:
        fit = regression.one_step(0, None if first.free_intercept else 0)
    return pair_row(fit, fits[0], fits[1], first.free_intercept)


def liability_factor(prevalence: float | None, case_share: float | None) -> float:
    if not (prevalence and case_share):
        return np.nan
    density = NormalDist().pdf(NormalDist().inv_cdf(prevalence))
    return (prevalence * (1 - prevalence) / density) ** 2 / (case_share * (1 - case_share))
