"""Going back to float64: to redo the tests that rounding may have harmed, and to check the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manygwas.compute import float64
from manygwas.compute.filters import Outcome
from manygwas.compute.operands import PanelOperands
from manygwas.compute.panel import SS_TOLERANCE
from manygwas.compute.projection import Covariates
from manygwas.errors import AccuracyError
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block

ACCURACY = 1e-3
CHECKED_VARIANTS, CHECKED_TRAITS = 16, 8


@dataclass(frozen=True)
class Columns:
    """A panel's results for some variants of a block, on the host."""

    variants: np.ndarray  # their rows in the block
    t: np.ndarray  # (traits, variants)
    genotype_ss: np.ndarray  # (patterns, variants)
    outcome: np.ndarray  # (patterns, variants)


@dataclass(frozen=True)
class Recomputer:
    covariates: Covariates
    read_residuals: Callable[[np.ndarray], np.ndarray]

    def redo(
        self,
        block: Block | PackedBlock,
        operands: PanelOperands,
        found: Columns,
        doubtful: np.ndarray,
    ) -> None:
        """Correct `found` in place, one variant at a time so that no batch shapes the bits."""
        panel = operands.panel
        for pattern in np.unique(panel.pattern[doubtful.any(axis=1)]):
            projection = self.covariates.on(operands.present[pattern])
            members = np.flatnonzero(panel.pattern == pattern)
            for column in np.flatnonzero(doubtful[members].any(axis=0)):
                dosages = block.dosages(found.variants[[column]])
                [residuals], [genotype_ss] = float64.variant_residuals(dosages, projection)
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
                    trait = self._trait(operands, row)
                    found.t[row, column] = float64.t_statistic(
                        residuals, genotype_ss, trait, projection.df
                    )

    def check(self, block: Block | PackedBlock, operands: PanelOperands, found: Columns) -> None:
        panel = operands.panel
        rows = _spread(np.arange(len(panel.traits)), CHECKED_TRAITS)
        for pattern in np.unique(panel.pattern[rows]):
            projection = self.covariates.on(operands.present[pattern])
            tested = np.flatnonzero(found.outcome[pattern] == Outcome.TESTED)
            columns = _spread(tested, CHECKED_VARIANTS)
            variants = float64.variant_residuals(block.dosages(found.variants[columns]), projection)
            for row in rows[panel.pattern[rows] == pattern]:
                trait = self._trait(operands, row)
                for t, residuals, ss in zip(found.t[row, columns], *variants, strict=True):
                    expected = float64.t_statistic(residuals, ss, trait, projection.df)
                    if not abs(t - expected) <= ACCURACY * max(1, abs(expected)):
                        raise AccuracyError(
                            f"The self-check failed: the fast path gave t = {t:.6g} where float64 "
                            f"gives {expected:.6g}. Nothing was kept. Run on another machine or "
                            "device, and please report this."
                        )

    def _trait(self, operands: PanelOperands, row: int) -> np.ndarray:
        return np.nan_to_num(self.read_residuals(operands.panel.traits[[row]])[0])


def _spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
