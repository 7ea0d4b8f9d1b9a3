"""A cohort's covariates and panels as integer operands on a device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.planes import Planes
from manygwas.kernels.product import Weights
from manygwas.scan.backend import Backend
from manygwas.scan.panel import Dither, Panel


@dataclass(frozen=True)
class PatternOperand:
    """Gives a pattern's basis sums from few samples: its absent ones, or its own if it is small."""

    shared: bool
    samples: Tensor | None  # None when no sample is absent
    weights: Weights | None

    def sums(self, planes: Planes, cohort_sums: Tensor) -> Tensor:
        if self.weights is None:
            return cohort_sums
        sums = planes.times(self.weights, self.samples)
        return cohort_sums - sums if self.shared else sums


class PanelOperands:
    """One panel, ready to be multiplied with any number of genotype blocks."""

    def __init__(
        self,
        panel: Panel,
        read_residuals: Callable[[np.ndarray], np.ndarray],
        basis: np.ndarray,
        dither: Dither,
        backend: Backend,
    ) -> None:
        """`read_residuals` gives rows of the cohort's residuals; `basis` is its rounded basis."""
        self.panel, self._read_residuals, self._backend = panel, read_residuals, backend
        self._float_traits: dict[int, Tensor] = {}
        integers = np.empty((len(panel.traits), basis.shape[1]), np.int32)
        self.present = np.empty((len(panel.df), basis.shape[1]), bool)
        batch = max(1, 2**18 // basis.shape[1])
        for start in range(0, len(integers), batch):
            rows = slice(start, start + batch)
            rounded = dither.round_traits(read_residuals(panel.traits[rows]), panel.steps[rows])
            absent = np.isnan(rounded)
            rounded[absent] = 0
            integers[rows], self.present[panel.pattern[rows]] = rounded, ~absent
        self.traits = backend.weights(integers, 2)
        self.masks = backend.weights(self.present.view(np.int8), 1)

        self.patterns: list[PatternOperand] = []
        basis_sums, cohort_sum, own_start = [], basis.sum(axis=1), 0
        for present, shared in zip(self.present, panel.shared, strict=True):
            samples = np.flatnonzero(~present if shared else present)
            if shared:
                chosen = basis[:, samples]
            else:
                chosen = panel.own_bases[:, own_start : own_start + len(samples)]
                own_start += len(samples)
            basis_sums.append(cohort_sum - chosen.sum(axis=1) if shared else chosen.sum(axis=1))
            if len(samples):
                listed = backend.tensor(np.pad(samples, (0, -len(samples) % 8)))
                self.patterns.append(PatternOperand(shared, listed, backend.basis_weights(chosen)))
            else:
                self.patterns.append(PatternOperand(True, None, None))

        self.pattern = backend.tensor(panel.pattern)
        self.whitening = backend.tensor(panel.whitening)
        self.leak = backend.tensor(panel.leak)
        self.basis_sums = backend.column(np.stack(basis_sums))
        self.basis_step = backend.column(panel.basis_step)
        self.samples = backend.column(panel.samples)
        self.min_unexplained = backend.column(panel.min_unexplained)
        self.total = backend.column(panel.total)
        self.trait_ss = backend.column(panel.trait_ss)
        self.df = backend.column(panel.df[panel.pattern])
        self.min_residual_ss = backend.column(panel.min_residual_ss)

    def float_traits(self, pattern: int) -> Tensor:
        """A pattern's traits on its own samples, in float64, for the tests that need them so."""
        if pattern not in self._float_traits:
            rows = self._read_residuals(self.panel.traits[self.panel.pattern == pattern])
            present = torch.from_numpy(rows.compress(self.present[pattern], axis=1))
            self._float_traits[pattern] = present.to(self._backend.device)  # waits for the copy
        return self._float_traits[pattern]

    def by_trait(self, by_pattern: Tensor) -> Tensor:
        """A pattern's row for each of its traits; a single pattern is left to broadcast."""
        return by_pattern if len(by_pattern) == 1 else by_pattern.index_select(0, self.pattern)
