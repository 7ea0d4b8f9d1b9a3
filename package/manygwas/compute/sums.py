"""A block's sums over each pattern's samples, and all that follows before any trait is seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.backend import Backend
from manygwas.compute.filters import Filters, Outcome
from manygwas.compute.operands import PanelOperands
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels import linear
from manygwas.kernels.planes import Planes, haploid_calls, signed
from manygwas.kernels.product import Weights
from manygwas.system.threads import unlocked_property

# Where dosages had to be rounded, a smaller variance would let that rounding show in t.
MIN_ROUNDED_VARIANCE = 1e-4


@dataclass(frozen=True)
class Variants:
    """Each is (patterns, variants), in the file's integer units, unless it says otherwise."""

    mean: Tensor
    length: Tensor  # of the centred genotypes; NaN where a filter failed, which marks all the rest
    leaked: Callable[[], Tensor]  # (traits, variants): `linear.covariate_share`
    unexplained: Tensor  # the share of the squared length that the covariates leave
    min_unexplained: Tensor  # below this, rounding may have harmed that share
    outcome: Tensor
    reported: dict[str, Tensor]  # genotype_ss, eaf and perhaps info, in copies of the allele


class BlockSums:
    """A block on the device, with what all panels need of it."""

    def __init__(
        self,
        block: Block | PackedBlock,
        backend: Backend,
        basis: Weights,
        haploid: np.ndarray | None,
    ) -> None:
        """INFO is computed if `haploid` is given: by sample, for blocks that do not say."""
        tensor, product = backend.tensor, backend.product
        self._has_info, self._haploid, self._rounded = haploid is not None, None, False
        if isinstance(block, PackedBlock):
            self.genotypes = product.unpacked(tensor(block.data), tensor(block.positions))
        else:
            padded = block.padded.view(f"i{block.padded.itemsize}")
            codes, self._rounded = tensor(padded), block.unrounded is not None
            self._codes = codes[:, : block.samples]
            self.genotypes = product.genotypes(codes, block.unit)
            if haploid is not None:
                marks = haploid[None].astype(np.int8) if block.haploid is None else block.haploid
                if marks.any():
                    plane = haploid_calls(tensor(marks), codes, block.unit)
                    self._haploid = product.genotypes(plane, 1).called
        self._basis, self._called = basis, self.genotypes.called.times(basis)
        self.block, self._backend = block, backend
        self._samples = len(block.positions) if isinstance(block, PackedBlock) else block.samples

    def like(self, block: Block) -> "BlockSums":
        return type(self)(block, self._backend, self._basis, None)

    @unlocked_property
    def cohort(self) -> tuple[Tensor, Tensor]:
        """The mean and centred sum of squares on all samples, each (1, variants)."""
        genotypes, total = self.genotypes, self._called[:1]
        called, squares = torch.full_like(total, self._samples), genotypes.total_squares
        if genotypes.missing is not None:
            called -= genotypes.spread(self._missing[:1], total.shape[1])
        if squares is None:
            squares = genotypes.squared.times(self._basis)[:1]
        return linear.moments(total, squares, called)

    @unlocked_property
    def typical_squares(self) -> Tensor:
        """Of dosages, by variant: the sum of their deviations' fourth powers over that of their
        squares. It is near 1 for a rare variant whose carriers are sure, and less otherwise."""
        unit = self.genotypes.unit
        mean, centred_ss = (x[0, : len(self._codes)] for x in self.cohort)
        height, fourth = max(1, 2**17 // self._samples) if mean.is_cpu else len(mean), []
        for codes, centre in zip(self._codes.split(height), mean.split(height), strict=True):
            deviations = (codes := signed(codes, unit)).float().sub_(centre.float()[:, None])
            if self.genotypes.missing is not None:
                deviations.masked_fill_(codes < 0, 0)
            step = deviations.abs_().amax(1, keepdim=True) / 64
            # Whole numbers up to 64, so that their fourth powers add up exactly.
            whole = deviations.div_(step).round_().square_().square_()
            place = step[:, 0].double().square_().square_()
            fourth.append(whole.sum(1, dtype=torch.float64) * place)
        return linear.divided(torch.cat(fourth) / centred_ss, unit**2)

    def cross(self, weights: Weights, totals: Tensor, mean: Tensor) -> Tensor:
        """w'(g - mean) for rows w that sum to `totals`, as (rows, variants)."""
        return linear.centred(*self._products(weights), totals, mean)

    def variants(self, operands: PanelOperands, filters: Filters) -> Variants:
        genotypes, count = self.genotypes, self._called.shape[1]
        sums = operands.pattern_sums(genotypes.called, self._called)
        called, gaps = operands.samples.expand(-1, count), None
        if genotypes.missing is not None:
            gaps = operands.pattern_sums(genotypes.missing, self._missing)
            gaps = genotypes.spread(gaps, count)
            called = called - gaps[:, 0]
        total, squares = sums[:, 0], genotypes.total_squares
        if squares is None or not operands.is_complete:
            squares = genotypes.squares(operands.masks, total)
        mean, centred_ss = linear.moments(total, squares, called)
        copies = linear.divided(total, genotypes.unit)
        dosage_ss = linear.divided(centred_ss, genotypes.unit**2)
        reported = {"eaf": copies / (2 * called)}
        if self._has_info:
            haploid = self._haploid.times(operands.masks) if self._haploid else 0
            reported["info"] = linear.info(dosage_ss, reported["eaf"], called + haploid)
        info = reported.get("info")
        outcome = _outcome(filters, copies, called, centred_ss, info, operands.samples)
        length = linear.root(torch.where(outcome == Outcome.TESTED, centred_ss, torch.nan))

        unexplained, leaked = self._project(operands, sums, gaps, mean, length)
        least = operands.min_unexplained
        if self._rounded:
            least = least + MIN_ROUNDED_VARIANCE * called / dosage_ss
        reported["genotype_ss"] = dosage_ss * unexplained
        return Variants(mean, length, leaked, unexplained, least, outcome, reported)

    def t_statistics(self, operands: PanelOperands, variants: Variants) -> tuple[Tensor, Tensor]:
        """As (traits, variants): t in float32, and whether rounding may have harmed it."""
        by_trait = operands.by_trait
        cross = self.cross(operands.traits, operands.total, by_trait(variants.mean))
        cross /= by_trait(variants.length)
        cross -= variants.leaked()
        t, residual_ss = linear.t_statistics(
            cross, by_trait(variants.unexplained), operands.trait_ss, operands.df
        )
        needed = variants.min_unexplained / variants.unexplained.clamp(min=0)
        needed = (by_trait(needed) * operands.trait_ss).clamp_(min=operands.min_residual_ss)
        return t.float(), by_trait(variants.outcome == Outcome.TESTED) & ~(residual_ss >= needed)

    def _products(self, weights: Weights) -> tuple[Tensor, Tensor | None]:
        """With the called plane, and with the missing one."""
        called, missing = self.genotypes.called.times(weights), self.genotypes.missing
        if missing is None:
            return called, None
        return called, self.genotypes.spread(missing.times(weights), called.shape[1])

    def _project(
        self,
        operands: PanelOperands,
        sums: Tensor,
        gaps: Tensor | None,
        mean: Tensor,
        length: Tensor,
    ) -> tuple[Tensor, Callable[[], Tensor]]:
        """`unexplained` and `leaked`, from pattern sums, which it may overwrite."""
        basis, unexplained = sums[:, 1:], torch.empty_like(length)
        # On a CPU, a few patterns at a time stay in the cache.
        height = max(1, 2**16 // sums[0].numel()) if sums.is_cpu else len(sums)
        for run in (slice(top, top + height) for top in range(0, len(sums), height)):
            missing = None if gaps is None else gaps[run, 1:]
            along = linear.centred(basis[run], missing, operands.basis_sums[run], mean[run, None])
            along.mul_(operands.basis_step[run]).div_(length[run, None])
            basis[run], unexplained[run] = linear.covariate_coordinates(
                along, operands.whitening[run]
            )
        return unexplained, lambda: linear.covariate_share(operands.leak, operands.by_trait(basis))

    @unlocked_property
    def _missing(self) -> Tensor:
        missing: Planes = self.genotypes.missing  # type: ignore[assignment]
        return missing.times(self._basis)


def _outcome(
    filters: Filters,
    copies: Tensor,
    called: Tensor,
    centred_ss: Tensor,
    info: Tensor | None,
    samples: Tensor,
) -> Tensor:
    minor = torch.minimum(copies, 2 * called - copies)
    failures = {
        Outcome.MAX_MISSING: (samples - called) / samples > filters.max_missing,
        Outcome.MONOMORPHIC: centred_ss == 0,
        Outcome.MIN_MAC: minor < filters.min_mac,
        Outcome.MIN_MAF: minor / (2 * called) < filters.min_maf,
    }
    if info is not None and filters.min_info is not None:
        failures[Outcome.MIN_INFO] = info < filters.min_info
    outcome = torch.full_like(copies, Outcome.TESTED, dtype=torch.int8)
    for reason in sorted(failures, reverse=True):
        outcome.masked_fill_(failures[reason], reason)
    return outcome
