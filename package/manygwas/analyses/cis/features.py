"""What one window gives all its traits at once: its kinship and its geometry."""

from functools import cached_property

import numpy as np

MIN_VARIANCE = 1e-8
LD_PAIRS = 200
Columns = dict[str, np.ndarray]


class Kinship:
    """K = Z'Z / p of a window's standardised variants. With more donors, ZZ' stands in."""

    def __init__(self, centred: np.ndarray) -> None:
        variances = np.einsum("ij,ij->i", centred, centred) / (centred.shape[1] - 1)
        varies = variances > MIN_VARIANCE
        scales = varies / np.sqrt(variances.clip(MIN_VARIANCE) * max(1, varies.sum()))
        self.z = z = centred * scales[:, None]
        self.is_formed = len(z) >= z.shape[1]
        self.gram = z.T @ z if self.is_formed else z @ z.T
        self.diagonal = np.einsum("ij,ij->j", z, z)
        self.squares = float(np.vdot(self.gram, self.gram))

    @property
    def p_eff(self) -> float:
        return self.diagonal.sum() ** 2 / self.squares

    @property
    def pair_ss(self) -> float:
        """Of K over the pairs of donors, about its mean. Its rows sum to zero."""
        donors = len(self.diagonal)
        about_mean = self.diagonal.sum() ** 2 / (donors * (donors - 1))
        return (self.squares - self.diagonal @ self.diagonal - about_mean) / 2

    def times(self, vectors: np.ndarray, roughly: bool = False) -> np.ndarray:
        if self.is_formed:
            return vectors @ self.gram
        if roughly:
            return (vectors.astype(np.float32) @ self._single.T @ self._single).astype(np.float64)
        return vectors @ self.z.T @ self.z

    @cached_property
    def _single(self) -> np.ndarray:
        return self.z.astype(np.float32)

    def trace_with(self, matrix: np.ndarray) -> float:
        sides = (self.gram, matrix) if self.is_formed else (self.z @ matrix, self.z)
        return float(np.vdot(*sides))

    def slope(self, residuals: np.ndarray) -> np.ndarray:
        """Of the products of centred residuals (traits, donors) on K, over all pairs of donors."""
        r = residuals / residuals.std(axis=1, ddof=1, keepdims=True)
        products = np.einsum("ij,ij->i", self.times(r) - r * self.diagonal, r)
        return (products - self.diagonal.mean()) / (2 * self.pair_ss)


def ld_metric(dosages: np.ndarray) -> float:
    """The median r2 of evenly spread pairs of neighbours, each on the donors called at both."""
    last = len(dosages) - 1
    later = np.unique(np.rint(np.linspace(1, last, min(LD_PAIRS, last))).astype(int))
    pair = np.stack([dosages[later - 1], dosages[later]])
    both = ~np.isnan(pair).any(axis=0)
    pair = np.where(both, pair, 0)
    pair = (pair - pair.sum(axis=2, keepdims=True) / both.sum(axis=1, keepdims=True).clip(1)) * both
    squares = np.einsum("kij,kij->ki", pair, pair)
    defined = (squares > 1e-12).all(axis=0)
    r2 = np.einsum("ij,ij->i", *pair[:, defined]) ** 2 / squares[:, defined].prod(axis=0)
    return float(np.median(r2)) if len(r2) else np.nan
