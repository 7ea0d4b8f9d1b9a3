"""Binary traits with a large effect, whose z scores do not fit the LD.

A logistic regression on the strongest variants gives each sample a fitted risk. Its weight is the
slope from its null risk to that one. Under those weights, what the linear fit of those variants
leaves of each score is exactly what the regression leaves.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.linkage import Pattern, Weighting
from manygwas.analyses.fine_mapping.passes import tiles
from manygwas.compute.backend import Backend
from manygwas.compute.projection import COLLINEAR_SHARE

LEAST_Z = 5  # of a variant in the regression
RIDGE = 0.1  # on a log odds ratio, which would be infinite if all carriers were cases
LEAST_RISK, LEAST_GAIN, MOST_STEPS = 1e-12, 1e-8, 100


@dataclass(frozen=True)
class Linearised:
    pattern: Pattern
    z: np.ndarray  # by variant, and NaN where there is no test
    penalty: np.ndarray


@dataclass(frozen=True)
class _Scores:
    """By variant, free of the covariates."""

    score: np.ndarray
    variance: np.ndarray  # NaN if they leave none
    third: np.ndarray  # cumulant

    @property
    def chi_square(self) -> np.ndarray:
        """By the saddlepoint of a Poisson count with that skewness, where it is the smaller."""
        tilt = np.fmax(self.score * self.third / self.variance**2, 1e-4)
        share = 2 * ((1 + tilt) * np.log1p(tilt) - tilt) / tilt**2
        return share * self.score**2 / self.variance


def linearised(
    calls: Calls,
    backend: Backend,
    pattern: Pattern,
    tested: np.ndarray,
    outcomes: tuple[np.ndarray, np.ndarray],
    effects: int,
) -> Linearised:
    """`outcomes` are who is a case, and the risks under the null model."""
    projection, (cases, null) = pattern.projection, outcomes
    present, mean = projection.present, backend.host(pattern.mean)
    frame = np.vstack([np.ones(len(present)), projection.whitening @ projection.basis]) * present
    start = logit(null.astype(float).clip(LEAST_RISK, 1 - LEAST_RISK))

    def scores(logits: np.ndarray, weights: np.ndarray) -> _Scores:
        risks, weighting = expit(logits), Weighting.of(weights * present, frame)
        found = _scores(calls, backend, pattern, weighting, (cases - risks) * present, risks)
        return replace(found, variance=np.where(tested, found.variance, np.nan))

    logits, design, leads = start, frame, list[int]()
    while True:
        left = scores(logits, _slopes(logits, logits))
        best = int(np.argmax(evidence := np.nan_to_num(left.chi_square)))
        if evidence[best] < LEAST_Z**2 or best in leads or len(leads) == effects:
            break
        leads.append(best)
        design = np.vstack([design, np.nan_to_num(calls.dosages(np.array([best])) - mean[best])])
        logits = start.copy()
        logits[present] = _regressed(cases[present], start[present], design[:, present], len(leads))
    whole = scores(start, weights := _slopes(start, logits))
    scale = np.nan_to_num(whole.variance**-0.5)
    # What a further effect at each variant would gain from these weights, and from its skewness.
    penalty = np.nan_to_num((left.score * scale) ** 2 - left.chi_square).clip(0) / 2
    weighting = Weighting.of(weights * present, frame)
    pattern = replace(pattern, scale=backend.tensor(scale), weighting=weighting)
    return Linearised(pattern, whole.score / np.sqrt(whole.variance), penalty)


def _slopes(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Of the risk, between two log odds."""
    is_near, middle = np.abs(end - start) < 1e-4, (start + end) / 2
    secant = (expit(end) - expit(start)) / np.where(is_near, 1, end - start)
    return np.where(is_near, expit(middle) * expit(-middle), secant)


def _regressed(cases: np.ndarray, offset: np.ndarray, design: np.ndarray, leads: int) -> np.ndarray:
    """The fitted log odds, by Newton's steps that are halved until they gain."""
    ridge = np.r_[np.full(len(design) - leads, 1e-10), np.full(leads, RIDGE)]

    def loss(beta: np.ndarray) -> float:
        logits = offset + beta @ design
        return float(np.logaddexp(0, np.where(cases, -logits, logits)).sum() + ridge @ beta**2 / 2)

    least = loss(beta := np.zeros(len(design)))
    for _ in range(MOST_STEPS):
        risks = expit(offset + beta @ design)
        gradient = design @ (cases - risks) - ridge * beta
        information = (design * (risks * (1 - risks))) @ design.T + np.diag(ridge)
        step = np.linalg.solve(information, gradient)
        while step @ gradient > LEAST_GAIN and (found := loss(beta + step)) >= least:
            step /= 2
        if not step @ gradient > LEAST_GAIN:
            break
        beta, least = beta + step, found
    return offset + beta @ design


def _scores(
    calls: Calls,
    backend: Backend,
    pattern: Pattern,
    weighting: Weighting,
    residuals: np.ndarray,
    risks: np.ndarray,
) -> _Scores:
    weights, rows = weighting.weights, weighting.rows
    skew, residuals = weights * (1 - 2 * risks), residuals - rows @ residuals @ rows * weights
    columns = backend.tensor(np.vstack([skew, weights, residuals, rows * weights]).T)
    sums = columns.new_zeros(3, calls.variants, columns.shape[1])  # by power of the dosage
    for variants, samples, tile, gaps in tiles(calls, backend):
        tile -= pattern.mean[variants, None]
        if gaps is not None:
            tile[tuple(gaps.indices())] = 0
        sums[0, variants] += tile @ columns[samples]
        sums[1, variants, :2] += (powers := tile.square()) @ columns[samples, :2]
        sums[2, variants, 0] += powers.mul_(tile) @ columns[samples, 0]
    first, second, third = backend.host(sums)
    variance, shift = second[:, 1] - np.square(first[:, 3:]).sum(1), first[:, 1] / weights.sum()
    third = third[:, 0] - shift * (
        3 * second[:, 0] - shift * (3 * first[:, 0] - shift * skew.sum())
    )
    variance[~(variance > COLLINEAR_SHARE * second[:, 1])] = np.nan
    return _Scores(first[:, 2], variance, third)
