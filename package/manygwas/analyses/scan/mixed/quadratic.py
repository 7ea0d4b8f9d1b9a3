"""Exact score variances g'P g in a small cohort, as sums of squares of integer products."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.backend import Backend
from manygwas.compute.engine import Tested
from manygwas.compute.sums import BlockSums
from manygwas.genotypes.source import fixed_point
from manygwas.kernels import linear
from manygwas.kernels.product import Weights

STEPS, RUN_ROWS = 32_000, 4096  # two limbs
# A variant that keeps less of its variance than this is freed of the covariates in float64 first.
MIN_KEPT = 0.01


@dataclass(frozen=True)
class Rows:
    """A matrix (rows, samples) in fixed point."""

    weights: Weights
    totals: Tensor
    step: Tensor

    @staticmethod
    def of(matrix: Tensor, backend: Backend) -> "Rows":
        step = matrix.abs().amax(1, keepdim=True).double().clamp_(min=1e-30) / STEPS
        integers = (matrix / step.to(matrix.dtype)).round_().int()
        return Rows(backend.product.weights(integers, 2), integers.sum(1, True).double(), step)

    def times(self, sums: BlockSums, mean: Tensor) -> Tensor:
        return sums.cross(self.weights, self.totals, mean).mul_(self.step)


@dataclass(frozen=True)
class Eigenbasis:
    """P = U' diag(weights) U for a complete trait, and less some rows of its own for another."""

    vectors: Tensor
    weights: Tensor  # (traits, eigenvectors); 0 for a trait that has only rows of its own

    def without(self, trait: int, absent: Tensor) -> Tensor:
        """Leaving samples out is the same as giving each a covariate of its own."""
        rows = (self.vectors[:, absent].T * self.weights[trait]) @ self.vectors
        return torch.linalg.solve_triangular(
            torch.linalg.cholesky(rows[:, absent]), rows, upper=False
        )


def own_factor(
    matrix: Tensor, roots: Tensor, basis: Tensor, noise: float, genetic: float
) -> Tensor:
    """R with R'R = P, from K, the root weights and the covariates' (frame, samples) basis."""
    present = roots.nonzero()[:, 0]
    scale = roots[present]
    variance = matrix[present][:, present].double().mul_(scale).mul_(genetic * scale[:, None])
    variance.diagonal().add_(noise)
    rows = torch.linalg.solve_triangular(torch.linalg.cholesky(variance), scale.diag(), upper=False)
    frame = torch.linalg.qr(rows @ basis[basis.any(1)][:, present].T)[0]
    rows -= frame @ (frame.T @ rows)
    return rows.new_zeros(len(rows), len(roots)).index_copy_(1, present, rows)


def freed(tested: Tested, whole: Tensor) -> Iterator[tuple[int, int, BlockSums, float]]:
    """Where the covariates leave little of a variant's `whole` sum of squares: the pattern, the
    variant's column, a block of just what they leave, and what that has been divided by."""
    doubtful = tested.genotype_ss < MIN_KEPT * whole[:, : len(tested.block)]
    for pattern, column in doubtful.nonzero().tolist():
        dosages = tested.block.dosages(np.array([column]))
        residuals = tested.operands.projection(pattern).variant_residuals(dosages)[0]
        size = np.abs(residuals).max()
        yield pattern, column, tested.sums.like(fixed_point(1 + residuals / size)), size


class Quadratic:
    def __init__(
        self,
        backend: Backend,
        traits: int,
        shared: Eigenbasis | None,
        own: Iterable[tuple[int, float, Tensor]],
    ) -> None:
        """`own` gives traits, each with rows whose squares it adds or subtracts, and that sign."""
        self._traits, self._shared = traits, None
        if shared is not None:
            self._shared = Rows.of(shared.vectors, backend), shared.weights
        self._own: list[tuple[Rows, Tensor, Tensor, Tensor]] = []
        for run in _runs(own):
            sizes = [float(rows.abs().max()) for _, _, rows in run]
            owners = np.repeat(np.arange(len(run)), [len(rows) for _, _, rows in run])
            signed = np.diag(
                [sign * size**2 for (_, sign, _), size in zip(run, sizes, strict=True)]
            )
            matrix = torch.cat([rows / size for (*_, rows), size in zip(run, sizes, strict=True)])
            members = np.array([trait for trait, _, _ in run])
            whose, by_row, signs = map(
                backend.tensor, (members, members[owners], signed[:, owners])
            )
            self._own.append((Rows.of(matrix, backend), whose, by_row, signs))

    def variances(self, tested: Tested) -> Tensor:
        """(traits, variants), in copies of the allele."""
        operands, variants, sums = tested.operands, tested.variants, tested.sums
        found = self._forms(sums, operands.by_trait(variants.mean))[:, : len(tested.block)]
        whole = variants.length.square() / sums.genotypes.unit**2
        if self._shared:  # there the absent samples count too, and then cancel
            whole = torch.maximum(whole, sums.cohort[1] / sums.genotypes.unit**2)
        for pattern, column, alone, size in freed(tested, whole):
            members = operands.pattern == pattern
            found[members, column] = self._forms(alone, alone.cohort[0])[members, 0] * size**2
        return found

    def _forms(self, sums: BlockSums, mean: Tensor) -> Tensor:
        """`mean` is what a missing call takes, for all traits or for each."""
        mean = mean.nan_to_num().expand(self._traits, -1)
        total = torch.zeros_like(mean)
        if self._shared:
            (rows, weights), centre = self._shared, sums.cohort[0]
            along = rows.times(sums, centre)
            total += linear.weighted_sums(weights, along * along)
            if (missing := sums.genotypes.missing) is not None:
                gaps = sums.genotypes.spread(missing.times(rows.weights), mean.shape[1]) * rows.step
                shift = mean - centre
                total += 2 * shift * linear.weighted_sums(weights, along * gaps)
                total += shift * shift * linear.weighted_sums(weights, gaps * gaps)
        for rows, members, owners, signed in self._own:
            along = rows.times(sums, mean[owners])
            total[members] += linear.weighted_sums(signed, along.square_())
        return total / sums.genotypes.unit**2


def _runs(own: Iterable[tuple[int, float, Tensor]]) -> Iterator[list[tuple[int, float, Tensor]]]:
    run: list[tuple[int, float, Tensor]] = []
    for entry in own:
        if run and len(entry[2]) + sum(len(rows) for _, _, rows in run) > RUN_ROWS:
            yield run
            run = []
        run.append(entry)
    if run:
        yield run
