"""A window's best variant for each trait, and the window's p value from permutations.

A test's strength is its partial correlation r. Where a trait's tails make Student's p wrong, it is
the r whose Student's p is the calibrated one, so that all of a window's tests compare.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain

import numpy as np
from scipy.special import betainc, digamma, polygamma

from manygwas.analyses.cis.features import MIN_VARIANCE, Columns
from manygwas.analyses.cis.skewed import Skewed, t_of_r
from manygwas.compute.statistics import effects, neg_log10_p
from manygwas.kernels import tails

# With fewer permutations at least as extreme, their count says too little about p.
FEW_PERMUTATIONS = 10
# Beyond the permutation of this rank, a skewed trait's p falls no faster than its best variant's.
ANCHOR = 29
# A trait of few values has scores in lumps. The saddlepoint's p passes through the middle of one,
# and the chance of reaching that lump is up to this many times as large.
MAX_LUMP = 2.5


class Association:
    """Least squares of a window's variants, with the covariates projected out of them too."""

    def __init__(self, centred: np.ndarray, basis: np.ndarray, df: int) -> None:
        self.centred, self.basis, self.df = centred, basis, df
        rest = centred @ basis.T @ basis
        np.subtract(centred, rest, out=rest)  # in place, since a window can take gigabytes
        self.squares = np.einsum("ij,ij->i", rest, rest)
        floor = 1e-10 * np.einsum("ij,ij->i", centred, centred) + MIN_VARIANCE
        self.testable = self.squares > floor
        rest *= (self.testable / np.sqrt(np.maximum(self.squares, floor)))[:, None]
        self.directions = rest

    @cached_property
    def _single(self) -> np.ndarray:
        return self.directions.astype(np.float32)

    @cached_property
    def classes(self) -> np.ndarray:
        """As in the scan: the fourth root of one over the carriers, after the covariates."""
        squares = np.square(self.centred)
        typical = np.einsum("ij,ij->i", squares, squares) / squares.sum(1).clip(MIN_VARIANCE)
        return (typical * self.testable / self.squares.clip(MIN_VARIANCE)).clip(max=1) ** 0.25

    def skewed(self, residual: np.ndarray) -> Skewed | None:
        """None if Student's p is right for the trait with all of the window's variants."""
        if not tails.departs_from_normal(residual[None], len(residual))[0]:
            return None
        skewed = Skewed(residual, self.directions, self.classes, self.df)
        return skewed if skewed.needed.any() else None

    def test(
        self, residuals: np.ndarray, scale: np.ndarray, permutations: int = 0, seed: int = 0
    ) -> tuple[np.ndarray, Columns]:
        """Each trait's best variant, which is the first of several in perfect LD, and its test."""
        lengths = np.linalg.norm(residuals, axis=1)
        correlations = residuals / lengths[:, None] @ self.directions.T
        sizes, sure = np.abs(correlations), tails.t_of_deviate(np.array(tails.REFERENCE), self.df)
        best, (strength, p) = _first(sizes), np.full((2, len(residuals)), np.nan)
        for row, (residual, r) in enumerate(zip(residuals, sizes, strict=True)):
            if skewed := self.skewed(residual):
                strengths = skewed.strengths(r[None])[0]
                # A large effect skews its own trait. Its p is then bounded by how few carry it,
                # and must not lose to that of a commoner variant that only tags it.
                if t_of_r(strengths[best[row]], self.df) < sure:
                    best[row] = _first(strengths)
                if strengths[best[row]] < r[best[row]]:
                    strength[row] = strengths[best[row]]
            if permutations:
                batches: Iterator[np.ndarray] = chain(
                    [r[None]], self.permuted(residual, permutations, seed)
                )
                if skewed:
                    batches = map(partial(skewed.strengths, for_ranking=True), batches)
                largest = np.hstack([batch.max(axis=1) for batch in batches])
                lump = _lump(residual) if skewed else None
                p[row] = window_p(largest[1:], largest[0], self.df, lump)
        t = t_of_r(correlations[np.arange(len(best)), best], self.df)
        own = t_of_r(strength, self.df)
        test = effects(t, self.squares[best], scale * lengths / self.df**0.5, self.df)
        for row in np.flatnonzero(tails.is_large_effect(own, t, self.df)).tolist():
            if tails.made_the_tails(residuals[row], self.directions[best[row]]):
                own[row] = np.nan
        if (corrected := own > 0).any():
            test["neg_log10_p"][corrected] = neg_log10_p(own[corrected], self.df)
            test["se"][corrected] = np.abs(test["beta"][corrected]) / own[corrected]
        return best, test | {"corrected": corrected, "permutation_p": p}

    def permuted(self, residual: np.ndarray, permutations: int, seed: int) -> Iterator[np.ndarray]:
        """|r| as (permutations, variants). The residuals are permuted, and freed of the covariates
        again (Freedman and Lane 1983)."""
        orders = _permutations(len(residual), permutations, seed)
        for some in np.array_split(orders, -(-permutations // 250)):
            shuffled = residual.take(some)
            left = residual @ residual - np.square(shuffled @ self.basis.T).sum(axis=1)
            shuffled /= np.sqrt(left.clip(1e-12))[:, None]
            products = self._single @ shuffled.astype(np.float32).T
            yield np.abs(products, out=products).T


def window_p(null: np.ndarray, strength: float, df: int, lump: float | None = None) -> float:
    """From each permutation's greatest strength, and the trait's. A skewed trait has a `lump`."""
    reached = int(np.count_nonzero(null >= strength * (1 - 1e-5)))
    counted = (reached + 1) / (len(null) + 1)
    if reached >= FEW_PERMUTATIONS or len(null) < 100:
        return counted
    # The smallest p of a window follows a beta distribution (Ongen et al. 2016).
    nominal = betainc(df / 2, 0.5, (1 - np.append(null, strength) ** 2).clip(0, 1))
    tail = betainc(*_beta_shapes(nominal[:-1].clip(1e-300, 1 - 1e-9)), nominal[-1])
    if lump:  # the fitted tail can then be far too thin, or far too thick
        anchor = max(np.sort(nominal[:-1])[ANCHOR], 1e-300)
        scaled = np.mean(nominal[:-1] <= anchor * 1.001) * nominal[-1] / anchor
        tail = np.clip(np.nan_to_num(tail), lump * scaled, MAX_LUMP * scaled)
    least = max(nominal[-1], 1e-300, counted / 2 if reached else 0)
    return float(np.clip(np.nan_to_num(tail, nan=counted), min(least, counted), counted))


def _lump(residual: np.ndarray) -> float:
    """From the widest gap between values, outliers aside. Two values are at least 2 SD apart."""
    gap = np.diff(np.sort(residual))[2:-2].max() / residual.std()
    return float(min(1 + gap * gap / 2, MAX_LUMP))


def _first(sizes: np.ndarray) -> np.ndarray:
    return (sizes >= sizes.max(axis=-1, keepdims=True) * (1 - 1e-10)).argmax(axis=-1)


def _beta_shapes(values: np.ndarray) -> np.ndarray:
    """By maximum likelihood, from the estimates by moments."""
    mean, logs = values.mean(), np.array([np.log(values).mean(), np.log1p(-values).mean()])
    shapes = np.array([mean, 1 - mean]) * max(
        mean * (1 - mean) / max(values.var(), 1e-300) - 1, 0.1
    )
    for _ in range(20):
        hessian = np.diag(polygamma(1, shapes)) - polygamma(1, shapes.sum())
        step = np.linalg.lstsq(hessian, logs - digamma(shapes) + digamma(shapes.sum()))[0]
        shapes = np.maximum(shapes + step, shapes / 2)
        if (np.abs(step) < 1e-6 * shapes).all():
            break
    return shapes


@lru_cache(8)
def _permutations(donors: int, count: int, seed: int) -> np.ndarray:
    orders = np.tile(np.arange(donors, dtype=np.int32), (count, 1))
    return np.random.default_rng([seed, donors]).permuted(orders, axis=1)
