"""What a panel's null models say about each trait, and what its tests need beside the scores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from manygwas.analyses.scan.mixed.stored import Constants, Estimates
from manygwas.cohort.fit_failures import AT_BOUND, MAX_RATIO_CV, NOT_CONVERGED, VARYING_RATIO
from manygwas.cohort.pql import MAX_VARIANCE
from manygwas.cohort.reml import MAX_SHARE
from manygwas.kernels.relationship import WHOLE

# A chromosome with this many markers has a ratio of its own. With many, their Ks are all alike.
OWN_MARKERS = 8


def estimates(is_binary: bool, whole: dict[str, Any], fits: dict[int, dict[str, Any]]) -> Estimates:
    """From the values that the job's steps recorded. Each list is by trait."""
    converged = np.all([fit["converged"] for fit in fits.values()], axis=0)
    state = np.full(len(converged), "converged", object)
    columns: dict[str, np.ndarray] = {}
    constants = {
        number: Constants(fit.get("total"), fit.get("errors"), fit.get("gain"))
        for number, fit in fits.items()
    }
    if whole:
        genetic = np.array(whole["genetic"])
        noise = np.full(len(genetic), math.pi**2 / 3) if is_binary else 1 - genetic
        spread = genetic * whole["diagonal"]
        columns = {"h2": spread / (spread + noise), "genetic": genetic}
        state[genetic == 0] = "at lower bound"
        state[genetic >= (MAX_VARIANCE if is_binary else MAX_SHARE)] = "at upper bound"
        converged &= whole.get("settled", True)
    state[~converged] = "not converged"
    groups = [[number for number in fits if (number == WHOLE) == w] for w in (True, False)]
    for group in (group for group in groups if group and "mixed" in fits[group[0]]):
        mixed, plain = (np.array([fits[n][key] for n in group]) for key in ("mixed", "plain"))
        ratios, pooled, variation = _ratios(mixed, plain)
        for number, ratio in zip(group, ratios, strict=True):
            constants[number] = replace(constants[number], ratio=ratio.tolist())
        # Against a variance of 1 on average, so that no relatedness gives a ratio of 1.
        columns["variance_ratio"] = pooled * (1 if is_binary else spread + noise)
        columns["ratio_cv"] = np.maximum(columns.get("ratio_cv", 0), variation)
    failure = np.full(len(state), None, object)
    # Penalised quasi-likelihood errs on the safe side wherever a binary trait's ratio varies.
    if "ratio_cv" in columns and not is_binary:
        failure[columns["ratio_cv"] > MAX_RATIO_CV] = VARYING_RATIO
    failure[(state == "at upper bound") & ~np.array(whole.get("sound", False))] = AT_BOUND
    failure[~converged] = NOT_CONVERGED
    columns |= {"convergence": state, "failure": failure}
    return Estimates({name: rows.tolist() for name, rows in columns.items()}, constants)


def _ratios(mixed: np.ndarray, plain: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (fits, traits, markers), of which the first half are common and the rest rare.

    Gives (fits, 2, traits), and by trait the common markers' mean and their variation about it.
    """
    mixed, plain = (np.stack(np.split(x, 2, axis=2), axis=1) for x in (mixed, plain))
    either = _quotient(mixed.sum(axis=(0, 1, 3)), plain.sum(axis=(0, 1, 3)), 1)
    pooled = _quotient(mixed.sum(axis=(0, 3)), plain.sum(axis=(0, 3)), either)
    enough = np.count_nonzero(plain, axis=3) >= OWN_MARKERS
    ratios = np.where(enough, _quotient(mixed.sum(axis=3), plain.sum(axis=3), pooled), pooled)
    errors = plain * np.square(_quotient(mixed, plain * ratios[..., None], 1) - 1)
    squares, weights = errors.sum(axis=(0, 3)), plain.sum(axis=(0, 3))
    variance = _quotient(squares[0], weights[0], _quotient(squares[1], weights[1], 0))
    return ratios, pooled[0], np.sqrt(variance)


def _quotient(above: np.ndarray, below: np.ndarray, otherwise: Any) -> np.ndarray:
    usable = below > 1e-12
    return np.where(usable, above / np.where(usable, below, 1), otherwise)
