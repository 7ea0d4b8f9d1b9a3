"""`BlockSums` with its statistics in the compiled kernels, which give the same bits in one pass."""

from collections.abc import Callable

import torch
from torch import Tensor

from manygwas.compute.filters import Outcome
from manygwas.compute.operands import PanelOperands
from manygwas.compute.sums import BlockSums, Variants
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.grids import COORDINATE_GRID, CORRELATION_GRID


class CompiledSums(BlockSums):
    def t_statistics(self, operands: PanelOperands, variants: Variants) -> tuple[Tensor, Tensor]:
        called, gaps = self._products(operands.traits)
        t, doubtful = (torch.empty_like(called, dtype=kind) for kind in (torch.float32, torch.bool))
        self._call(
            "t_statistics",
            *(called, gaps, variants.leaked(), variants.mean, variants.length),
            *(variants.unexplained, variants.min_unexplained.expand_as(variants.mean)),
            *(variants.outcome == Outcome.TESTED, operands.pattern, operands.total),
            *(operands.trait_ss, operands.df, operands.min_residual_ss, *t.shape, t, doubtful),
        )
        return t, doubtful

    def _project(
        self,
        operands: PanelOperands,
        sums: Tensor,
        gaps: Tensor | None,
        mean: Tensor,
        length: Tensor,
    ) -> tuple[Tensor, Callable[[], Tensor]]:
        (patterns, count), (traits, covariates) = mean.shape, operands.leak.shape
        unexplained, leaked = mean.new_empty(patterns, count), mean.new_empty(traits, count)
        self._call(
            "project",
            *(sums, gaps, mean, length, operands.basis_sums, operands.basis_step),
            *(operands.whitening, operands.leak, operands.members, operands.member_starts),
            *(patterns, covariates, count, CORRELATION_GRID, COORDINATE_GRID, unexplained, leaked),
        )
        return unexplained, lambda: leaked

    def _call(self, function: str, *arguments: object) -> None:
        product = self._backend.product
        assert isinstance(product, CompiledProduct)
        arrays = (x.contiguous().numpy() if isinstance(x, Tensor) else x for x in arguments)
        product.library.call(function, *arrays)
