"""Tests a block of variants against panels of traits. Every scan, on any device, runs this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from manygwas.cohort.projection import Covariates
from manygwas.errors import AccuracyError, InputError
from manygwas.genotypes.source import Block
from manygwas.kernels import linear
from manygwas.kernels.planes import Genotypes, Planes, haploid_plane, to_planes
from manygwas.kernels.probe import int8_is_best
from manygwas.scan import float64
from manygwas.scan.filters import Filters, Outcome
from manygwas.scan.operands import Backend, PanelOperands
from manygwas.scan.panel import Dither, Panel

ACCURACY = 1e-3
# Where dosages had to be rounded, a smaller variance would let that rounding show in t.
MIN_ROUNDED_VARIANCE = 1e-4
CHECKED_VARIANTS = 16
CHECKED_TRAITS = 8


@dataclass(frozen=True)
class Tests:
    """One panel's results on a block of variants."""

    t: np.ndarray  # (traits, variants) float32, NaN where there is no test
    by_pattern: dict[str, np.ndarray]  # genotype_ss, eaf and info, as (patterns, variants) float32
    outcome: np.ndarray  # (variants,): the furthest that any of the traits got


@dataclass(frozen=True)
class _Shared:
    """What all panels need of a block."""

    genotypes: Genotypes
    cohort_sums: list[Tensor]  # the cohort's basis times the called plane, then the missing one
    haploid: Planes | None
    rounded: bool


@cache
def choose_backend(device: str) -> Backend:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(
            f"The device is '{device}', but torch {torch.__version__} finds no GPU on this "
            "machine. Run where there is one, with a CUDA build of torch, or set scan.device: cpu."
        )
    return Backend(torch.device(device), int8_is_best(torch.device(device)))


def block_variants(samples: int, has_dosages: bool) -> int:
    """Enough variants to keep the product at full speed, in a few tens of megabytes."""
    return int(np.clip(2**25 // (samples * (4 if has_dosages else 1)) // 128 * 128, 128, 1024))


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
    ) -> None:
        """INFO is computed if `haploid` is given: by sample, for blocks that do not say."""
        self.haploid = haploid
        self.covariates, self.read_residuals = covariates, read_residuals
        self.dither, self.filters, self.backend = dither, filters, backend
        self.basis = dither.round_basis(covariates.basis)[0]
        self.basis_weights = backend.basis_weights(self.basis)

    def load(self, panel: Panel) -> PanelOperands:
        return PanelOperands(panel, self.read_residuals, self.basis, self.dither, self.backend)

    def test(self, block: Block, panels: Sequence[PanelOperands], check: bool) -> list[Tests]:
        """With `check`, a spread of the results must also agree with plain float64."""
        codes = self.backend.tensor(block.padded)
        genotypes = to_planes(codes, block.unit, self.backend.use_int8)
        planes = [genotypes.called] + ([genotypes.missing] if genotypes.missing else [])
        shared = _Shared(
            genotypes,
            [plane.times(self.basis_weights) for plane in planes],
            self._haploid_calls(block, codes),
            block.unrounded is not None,
        )
        results = []
        for operands in panels:
            t, by_pattern, outcome, doubtful = self._fixed_point(shared, operands)
            arrays = {name: _host(values.float(), block) for name, values in by_pattern.items()}
            tests = Tests(_host(t.float(), block), arrays, _host(outcome, block))
            self._recompute(block, operands, tests, _host(doubtful, block))
            if check:
                self._check(block, operands, tests)
            results.append(Tests(tests.t, arrays, tests.outcome.max(axis=0)))
        return results

    def _haploid_calls(self, block: Block, codes: Tensor) -> Planes | None:
        if self.haploid is None:
            return None
        haploid = self.haploid[None].astype(np.int8) if block.haploid is None else block.haploid
        return haploid_plane(self.backend.tensor(haploid), codes) if haploid.any() else None

    def _fixed_point(
        self, shared: "_Shared", operands: PanelOperands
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

    def _recompute(
        self, block: Block, operands: PanelOperands, tests: Tests, doubtful: np.ndarray
    ) -> None:
        """Redo doubtful tests in float64, one variant at a time so that no batch shapes them."""
        panel = operands.panel
        for pattern in np.unique(panel.pattern[doubtful.any(axis=1)]):
            projection = self.covariates.on(operands.present[pattern])
            members = np.flatnonzero(panel.pattern == pattern)
            for variant in np.flatnonzero(doubtful[members].any(axis=0)):
                [residuals], [genotype_ss] = float64.variant_residuals(
                    block.dosages(np.array([variant])), projection
                )
                stored = tests.by_pattern["genotype_ss"]
                # Decided without regard to any trait, so that no trait affects another.
                if np.isnan(genotype_ss) or not _agree(stored[pattern, variant], genotype_ss):
                    stored[pattern, variant] = genotype_ss
                if np.isnan(genotype_ss):
                    tests.outcome[pattern, variant] = Outcome.COLLINEAR_WITH_COVARIATES
                    tests.t[members, variant] = np.nan
                    continue
                for row in members[doubtful[members, variant]]:
                    tests.t[row, variant] = float64.t_statistic(
                        residuals, genotype_ss, self._trait(panel, row), projection.df
                    )

    def _check(self, block: Block, operands: PanelOperands, tests: Tests) -> None:
        panel = operands.panel
        rows = _spread(np.arange(len(panel.traits)), CHECKED_TRAITS)
        for pattern in np.unique(panel.pattern[rows]):
            projection = self.covariates.on(operands.present[pattern])
            tested = np.flatnonzero(tests.outcome[pattern] == Outcome.TESTED)
            variants = _spread(tested, CHECKED_VARIANTS)
            residuals, genotype_ss = float64.variant_residuals(block.dosages(variants), projection)
            for row in rows[panel.pattern[rows] == pattern]:
                trait = self._trait(panel, row)
                for variant, dosages, ss in zip(variants, residuals, genotype_ss, strict=True):
                    expected = float64.t_statistic(dosages, ss, trait, projection.df)
                    found = tests.t[row, variant]
                    if not abs(found - expected) <= ACCURACY * max(1, abs(expected)):
                        raise AccuracyError(
                            f"The self-check failed on {self.backend.device}: the fast path gave "
                            f"t = {found:.6g} where float64 gives {expected:.6g}. Nothing was "
                            "kept. Run on another machine or device, and please report this."
                        )

    def _trait(self, panel: Panel, row: int) -> np.ndarray:
        return np.nan_to_num(self.read_residuals(panel.traits[[row]])[0])


def _host(values: Tensor, block: Block) -> np.ndarray:
    return values[:, : len(block.codes)].cpu().numpy()


def _agree(found: float, expected: float) -> bool:
    return bool(abs(found - expected) <= 1e-4 * expected)


def _spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
