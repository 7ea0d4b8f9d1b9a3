"""What a block's null models say about each trait, and what its tests need beside the scores."""

import math
from typing import Any

import numpy as np

from manygwas.mixed.pql import MAX_VARIANCE
from manygwas.mixed.reml import MAX_SHARE
from manygwas.mixed.stored import fit_name

# A chromosome with this many markers has a ratio of its own. With many, their Ks are all alike.
OWN_MARKERS = 8


def estimates(
    is_binary: bool, whole: dict[str, Any], fits: dict[int, dict[str, Any]], for_ratio: list[int]
) -> dict[str, Any]:
    """From the values that the job's steps recorded. Each list is by trait."""
    converged = np.all([fit["converged"] for fit in fits.values()], axis=0)
    state = np.full(len(converged), "converged", object)
    columns: dict[str, np.ndarray] = {}
    constants = {number: {"total": fit.get("total")} for number, fit in fits.items()}
    if whole:
        genetic = np.array(whole["genetic"])
        noise = np.full(len(genetic), math.pi**2 / 3) if is_binary else 1 - genetic
        spread = genetic * whole["diagonal"]
        columns = {"h2": spread / (spread + noise), "genetic": genetic}
        state[genetic == 0] = "at lower bound"
        state[genetic >= (MAX_VARIANCE if is_binary else MAX_SHARE)] = "at upper bound"
        converged &= whole.get("settled", True)
    state[~converged] = "not converged"
    if for_ratio:
        mixed, plain = (np.array([fits[n][key] for n in for_ratio]) for key in ("mixed", "plain"))
        pooled = _quotient(mixed.sum(axis=(0, 2)), plain.sum(axis=(0, 2)), 1)
        own = _quotient(mixed.sum(axis=2), plain.sum(axis=2), pooled)
        used = own if mixed.shape[2] >= OWN_MARKERS else np.broadcast_to(pooled, own.shape)
        for number in fits:
            ratio = used[for_ratio.index(number)] if number in for_ratio else pooled
            constants[number]["ratio"] = ratio.tolist()
        errors = np.square(_quotient(mixed, plain * used[..., None], 1) - 1)
        variation = _quotient((plain * errors).sum(axis=(0, 2)), plain.sum(axis=(0, 2)), 0)
        # Against a variance of 1 on average, so that no relatedness gives a ratio of 1.
        unit = 1 if is_binary else spread + noise
        columns |= {"variance_ratio": pooled * unit, "ratio_cv": np.sqrt(variation)}
    return {
        "traits": {
            name: rows.tolist() for name, rows in (columns | {"convergence": state}).items()
        },
        "fits": {fit_name(number): values for number, values in constants.items()},
    }


def _quotient(above: np.ndarray, below: np.ndarray, otherwise: Any) -> np.ndarray:
    usable = below > 1e-12
    return np.where(usable, above / np.where(usable, below, 1), otherwise)
