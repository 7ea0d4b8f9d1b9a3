"""Haseman-Elston regression that allows for covariates and relatives, with its error and its p.

With M the projection off the covariates and r a trait's residuals, the estimate is a quadratic
form r'A r. A has no diagonal to speak of, so one donor's extreme value does not move it. Only
products with A are needed, and no matrix of all pairs, which a large cohort could not hold.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc

from manygwas.analyses.cis.features import Columns, Kinship

TRACED_DONORS = 256  # traces are exact up to this many donors, and come from as many beyond
GRID = np.linspace(-5, 5, 41)


@dataclass(frozen=True)
class Background:
    """The genome-wide relationships of a trait's donors, and their share of it under the null."""

    matrix: np.ndarray
    share: float


class Regression:
    """Of pairs' products on the window's kinship and any background, which are its components."""

    def __init__(self, kinship: Kinship, basis: np.ndarray, background: Background | None) -> None:
        self.kinship, self.background, donors = kinship, background, basis.shape[1]
        self.frame = frame = np.vstack([np.full(donors, donors**-0.5), basis])
        self.rank, self.count = donors - len(frame), 1 + (background is not None)
        diagonals, products = kinship.diagonal[None], np.array([[kinship.squares]])
        if background:
            matrix, shared = background.matrix, kinship.trace_with(background.matrix)
            diagonals = np.stack([kinship.diagonal, matrix.diagonal()])
            products = np.array([[kinship.squares, shared], [shared, np.vdot(matrix, matrix)]])
        # From here on each component C stands for M C M.
        sides = self._unprojected(frame)
        corners = sides @ frame.T
        diagonals = diagonals + ((corners @ frame - 2 * sides) * frame).sum(axis=1)
        products = products + _inner(corners, corners) - 2 * _inner(sides, sides)
        self.own = diagonals / (1 - np.square(frame).sum(axis=0)).clip(1e-6)
        self.sizes = diagonals.sum(axis=1) / self.rank
        normal = products - self.own @ diagonals.T
        self.is_defined = np.linalg.det(normal) > 1e-6 * products.diagonal().prod()
        # Row c weighs the components' off-diagonal parts to give c's share of the variance.
        self.weights = np.linalg.pinv(normal) * self.sizes[:, None]

        chosen = np.unique(np.linspace(0, donors - 1, TRACED_DONORS).round().astype(int))
        self.probes = -frame[:, chosen].T @ frame
        self.probes[np.arange(len(chosen)), chosen] += 1
        # Traces from a sample of the donors have no use for more than float32.
        self.is_sampled = donors > TRACED_DONORS
        self.spread = self.times(self.probes, self.is_sampled)
        self.rows = self._form(self.probes, self.spread)  # of A
        self.spread_rows = self.times(self.rows, self.is_sampled)
        # The trace of A K is known, which corrects for the choice of donors.
        self.scale = self.sizes[0] / max(np.vdot(self.rows, self.spread[0]), 1e-300)

    def times(self, vectors: np.ndarray, roughly: bool = False) -> np.ndarray:
        """(components, vectors, donors), for vectors that are free of the covariates."""
        return self._project(self._unprojected(vectors, roughly))

    def estimates(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """h2, its standard error and the p of h2 > 0, for (traits, donors)."""
        r = self._project(residuals)
        r *= (self.rank / np.square(r).sum(axis=1, keepdims=True)) ** 0.5
        shares = self.weights @ ((self.times(r) * r).sum(axis=2) - self.own @ np.square(r).T)
        if not self.is_defined:
            return (shares[0] * np.nan,) * 3
        shape = Shape.of(r, self.rank)
        return shares[0], self._errors(r, shares, shape), self._p(shares[0], shape)

    def _errors(self, r: np.ndarray, shares: np.ndarray, shape: "Shape") -> np.ndarray:
        """The variance of r'(A - h2 M) r at the fitted covariance V is 2 tr([(A - h2 M) V]^2)."""
        lead, miss = self._lead(r)
        h2 = np.maximum(shares[0], lead).clip(0, 1)
        parts = np.vstack([h2, shares[1:].clip(0, 1 - h2)])
        noise = 1 - parts.sum(axis=0)
        parts = np.vstack([parts / self.sizes[:, None], noise])
        plain = [self.rows, *self.spread, self.probes]
        after = [*self.spread_rows, *plain]
        before = [self._form(one, self.times(one, self.is_sampled)) for one in self.spread] + plain
        terms = np.vstack([parts, -h2 / self.rank * parts])
        traces = np.array([[np.vdot(a, b) for b in before] for a in after]) * self.scale
        variance = 2 * np.einsum("at,ab,bt->t", terms, traces, terms).clip(0)
        # The trait's own variance, which h2 is a share of, is less sure with heavy tails.
        variance += h2**2 * shape.kurtosis.clip(0) / r.shape[1]
        return np.sqrt(variance + np.square(lead * miss))

    def _lead(self, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share that the strongest variant explains, and by how much of that the regression
        is off. It counts an effect by the variant's LD, which evens out only over many effects."""
        z = self.kinship.z
        squares = np.einsum("ij,ij->i", z, z) - np.square(z @ self.frame.T).sum(axis=1)
        squares = np.where(squares > 1e-9 * squares.max(), squares, np.inf)
        strengths = np.square(r @ z.T) / squares
        best = strengths.argmax(axis=1)
        lead = self._project(z[best]) / np.sqrt(squares[best, None])
        by_chance = 2 * np.log(2 * self.kinship.p_eff)
        share = (strengths.max(axis=1) - by_chance).clip(0) / self.rank
        return share, self.rank * (self._form(lead) * lead).sum(axis=1) - 1

    def _p(self, h2: np.ndarray, shape: "Shape") -> np.ndarray:
        """From the form's cumulants under the null, given the values that the trait takes."""
        rows, rank, donors = self.rows, self.rank, self.rows.shape[1]
        once = self._covariance(rows)
        squared = self._form(once, None if self.background else self.spread_rows)  # rows of A V A
        mirrored = self._form(self._covariance(self.probes)) if self.background else rows
        second, twice = np.vdot(once, mirrored), self._covariance(squared)
        third = np.vdot(twice, mirrored)
        other = self._form(self._covariance(mirrored)) if self.background else twice
        fourth = np.vdot(twice, other)
        cells = np.square(rows)
        lengths = cells.sum(axis=1)
        skewed = np.vdot(cells, rows), np.vdot(cells, squared)
        uneven = len(lengths) * lengths.var()
        heavy = np.vdot(cells, cells) - 3 * lengths @ lengths / donors
        kurtosis = shape.kurtosis.clip(0)
        k2 = 2 * second * shape.pairs * rank / (rank + 2)
        k3 = 8 * third * shape.triples + 4 * skewed[0] * shape.skews
        k4 = 48 * fourth * shape.triples**2 / shape.pairs + 96 * skewed[1] * shape.skews
        k4 += 48 * kurtosis * uneven * shape.pairs + 8 * max(heavy, 0) * shape.kurtoses
        k3 *= rank**2 / ((rank + 2) * (rank + 4))
        k4 *= rank**3 / ((rank + 2) * (rank + 4) * (rank + 6))
        return _upper_tail(h2, *(self.scale * one for one in (k2, k3, k4)))

    def _covariance(self, vectors: np.ndarray) -> np.ndarray:
        """Times the trait's covariance under the null, which has a mean variance of 1."""
        if not self.background:
            return vectors
        share, related = self.background.share, self._project(vectors @ self.background.matrix)
        return (share * related + (1 - share) * vectors) / (share * self.sizes[1] + 1 - share)

    def _form(self, vectors: np.ndarray, spread: np.ndarray | None = None) -> np.ndarray:
        """Times A."""
        spread = self.times(vectors) if spread is None else spread
        own = self._project(vectors * (self.weights[0] @ self.own))
        return np.tensordot(self.weights[0], spread, 1) - own

    def _unprojected(self, vectors: np.ndarray, roughly: bool = False) -> np.ndarray:
        window = self.kinship.times(vectors, roughly)
        if self.background:
            return np.stack([window, vectors @ self.background.matrix])
        return window[None]

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        explained = vectors @ self.frame.T @ self.frame
        return np.subtract(vectors, explained, out=explained)


@dataclass(frozen=True)
class Shape:
    """By trait, means over distinct donors, as ratios to a normal trait's or excesses over them."""

    kurtosis: np.ndarray
    pairs: np.ndarray  # of products of two squares
    triples: np.ndarray  # of three
    skews: np.ndarray  # of two cubes
    kurtoses: np.ndarray  # of two fourth powers

    @staticmethod
    def of(r: np.ndarray, rank: int) -> "Shape":
        n, squares = r.shape[1], np.square(r) / rank
        fourths = np.square(squares)
        s3, s4 = (squares * r).sum(axis=1) / rank**0.5, fourths.sum(axis=1)
        s6, s8 = (fourths * squares).sum(axis=1), np.square(fourths).sum(axis=1)
        # Covariates mix the donors' errors, so residuals look more normal than the errors are.
        mixing = ((n - 1) / rank) ** 2
        return Shape(
            ((n + 2) * s4 - 3) * mixing,
            ((1 - s4) * (n + 2) / (n - 1)).clip(1e-6),
            (1 - 3 * s4 + 2 * s6).clip(1e-9) * (n + 2) * (n + 4) / ((n - 1) * (n - 2)),
            n * (s3**2 - s6) * mixing**1.5,
            (n**2 * (s4**2 - s8) - 6 * n * s4 + 9).clip(0) * mixing**2,
        )


def haseman_elston(
    kinship: Kinship, basis: np.ndarray, residuals: np.ndarray, background: Background | None = None
) -> Columns:
    regression = Regression(kinship, basis, background)
    h2, se, p = regression.estimates(residuals)
    found = {"he_h2_adjusted": h2, "he_se_adjusted": se, "he_p": p}
    if background:
        return found | {"he_h2": h2, "he_se": se}
    # Covariates shrink the plain slope, so its error includes the distance from the right value.
    slope = kinship.slope(residuals)
    return found | {"he_h2": slope, "he_se": np.hypot(se, slope - h2)}


def _inner(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of every matrix of one stack with every matrix of another."""
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T


def _upper_tail(x: np.ndarray, k2: np.ndarray, k3: np.ndarray, k4: np.ndarray) -> np.ndarray:
    """Of the sum of a gamma and a normal variable that has these cumulants."""
    x, skew, kurtosis = x / np.sqrt(k2), (k3 / k2**1.5).clip(1e-2), k4 / k2**2
    scale = np.maximum(kurtosis / (3 * skew), skew / 1.98)
    share = skew / (2 * scale)  # of the variance, the gamma's
    # The normal variable is integrated out on a grid around its likeliest value, given the sum.
    middle, deviation = 1 + scale * x, np.sqrt(1 - share)
    tilt = 2 * x / (middle + np.sqrt(middle**2 - 4 * scale * (1 - share) * x))
    z = (deviation * tilt).clip(0) + GRID[:, None]
    rest = ((x - deviation * z + share / scale) / scale).clip(0)
    tails = gammaincc(share / scale**2, rest) * np.exp(-z * z / 2)
    return (tails.sum(axis=0) / np.exp(-(GRID**2) / 2).sum()).clip(1e-300, 1)
