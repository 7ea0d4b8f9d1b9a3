"""Going back to float64: to redo the tests that rounding may have harmed, and to check the rest."""

from dataclasses import dataclass

import numpy as np

from manygwas.compute.filters import Outcome
from manygwas.compute.operands import PanelOperands
from manygwas.compute.panel import SS_TOLERANCE
from manygwas.errors import AccuracyError
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block

ACCURACY = 1e-3
CHECKED_VARIANTS, CHECKED_TRAITS = 16, 8
# A variant that leaves less of a trait than this fits it perfectly: the rest is rounding noise.
PERFECT_FIT = 1e-24


@dataclass(frozen=True)
class Columns:
    """A panel's results for some variants of a block, on the host."""

    block: Block | PackedBlock
    variants: np.ndarray  # their rows in the block
    t: np.ndarray  # (traits, variants)
    genotype_ss: np.ndarray  # (patterns, variants)
    outcome: np.ndarray  # (patterns, variants)


def redo(found: Columns, operands: PanelOperands, doubtful: np.ndarray) -> None:
    """Correct `found` in place, one variant at a time so that no batch shapes the bits."""
    panel = operands.panel
    for pattern in np.unique(panel.pattern[doubtful.any(axis=1)]):
        projection = operands.projection(pattern)
        members = np.flatnonzero(panel.pattern == pattern)
        for column in np.flatnonzero(doubtful[members].any(axis=0)):
            dosages = found.block.dosages(found.variants[[column]])
            [residuals], [genotype_ss] = projection.variant_residuals(dosages)
            # Replaced only where it is off, which makes every trait doubtful. So one trait's
            # strong effect never changes another's standard error.
            error = abs(found.genotype_ss[pattern, column] - genotype_ss)
            if not error <= SS_TOLERANCE * genotype_ss:
                found.genotype_ss[pattern, column] = genotype_ss
            if np.isnan(genotype_ss):
                found.outcome[pattern, column] = Outcome.COLLINEAR_WITH_COVARIATES
                found.t[members, column] = np.nan
                continue
            for row in members[doubtful[members, column]]:
                trait = np.nan_to_num(operands.read([row])[0])
                found.t[row, column] = _t_statistic(residuals, genotype_ss, trait, projection.df)


def check_spread(found: Columns, operands: PanelOperands) -> None:
    panel = operands.panel
    rows = _spread(np.arange(len(panel.traits)), CHECKED_TRAITS)
    for pattern in np.unique(panel.pattern[rows]):
        projection = operands.projection(pattern)
        tested = np.flatnonzero(found.outcome[pattern] == Outcome.TESTED)
        columns = _spread(tested, CHECKED_VARIANTS)
        variants = projection.variant_residuals(found.block.dosages(found.variants[columns]))
        for row in rows[panel.pattern[rows] == pattern]:
            trait = np.nan_to_num(operands.read([row])[0])
            for t, residuals, ss in zip(found.t[row, columns], *variants, strict=True):
                expected = _t_statistic(residuals, ss, trait, projection.df)
                if not abs(t - expected) <= ACCURACY * max(1, abs(expected)):
                    raise AccuracyError(
                        f"The self-check failed: the fast path gave t = {t:.6g} where float64 "
                        f"gives {expected:.6g}. Nothing was kept. Run on another machine or "
                        "device, and please report this."
                    )


def _t_statistic(variant: np.ndarray, genotype_ss: float, trait: np.ndarray, df: int) -> float:
    """t from the explicit residuals, which stay accurate however strong the effect."""
    beta = (variant * trait).sum() / genotype_ss
    residual_ss = max(np.square(trait - beta * variant).sum(), PERFECT_FIT * df)
    return float(beta * np.sqrt(genotype_ss * df / residual_ss))


def _spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
