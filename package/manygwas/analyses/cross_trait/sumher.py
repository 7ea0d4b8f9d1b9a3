"""SumHer: heritability and correlation where a SNP's share depends on its allele frequency."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.cross_trait.regression import Estimate, block_edges, correlation_row

MAX_ITERATIONS, TOLERANCE = 200, 1e-7
UNCONVERGED = "did not converge"


@dataclass(frozen=True)
class Snps:
    z: np.ndarray
    n: np.ndarray
    scores: np.ndarray  # at least 1
    tagging: np.ndarray  # as a share of the genome's heritability

    @property
    def chi2(self) -> np.ndarray:
        return np.maximum(self.z * self.z, 1e-6)

    def design(self, inflation: str) -> np.ndarray:
        rows = [self.n * self.tagging]
        if inflation == "intercept":
            rows.append(self.n / np.average(self.n, weights=1 / self.scores))
        return np.array(rows + [np.ones(len(self.n))] * (inflation == "genomic-control"))

    def fit(self, inflation: str) -> "Fit":
        def variance(fitted: np.ndarray) -> np.ndarray:
            return self.scores * _positive(1 + fitted) ** 2

        return Fit.of(self.design(inflation), self.chi2 - 1, variance)


@dataclass(frozen=True)
class Fit:
    design: np.ndarray
    response: np.ndarray
    weights: np.ndarray
    coefficients: np.ndarray
    converged: bool

    @staticmethod
    def of(
        design: np.ndarray, y: np.ndarray, variance: Callable[[np.ndarray], np.ndarray]
    ) -> "Fit":
        """Weighted least squares, repeated until the weights agree with the fit."""
        coefficients = np.zeros(len(design))
        for iteration in range(MAX_ITERATIONS):
            weights = 1 / variance(coefficients @ design)
            weighted = design * weights
            step = np.linalg.lstsq(weighted @ design.T, weighted @ y)[0] - coefficients
            coefficients = coefficients + (step if iteration < 20 else step / 2)  # damps a cycle
            if converged := bool(np.abs(step).max() < TOLERANCE):
                break
        return Fit(design, y, weights, coefficients, converged)

    @property
    def expected(self) -> np.ndarray:
        return _positive(1 + self.coefficients @ self.design)

    def jackknife(self) -> list[Estimate]:
        starts, weighted = block_edges(len(self.weights))[:-1], self.design * self.weights
        terms = weighted[:, None] * np.vstack([self.design, self.response])
        blocks = np.add.reduceat(terms, starts, axis=2).transpose(2, 0, 1)
        sums = blocks.sum(axis=0) - np.concatenate([0 * blocks[:1], blocks])
        return [Estimate(one) for one in (np.linalg.pinv(sums[..., :-1]) @ sums[..., -1:]).T[0]]


def heritability(snps: Snps, inflation: str) -> dict[str, object]:
    fit = snps.fit(inflation)
    chi2, mean, (h2, *extra) = snps.chi2, fit.expected, fit.coefficients
    information = (fit.design * ((chi2 - mean / 2) / (snps.scores * mean**3))) @ fit.design.T
    covariance, gradient = np.linalg.pinv(information), np.eye(len(information))[0]
    if inflation == "genomic-control":
        h2 /= 1 + extra[0]
        gradient = np.array([1, -h2]) / (1 + extra[0])
    likelihood = -np.sum((chi2 / mean + np.log(2 * np.pi * chi2 * mean)) / snps.scores) / 2
    row = {"h2": h2, "se": np.sqrt(gradient @ covariance @ gradient), "intercept": 1 + sum(extra)}
    row |= {"intercept_se": np.sqrt(covariance[1, 1])} if extra else {}
    row |= {"mean_chi2": chi2.mean(), "log_likelihood": likelihood}
    row["estimator"] = "fixed-intercept" if inflation == "none" else inflation
    return row if fit.converged else {"status": UNCONVERGED}


def correlation(first: Snps, second: Snps) -> dict[str, object]:
    """Of two traits on the same SNPs."""
    fits = [snps.fit("intercept") for snps in (first, second)]
    product = fits[0].expected * fits[1].expected
    design = np.array([np.sqrt(first.n * second.n) * first.tagging, np.ones(len(product))])
    both = Fit.of(design, first.z * second.z, lambda fitted: first.scores * (product + fitted**2))
    if not all(fit.converged for fit in (*fits, both)):
        return {"status": UNCONVERGED}
    (gcov, overlap), own = both.jackknife(), [fit.jackknife() for fit in fits]
    row = correlation_row(gcov, own[0][0], own[1][0])
    row |= {"gcov_intercept": overlap.value, "gcov_intercept_se": overlap.se}
    for number, (h2, excess) in enumerate(own, 1):
        row |= {f"h2_{number}": h2.value, f"intercept_{number}": 1 + excess.value}
    return row


def _positive(mean: np.ndarray) -> np.ndarray:
    return np.where(mean > 0, mean, 1e-6)
