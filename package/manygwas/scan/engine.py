"""Tests a block of variants against panels of traits. Every scan, on any device, runs this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.cohort.projection import Covariates
from manygwas.errors import InputError
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels import linear
from manygwas.kernels.packed import unpack
from manygwas.kernels.planes import Genotypes, Planes, haploid_plane, to_planes
from manygwas.scan.backend import Backend
from manygwas.scan.filters import Filters, Outcome
from manygwas.scan.interaction import Interaction
from manygwas.scan.operands import PanelOperands
from manygwas.scan.panel import Dither, Panel
from manygwas.scan.recompute import Columns, Recomputer

# Where dosages had to be rounded, a smaller variance would let that rounding show in t.
MIN_ROUNDED_VARIANCE = 1e-4


@dataclass(frozen=True)
class Tests:
    """One panel's results on some variants, on the device."""

    by_test: dict[str, Tensor]  # t and any others, (traits, variants) float32, NaN if untested
    by_pattern: dict[str, Tensor]  # genotype_ss, eaf and info, as (patterns, variants) float32
    outcome: Tensor  # (variants,): the furthest that any of the traits got

    @property
    def t(self) -> Tensor:
        return self.by_test["t"]

    @staticmethod
    def joined(blocks: Sequence["Tests"]) -> "Tests":
        def side_by_side(groups: list[dict[str, Tensor]]) -> dict[str, Tensor]:
            return {name: torch.cat([group[name] for group in groups], 1) for name in groups[0]}

        return Tests(
            side_by_side([block.by_test for block in blocks]),
            side_by_side([block.by_pattern for block in blocks]),
            torch.cat([block.outcome for block in blocks]),
        )


@dataclass(frozen=True)
class _Shared:
    """What all panels need of a block."""

    genotypes: Genotypes
    cohort_sums: list[Tensor]  # the cohort's basis times the called plane, then the missing one
    haploid: Planes | None
    rounded: bool


