"""`BlockSums` on the Triton kernels, with the same bits in a launch or two for each step."""

import math

import torch
from torch import Tensor

from manygwas.compute.filters import Filters, Outcome
from manygwas.compute.operands import PanelOperands
from manygwas.compute.sums import MIN_ROUNDED_VARIANCE, BlockSums, Variants
from manygwas.kernels.fused import statistics
from manygwas.kernels.fused.launch import launch, tile_of
from manygwas.kernels.fused.planes import Counted, Planes, Sets

TRAITS_AT_ONCE = 8
# Two programs for each multiprocessor of an H100, unless their scratch would pass 128 MB.
MAX_PROGRAMS, SCRATCH_ROWS = 264, 2**16


class FusedSums(BlockSums):
    """Where a kernel has no use for an array, as for the missing calls of a complete block, it is
    given another of the same type. So one build of it serves every block."""

    def variants(self, operands: PanelOperands, filters: Filters) -> Variants:
        genotypes, sets, sums = self.genotypes, operands.sets, self._called
        assert isinstance(genotypes, Counted) and isinstance(sets, Sets)
        called, missing = genotypes.called, genotypes.missing or genotypes.called
        assert isinstance(called, Planes) and isinstance(missing, Planes)
        (height, width), (traits, covariates) = called.shape, operands.leak.shape
        count, size, tile = len(operands.samples), sets.limbs.shape[2], tile_of(height)
        exact, leaked = sums.new_empty((5, count, height)), sums.new_empty((traits, height))
        floats = sums.new_empty((2, count, height), dtype=torch.float32)
        outcome = sums.new_empty((count, height), dtype=torch.int8)
        programs = min(count * height // tile, MAX_PROGRAMS, SCRATCH_ROWS // size)
        min_info = filters.min_info if self._has_info else None
        launch(
            statistics.patterns,
            (programs,),
            *(one.digits if operands.is_complete else one.by_sample for one in (called, missing)),
            *(sums, self._missing if genotypes.missing else sums, genotypes.counts),
            self._haploid.times(operands.masks) if self._haploid else sums,
            *(sets.listed, sets.limbs, sets.runs, operands.shares_basis, operands.samples),
            *(operands.basis_sums, operands.basis_step, operands.whitening),
            *(operands.min_unexplained, operands.members, operands.member_starts, operands.leak),
            *(exact, floats, outcome, leaked, sums.new_empty((programs, 2 * size + 1, tile))),
            *map(float, (filters.max_missing, filters.min_mac, filters.min_maf)),
            -math.inf if min_info is None else float(min_info),
            MIN_ROUNDED_VARIANCE * self._rounded,
            *(count, len(called.digits), int(genotypes.missing is not None), covariates),
            *(genotypes.unit, int(self._haploid is not None), size, height, width),
            TESTED=int(Outcome.TESTED),
            BITS=called.bits,
            TILE=tile,
        )
        (mean, length, unexplained, least, eaf), (info, genotype_ss) = exact, floats
        reported = {"eaf": eaf, "info": info} if self._has_info else {"eaf": eaf}
        reported["genotype_ss"] = genotype_ss
        return Variants(mean, length, lambda: leaked, unexplained, least, outcome, reported)

    def t_statistics(self, operands: PanelOperands, variants: Variants) -> tuple[Tensor, Tensor]:
        called, missing = self.genotypes.called.times(operands.traits), self.genotypes.missing
        t, doubtful = (torch.empty_like(called, dtype=kind) for kind in (torch.float32, torch.int8))
        (traits, height), tile = called.shape, tile_of(called.shape[1])
        launch(
            statistics.t_statistics,
            (height // tile, -(-traits // TRAITS_AT_ONCE)),
            *(called, missing.times(operands.traits) if missing else called, variants.leaked()),
            *(variants.mean, variants.length, variants.unexplained, variants.min_unexplained),
            *(variants.outcome, operands.pattern, operands.total, operands.trait_ss, operands.df),
            *(operands.min_residual_ss, t, doubtful, traits, int(missing is not None), height),
            TESTED=int(Outcome.TESTED),
            TILE=tile,
            TRAITS=TRAITS_AT_ONCE,
        )
        return t, doubtful.view(torch.bool)
