"""A cohort's covariates and panels as integer operands on a device."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.backend import Backend
from manygwas.compute.panel import BASIS_LIMBS, Dither, Panel
from manygwas.compute.projection import Covariates, Projection


class PanelOperands:
    """One panel, ready to be multiplied with any number of genotype blocks."""

    def __init__(
        self,
        panel: Panel,
        covariates: Covariates,
        read_residuals: Callable[[np.ndarray], np.ndarray],
        basis: np.ndarray,
        dither: Dither,
        backend: Backend,
    ) -> None:
        """`read_residuals` gives rows of the cohort's residuals; `basis` is its rounded basis."""
        self.panel, self.covariates, self.backend = panel, covariates, backend
        self._read_residuals = read_residuals
        integers = np.empty((len(panel.traits), basis.shape[1]), np.int32)
        self.present = np.empty((len(panel.df), basis.shape[1]), bool)
        for rows, residuals in self.residuals():
            rounded = dither.round_traits(residuals, panel.steps[rows])
            absent = np.isnan(rounded)
            rounded[absent] = 0
            integers[rows], self.present[panel.pattern[rows]] = rounded, ~absent
        self.traits = backend.weights(integers, 2)
        self.masks = backend.weights(self.present.view(np.int8), 1)

        # A pattern's basis sums come from few samples: the cohort's less its absent ones, or, if
        # it has a basis of its own, from those present.
        sets, basis_sums, cohort_sum, own_start = [], [], basis.sum(axis=1), 0
        for present, shared in zip(self.present, panel.shared, strict=True):
            samples = np.flatnonzero(~present if shared else present)
            if shared:
                chosen = basis[:, samples]
            else:
                chosen = panel.own_bases[:, own_start : own_start + len(samples)]
                own_start += len(samples)
            basis_sums.append(cohort_sum - chosen.sum(axis=1) if shared else chosen.sum(axis=1))
            signed = below_ones(chosen) * np.int32(-1 if shared else 1)
            sets.append((torch.from_numpy(samples), torch.from_numpy(signed)))
        self.is_complete = bool(self.present.all())
        self.sets = backend.sets(sets, BASIS_LIMBS, panel.shared, basis.shape[1])
        self.shares_basis = backend.column(panel.shared)[..., None]

        self.pattern = backend.tensor(panel.pattern)
        order = np.argsort(panel.pattern, kind="stable")
        starts = np.searchsorted(panel.pattern[order], np.arange(len(panel.df) + 1))
        self.members, self.member_starts = backend.tensor(order), backend.tensor(starts)
        self.whitening = backend.tensor(panel.whitening)
        self.leak = backend.tensor(panel.leak)
        self.basis_sums = backend.column(np.stack(basis_sums))
        self.basis_step = backend.column(panel.basis_step)
        self.samples = backend.column(panel.samples)
        self.min_unexplained = backend.column(panel.min_unexplained)
        self.scale = backend.column(panel.scale)
        self.total = backend.column(panel.total)
        self.trait_ss = backend.column(panel.trait_ss)
        self.df = backend.column(panel.df[panel.pattern])
        self.min_residual_ss = backend.column(panel.min_residual_ss)

    def read(self, rows: slice | list[int] | np.ndarray) -> np.ndarray:
        """The residuals of some of the panel's traits, with NaN where missing."""
        return self._read_residuals(self.panel.traits[rows])

    def residuals(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Of a few traits at a time, with their rows in the panel."""
        count, height = len(self.panel.traits), max(1, 2**18 // self.present.shape[1])
        for start in range(0, count, height):
            rows = slice(start, min(count, start + height))
            yield rows, self.read(rows)

    def projection(self, pattern: int) -> Projection:
        return self.covariates.on(self.present[pattern])

    def pattern_sums(self, planes: Any, cohort_sums: Tensor) -> Tensor:
        """(patterns, 1 + covariates, variants): the sum of the planes, then of their basis."""
        sums = self.shares_basis * cohort_sums
        if not self.is_complete:
            planes.add_sets(self.sets, sums)
        return sums

    def float_traits(self, pattern: int) -> Tensor:
        """A pattern's traits on its own samples, in float64, for the tests that need them so."""
        rows = self.read(self.panel.pattern == pattern).compress(self.present[pattern], axis=1)
        return torch.from_numpy(rows).to(self.backend.device)  # waits for the copy

    def by_trait(self, by_pattern: Tensor) -> Tensor:
        """A pattern's row for each of its traits; a single pattern is left to broadcast."""
        return by_pattern if len(by_pattern) == 1 else by_pattern.index_select(0, self.pattern)


def below_ones(basis: np.ndarray) -> np.ndarray:
    """A rounded basis below a row of ones, which counts the alleles."""
    return np.vstack([np.ones((1, basis.shape[1]), np.int32), basis])