class Scanner:
    """A cohort on a device. `test` may be called from several threads at once."""

    def __init__(
        self,
        covariates: Covariates,
        read_residuals: Callable[[np.ndarray], np.ndarray],
        dither: Dither,
        filters: Filters,
        backend: Backend,
        haploid: np.ndarray | None = None,
        interaction: Interaction | None = None,
    ) -> None:
        """INFO is computed if `haploid` is given: by sample, for blocks that do not say."""
        self.dither, self.filters, self.backend, self.haploid = dither, filters, backend, haploid
        self.recomputer, self.interaction = Recomputer(covariates, read_residuals), interaction
        self.basis = dither.round_basis(covariates.basis)[0]
        self.most_variants = 2**31  # lowered when the device runs out of memory
        with backend.stream():
            self.basis_weights = backend.basis_weights(self.basis)

    def load(self, panel: Panel) -> PanelOperands:
        with self.backend.stream():
            read_residuals = self.recomputer.read_residuals
            return PanelOperands(panel, read_residuals, self.basis, self.dither, self.backend)

    def test(
        self, block: Block | PackedBlock, panels: Sequence[PanelOperands], check: bool
    ) -> list[Tests]:
        """With `check`, a spread of the results must also agree with plain float64."""
        if len(block) <= self.most_variants:
            try:
                with self.backend.stream():
                    return self._test(block, panels, check)
            except torch.OutOfMemoryError:
                if len(block) == 1:
                    raise InputError(
                        f"{self.backend.hardware} has too little free memory for this cohort. "
                        "Use a GPU that nothing else is using, a larger one, or scan.device: cpu."
                    ) from None
                self.most_variants = min(self.most_variants, -(-len(block) // 2))
        half = len(block) // 2
        halves = self.test(block[:half], panels, check), self.test(block[half:], panels, False)
        with self.backend.stream():
            return [Tests.joined(pair) for pair in zip(*halves, strict=True)]

    def _test(
        self, block: Block | PackedBlock, panels: Sequence[PanelOperands], check: bool
    ) -> list[Tests]:
        shared, results = self._share(block), []
        for operands in panels:
            t, by_pattern, outcome, doubtful = self._fixed_point(shared, operands)
            t, outcome, doubtful = (one[:, : len(block)] for one in (t.float(), outcome, doubtful))
            by_pattern = {name: rows[:, : len(block)].float() for name, rows in by_pattern.items()}
            # Only the variants that need float64 come back to the host.
            wanted = (doubtful.view(torch.int8).amax(0) | check).nonzero()[:, 0]
            if len(wanted):
                arrays = t, by_pattern["genotype_ss"], outcome
                host = self.backend.host
                found = Columns(host(wanted), *(host(array[:, wanted]) for array in arrays))
                self.recomputer.redo(block, operands, found, host(doubtful[:, wanted]))
                if check:
                    self.recomputer.check(block, operands, found)
                for array, fixed in zip(
                    arrays, (found.t, found.genotype_ss, found.outcome), strict=True
                ):
                    array[:, wanted] = self.backend.tensor(fixed.copy())
            by_test = {"t": t}
            if self.interaction and not operands.panel.joint:
                by_test |= self.interaction.test(block, operands, t, self.backend)
            results.append(Tests(by_test, by_pattern, outcome.amax(0)))
        return results

    def _share(self, block: Block | PackedBlock) -> _Shared:
        tensor, haploid = self.backend.tensor, None
        if isinstance(block, PackedBlock):
            codes, unit, rounded = unpack(tensor(block.data), tensor(block.positions)), 1, False
        else:
            codes, unit, rounded = tensor(block.padded), block.unit, block.unrounded is not None
            haploid = self._haploid_calls(block, codes)
        genotypes = to_planes(codes, unit, self.backend.use_int8)
        planes = [genotypes.called] + ([genotypes.missing] if genotypes.missing else [])
        sums = [plane.times(self.basis_weights) for plane in planes]
        return _Shared(genotypes, sums, haploid, rounded)

    def _haploid_calls(self, block: Block, codes: Tensor) -> Planes | None:
        if self.haploid is None:
            return None
        haploid = self.haploid[None].astype(np.int8) if block.haploid is None else block.haploid
        return haploid_plane(self.backend.tensor(haploid), codes) if haploid.any() else None

    def _fixed_point(
        self, shared: _Shared, operands: PanelOperands
    ) -> tuple[Tensor, dict[str, Tensor], Tensor, Tensor]:
        """t, the arrays by pattern, their outcomes, and which tests rounding may have harmed."""

        def pattern_sums(planes: Planes, sums: Tensor) -> Tensor:  # (patterns, 1 + covariates, ...)
            return torch.stack([pattern.sums(planes, sums) for pattern in operands.patterns])

        genotypes, cohort_sums = shared.genotypes, shared.cohort_sums
        # Sums stay in the file's integer units until the sums of squares are reported.
        sums = pattern_sums(genotypes.called, cohort_sums[0])
        called = operands.samples.expand(-1, sums.shape[2])
        missing_basis = missing_traits = None
        if genotypes.missing is not None:
            missing = genotypes.spread(pattern_sums(genotypes.missing, cohort_sums[1]))
            called, missing_basis = called - missing[:, 0], missing[:, 1:]
            missing_traits = genotypes.spread(genotypes.missing.times(operands.traits))
        total = sums[:, 0]
        mean, centred_ss = linear.moments(total, genotypes.squared.times(operands.masks), called)
        copies = (total + genotypes.origin * called) / genotypes.unit
        dosage_ss = centred_ss / genotypes.unit**2
        by_pattern = {"eaf": copies / (2 * called)}
        if self.haploid is not None:
            haploid = shared.haploid.times(operands.masks) if shared.haploid else 0
            by_pattern["info"] = linear.info(dosage_ss, by_pattern["eaf"], called + haploid)
        outcome = self._filter(copies, called, centred_ss, by_pattern.get("info"), operands.samples)
        passed = outcome == Outcome.TESTED
        length = torch.where(passed, centred_ss, torch.nan).sqrt_()  # NaN marks all that follows

        along_basis = linear.centred(sums[:, 1:], missing_basis, operands.basis_sums, mean[:, None])
        coordinates, unexplained = linear.covariate_coordinates(
            along_basis * operands.basis_step / length[:, None], operands.whitening
        )
        by_trait = operands.by_trait
        cross = genotypes.called.times(operands.traits)
        cross = linear.centred(cross, missing_traits, operands.total, by_trait(mean))
        cross /= by_trait(length)
        cross -= linear.covariate_share(operands.leak, by_trait(coordinates))
        t, residual_ss = linear.t_statistics(
            cross, by_trait(unexplained), operands.trait_ss, operands.df
        )

        least = operands.min_unexplained
        if shared.rounded:
            least = least + MIN_ROUNDED_VARIANCE * called / dosage_ss
        needed = by_trait(least / unexplained.clamp(min=0)) * operands.trait_ss
        sound = residual_ss >= needed.clamp_(min=operands.min_residual_ss)
        by_pattern["genotype_ss"] = dosage_ss * unexplained
        return t, by_pattern, outcome, by_trait(passed) & ~sound

    def _filter(
        self,
        copies: Tensor,
        called: Tensor,
        centred_ss: Tensor,
        info: Tensor | None,
        samples: Tensor,
    ) -> Tensor:
        minor = torch.minimum(copies, 2 * called - copies)
        failures = {
            Outcome.MAX_MISSING: (samples - called) / samples > self.filters.max_missing,
            Outcome.MONOMORPHIC: centred_ss == 0,
            Outcome.MIN_MAC: minor < self.filters.min_mac,
            Outcome.MIN_MAF: minor / (2 * called) < self.filters.min_maf,
        }
        if info is not None and self.filters.min_info is not None:
            failures[Outcome.MIN_INFO] = info < self.filters.min_info
        outcome = torch.full_like(copies, Outcome.TESTED, dtype=torch.int8)
        for reason in sorted(failures, reverse=True):
            outcome.masked_fill_(failures[reason], reason)
        return outcome
