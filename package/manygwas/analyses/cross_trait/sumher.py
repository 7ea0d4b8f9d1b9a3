"""SumHer: heritability and correlation where a SNP's share depends on its allele frequency."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    Estimate,
    Fit,
    Row,
    block_edges,
    leaving_out,
    pair_row,
)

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

    def fit(self, inflation: str) -> "Weighted":
        def variance(fitted: np.ndarray) -> np.ndarray:
            return self.scores * _positive(1 + fitted) ** 2

        return Weighted.of(self.design(inflation), self.chi2 - 1, variance)


@dataclass(frozen=True)
class Weighted:
    design: np.ndarray
    response: np.ndarray
    weights: np.ndarray
    coefficients: np.ndarray
    converged: bool

    @staticmethod
    def of(
        design: np.ndarray, y: np.ndarray, variance: Callable[[np.ndarray], np.ndarray]
    ) -> "Weighted":
        """Weighted least squares, repeated until the weights agree with the fit."""
        coefficients = np.zeros(len(design))
        for iteration in range(MAX_ITERATIONS):
            weights = 1 / variance(coefficients @ design)
            weighted = design * weights
            step = np.linalg.lstsq(weighted @ design.T, weighted @ y)[0] - coefficients
            coefficients = coefficients + (step if iteration < 20 else step / 2)  # damps a cycle
            if converged := bool(np.abs(step).max() < TOLERANCE):
                break
        return Weighted(design, y, weights, coefficients, converged)

    @property
    def expected(self) -> np.ndarray:
        return _positive(1 + self.coefficients @ self.design)

    def jackknife(self, null: float) -> Fit:
        """`null` has been taken off the response, and goes back on the intercept."""
        starts, weighted = block_edges(len(self.weights))[:-1], self.design * self.weights
        terms = weighted[:, None] * np.vstack([self.design, self.response])
        sums = leaving_out(np.add.reduceat(terms, starts, axis=2)).transpose(2, 0, 1)
        slope, excess = (np.linalg.pinv(sums[..., :-1]) @ sums[..., -1:]).T[0]
        return Fit(Estimate(slope), Estimate(null + excess))


def heritability(snps: Snps, inflation: str) -> Row:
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


def correlation(first: Snps, second: Snps) -> Row:
    """Of two traits on the same SNPs."""
    fits = [snps.fit("intercept") for snps in (first, second)]
    product = fits[0].expected * fits[1].expected
    design = np.array([np.sqrt(first.n * second.n) * first.tagging, np.ones(len(product))])
    both = Weighted.of(
        design, first.z * second.z, lambda fitted: first.scores * (product + fitted**2)
    )
    if not all(fit.converged for fit in (*fits, both)):
        return {"status": UNCONVERGED}
    return pair_row(both.jackknife(0), fits[0].jackknife(1), fits[1].jackknife(1))


def _positive(mean: np.ndarray) -> np.ndarray:
    return np.where(mean > 0, mean, 1e-6)
