"""LAVA's statistics at one locus: a projection that serves every trait, and the tests on it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, logit, ndtr
from scipy.stats import chi2

from manygwas.compute.statistics import neg_log10_p_of_f

KEPT_VARIANCE = 0.99
LARGEST_Z = 37.0658  # p = 1e-300
LARGEST_RHO = 1.25
DRAWS = {1.0: 10**4, 1e-4: 10**5, 1e-6: 10**6}  # for a p below each key
RUN = 5000  # draws that stay in the cache


@dataclass(frozen=True)
class Locus:
    deltas: np.ndarray  # (traits, components)
    noise: np.ndarray  # by trait, the sampling variance of a delta
    n: np.ndarray
    kappa: float

    @staticmethod
    def of(dosages: np.ndarray, marginal: np.ndarray, n: np.ndarray) -> "Locus":
        """dosages: (SNPs, samples), NaN for missing; marginal: (traits, SNPs); n: by trait."""
        x = np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        wide = len(x) <= x.shape[1]
        values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
        values, vectors = values[::-1], vectors[:, ::-1]
        count = int(np.searchsorted(values.cumsum(), KEPT_VARIANCE * len(x))) + 1
        count = min(max(count, 2), int(0.75 * n.min()), int(np.sum(values > 1e-8)))
        values, vectors = values[:count], vectors[:, :count]
        deltas = marginal @ (vectors / np.sqrt(values) if wide else x @ vectors / values)
        noise = (1 - np.square(deltas).sum(axis=1)) / (n - count - 1)
        return Locus(deltas, noise, n, (x.shape[1] - count - 1) / (x.shape[1] - 1))

    @property
    def components(self) -> int:
        return self.deltas.shape[1]

    @property
    def variances(self) -> np.ndarray:
        return self.kappa * (np.square(self.deltas).mean(axis=1) - self.noise)

    def neg_log10_p(self, is_binary: np.ndarray) -> np.ndarray:
        count = self.components
        statistic = self.kappa * np.square(self.deltas).sum(axis=1) / self.noise
        as_f = neg_log10_p_of_f(statistic / count, count, self.n - count - 1)
        return np.where(is_binary, _chi2_tail(statistic, count), as_f)

    def pair(self, first: int, second: int, overlap: float) -> tuple[np.ndarray, np.ndarray]:
        """The genetic and the sampling covariance matrices of two traits."""
        deltas, deviation = self.deltas[[first, second]], np.sqrt(self.noise[[first, second]])
        overlap = float(np.clip(overlap, -0.9999, 0.9999))
        sigma = np.outer(deviation, deviation) * [[1, overlap], [overlap, 1]]
        return self.kappa * (deltas @ deltas.T / self.components - sigma), sigma


def marginal_correlations(
    z: np.ndarray, n: np.ndarray, eaf: np.ndarray, case_share: float | None
) -> np.ndarray:
    """For a binary trait, those of the logistic model whose Wald statistic is z."""
    z = z.clip(-LARGEST_Z, LARGEST_Z)
    linear = z / np.sqrt(z * z + n - 2)
    if case_share is None:
        return linear
    shares = np.array([(1 - eaf) ** 2, 2 * eaf * (1 - eaf), eaf**2])
    x, base, slope = np.arange(3)[:, None] - 2 * eaf, np.full(len(z), logit(case_share)), 0 * z
    for _ in range(100):
        risk = expit(base + slope * x)
        weights = shares * risk * (1 - risk)
        total, moment = weights.sum(axis=0), (weights * x).sum(axis=0)
        information = n * ((weights * x * x).sum(axis=0) - moment**2 / total)
        step = (z / np.sqrt(information.clip(1e-9))).clip(-5, 5) - slope
        error = (shares * risk).sum(axis=0) - case_share
        base, slope = base - ((error + moment * step) / total).clip(-2, 2), slope + step
        if np.abs(step).max() < 1e-11:
            break
    scale = np.sqrt(2 * eaf * (1 - eaf) * case_share * (1 - case_share))
    # A Wald statistic has a largest value, beyond which no model gives it.
    return np.where(np.abs(slope) < 5, (shares * x * risk).sum(axis=0) / scale, linear)


class Draws:
    """One locus's random numbers. All pairs share them, so none depends on which others run."""

    def __init__(self, components: int, *seed: int) -> None:
        self.components, self.seed = components, seed
        self._drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def p_value(self, omega: np.ndarray, sigma: np.ndarray) -> float:
        """Of no genetic covariance, with each trait in turn as the one that is drawn."""
        p, count = 0.0, self.components
        for below, draws in DRAWS.items():
            if p >= below:
                break
            (first, second, *_), (rest, _) = self._draw(draws // 2)
            p = 0.0
            for x, y in ((0, 1), (1, 0)):
                own, shared = sigma[x, x], sigma[0, 1]
                dx, dy = np.sqrt(count * omega[[x, y], [x, y]] * own)
                squares = own * (first * first + second * second + rest)
                along = dy * second + shared / own * (dx * first + squares)
                length = dx * dx / own + 2 * dx * first + squares
                mean, seen = along / count - shared, abs(omega[0, 1])
                deviation = np.sqrt((sigma[y, y] - shared**2 / own) * length) / count
                p += np.mean(ndtr((mean - seen) / deviation) + ndtr((-mean - seen) / deviation)) / 2
        return p

    def interval(self, omega: np.ndarray, sigma: np.ndarray, draws: int = 10**4) -> np.ndarray:
        """95% limits. The rows without signal add a Wishart matrix, from its Bartlett factor."""
        count, root = self.components, np.linalg.cholesky(sigma)
        limit = 0.99999 * np.sqrt(omega[0, 0] * omega[1, 1])
        signal = np.where(np.eye(2, dtype=bool), omega, omega.clip(-limit, limit))
        means = np.linalg.cholesky(count * signal)[..., None]

        def defined_rho(normal: np.ndarray, gamma: np.ndarray) -> np.ndarray:
            (first, second), below = np.sqrt(gamma), normal[4] * (count > 2)
            noise = [
                [normal[0], normal[2], first, 0 * below],
                [normal[1], normal[3], below, second],
            ]
            rows = np.tensordot(root, noise, 1)  # (traits, rows, draws)
            rows[:, :2] += means
            own, other, shared = (
                np.einsum("rd,rd->d", rows[i], rows[j]) / count - sigma[i, j]
                for i, j in ((0, 0), (1, 1), (0, 1))
            )
            defined = (own > 0) & (other > 0)
            return shared[defined] / np.sqrt((own * other)[defined])

        runs = (np.split(one, draws // RUN, axis=1) for one in self._draw(draws))
        rho = np.concatenate(list(map(defined_rho, *runs)))
        if len(rho) < 0.99 * draws and draws < 10**6:  # a weak h2 gives rho long tails
            return self.interval(omega, sigma, 10**6)
        return np.quantile(rho, [0.025, 0.975]).clip(-1, 1)

    def _draw(self, draws: int) -> tuple[np.ndarray, np.ndarray]:
        if draws not in self._drawn:
            random = np.random.default_rng([*self.seed, draws])
            shapes = np.maximum(self.components - np.array([[2], [3]]), 0) / 2
            self._drawn[draws] = random.normal(size=(5, draws)), random.gamma(shapes, 2, (2, draws))
        return self._drawn[draws]


def _chi2_tail(statistic: np.ndarray, df: int) -> np.ndarray:
    """-log10 p. Where p underflows, the tail's continued fraction has converged in two terms."""
    a, x = df / 2, np.maximum(statistic / 2, df + 1)
    far = a * np.log(x) - x - gammaln(a) - np.log(x + 1 - a + (a - 1) / (x + 3 - a))
    with np.errstate(divide="ignore"):
        near = chi2.logsf(statistic, df)
    return -np.where(near > -700, near, far) / np.log(10)
