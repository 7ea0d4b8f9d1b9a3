"""What one window gives all its traits at once: its kinship, geometry and the best variant."""

from functools import lru_cache

import numpy as np
from scipy.special import betainc, digamma, polygamma

from manygwas.results.statistics import effects

MIN_VARIANCE = 1e-8
LD_PAIRS = 200
# With fewer permutations at least as extreme, their count says too little about p.
FEW_PERMUTATIONS = 10
Columns = dict[str, np.ndarray]


class Kinship:
    """K = Z'Z / p of a window's standardised variants. With more donors, ZZ' stands in."""

    def __init__(self, centred: np.ndarray) -> None:
        variances = np.einsum("ij,ij->i", centred, centred) / (centred.shape[1] - 1)
        varies = variances > MIN_VARIANCE
        self.count = int(varies.sum())
        self.z = z = (
            centred * (varies / np.sqrt(variances.clip(MIN_VARIANCE) * max(1, self.count)))[:, None]
        )
        self.is_formed = len(z) >= z.shape[1]
        self.gram, self.diagonal = (
            z.T @ z if self.is_formed else z @ z.T,
            np.einsum("ij,ij->j", z, z),
        )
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

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.gram if self.is_formed else vectors @ self.z.T @ self.z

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


class Association:
    """Least squares of a window's variants, with the covariates projected out of them too."""

    def __init__(self, centred: np.ndarray, basis: np.ndarray, df: int) -> None:
        self.basis, self.df = basis, df
        rest = centred - centred @ basis.T @ basis if len(basis) else centred
        self.squares = np.einsum("ij,ij->i", rest, rest)
        floor = 1e-10 * np.einsum("ij,ij->i", centred, centred) + MIN_VARIANCE
        self.testable = self.squares > floor
        self.directions = rest * (self.testable / np.sqrt(np.maximum(self.squares, floor)))[:, None]

    def best(self, residuals: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Each trait's best variant, which is the first of several in perfect LD, and its test."""
        lengths = np.linalg.norm(residuals, axis=1)
        r = residuals / lengths[:, None] @ self.directions.T
        sizes = np.abs(r)
        best = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-10)).argmax(axis=1)
        r = r[np.arange(len(r)), best]
        t = r * np.sqrt(self.df / (1 - r * r).clip(1e-15))
        scale = scale * lengths / self.df**0.5
        return best, effects(t, self.squares[best], scale, self.df) | {"r": r}

    def permutation_p(self, residual: np.ndarray, r: float, permutations: int, seed: int) -> float:
        """Residuals are permuted, and freed of the covariates again (Freedman and Lane 1983)."""
        directions, largest = self.directions.astype(np.float32), []
        orders = _permutations(len(residual), permutations, seed)
        for some in np.array_split(orders, -(-permutations // 250)):
            shuffled = residual[some]
            left = residual @ residual - np.square(shuffled @ self.basis.T).sum(axis=1)
            products = shuffled.astype(np.float32) @ directions.T
            sizes = np.maximum(products.max(axis=1), -products.min(axis=1))
            largest.append(sizes / np.sqrt(left.clip(1e-12)))
        null = np.concatenate(largest)
        reached = int(np.count_nonzero(null >= abs(r) * (1 - 1e-5)))
        counted = (reached + 1) / (permutations + 1)
        if reached >= FEW_PERMUTATIONS or permutations < 100:
            return counted
        # The smallest p of a window follows a beta distribution (Ongen et al. 2016).
        nominal = betainc(self.df / 2, 0.5, (1 - np.append(null, r) ** 2).clip(0, 1))
        tail = betainc(*_beta_shapes(nominal[:-1].clip(1e-300, 1 - 1e-9)), nominal[-1])
        least = max(nominal[-1], 1e-300, counted / 2 if reached else 0)
        return float(np.clip(np.nan_to_num(tail, nan=counted), min(least, counted), counted))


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
