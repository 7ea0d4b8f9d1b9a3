"""A mixed model's solve, as the ridge regression on K's variants that it equals.

LD is what slows conjugate gradients down. Among the variants it lies in blocks along the diagonal,
whose inverse costs little beside a product. So this takes about half the steps of solver.py's.

In that file's terms, with B = Π D Z and gain = genetic / (noise M), the effects u solve
(I + gain B'B) u = gain B'v. Then x = (Π v - B u) / noise.

Every product is a rough one, and none leaves an error. A direction is rounded before it is used,
and what rounding takes from a residual is sent with the next.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import pad

from manygwas.kernels.relationship import Streamed
from manygwas.kernels.solver import MAX_STEPS, Systems

LD_VARIANTS, LD_SAMPLES = 256, 4096
LD_VALUES = 50_000  # traits x samples, from which those blocks save more than they cost
START_TOLERANCE = 1e-2
SHRINK = 0.25, 0.95  # the bounds on what a step is taken to leave of the error's square


class WholeFit:
    """A rough x for each row v with the whole K, from which those without a chromosome start."""

    def __init__(self, systems: Systems, vectors: Tensor, tolerance: float) -> None:
        assert isinstance(systems.space.relationship, Streamed)
        self._matrix, self._tolerance = systems.space.relationship, tolerance
        self._blocks = LdBlocks.of(self._matrix) if vectors.numel() >= LD_VALUES else None
        self._units = vectors.std(1, keepdim=True)  # which single precision might not hold
        self._fit = Ridge.start(self._matrix, systems, vectors / self._units)
        for run in systems.runs(len(vectors)):
            self._fit[run].solve(self._matrix, systems[run], self._blocks, START_TOLERANCE)

    def leaving_out(self, systems: Systems) -> tuple[Tensor, Tensor]:
        """As `Systems.solve`, for models that go through the rows v once or more."""
        rows = torch.arange(len(systems.noise), device=self._units.device) % len(self._units)
        residuals, converged = [], []
        for run in systems.runs(len(rows)):
            fit, own = self._fit[rows[run]], systems[run]
            fit.leave_out(self._matrix, own)
            converged.append(fit.solve(self._matrix, own, self._blocks, self._tolerance))
            residuals.append(fit.residuals)
        scales = self._units[rows] / systems.noise[:, None]
        return torch.cat(residuals).mul_(scales), torch.cat(converged)


@dataclass(frozen=True)
class LdBlocks:
    """The eigenvalues and eigenvectors of Z'Z / samples, in blocks of neighbouring variants."""

    values: Tensor  # (blocks, 1, size)
    vectors: Tensor  # (blocks, size, size)

    @staticmethod
    def of(matrix: Streamed) -> "LdBlocks":
        """From some of the samples, since an error here costs only steps."""
        variants, stride = matrix.calls.shape
        columns = slice(0, stride, -(-4 * stride // LD_SAMPLES))

        def block(top: int) -> tuple[Tensor, Tensor]:
            own = matrix[top : top + LD_VARIANTS]
            calls = own.calls[:, columns]
            some = replace(own, calls=calls, samples=min(own.samples, 4 * calls.shape[1]))
            z = pad(some.standardised(slice(None)), (0, 0, 0, LD_VARIANTS - len(calls)))
            return torch.linalg.eigh(z @ z.T / some.samples)

        values, vectors = zip(*matrix.workers(block, range(0, variants, LD_VARIANTS)), strict=True)
        return LdBlocks(torch.stack(values).clamp_(min=0)[:, None], torch.stack(vectors))

    def inverse(self, rows: Tensor, gain: Tensor) -> Tensor:
        """Each row times the inverse of I + gain x the blocks."""
        variants = rows.shape[1]
        blocks = pad(rows, (0, -variants % LD_VARIANTS)).unflatten(1, (-1, LD_VARIANTS))
        along = (blocks.transpose(0, 1) @ self.vectors).div_((gain[:, None] * self.values).add_(1))
        return (along @ self.vectors.mT).transpose(0, 1).flatten(1)[:, :variants]


@dataclass(frozen=True)
class Ridge:
    """Where a solve stands, with a row for each model."""

    effects: Tensor  # (models, variants): u
    residuals: Tensor  # (models, samples): Π v - B u
    unsent: Tensor  # the part of D x those that `loadings` does not have yet
    loadings: Tensor  # (models, variants): Z' times the rest

    @staticmethod
    def start(matrix: Streamed, systems: Systems, vectors: Tensor) -> "Ridge":
        residuals = systems.project(vectors)
        zeros = matrix.frequency.new_zeros(len(vectors), len(matrix.calls))
        return Ridge(zeros, residuals, (residuals * systems.roots).float(), zeros.clone())

    def __getitem__(self, models: Tensor | slice) -> "Ridge":
        """A slice shares these rows."""
        return Ridge(*(rows[models] for rows in vars(self).values()))

    def leave_out(self, matrix: Streamed, systems: Systems) -> None:
        """Gives back what each model's left-out chromosome explains."""
        change = torch.empty_like(self.residuals)
        for number in systems.left_out.unique().tolist():
            rows, places = systems.left_out == number, (matrix.chromosome == number).nonzero()
            run = slice(int(places[0]), int(places[-1]) + 1)
            own = self.effects[rows, run] * (matrix.chromosome[run] == number)
            self.effects[rows, run] -= own
            change[rows] = matrix[run].over_variants(own)[0].double()
        self._move(systems, systems.project(change.mul_(systems.roots)))

    def solve(
        self, matrix: Streamed, systems: Systems, blocks: LdBlocks | None, tolerance: float
    ) -> Tensor:
        """In place. Gives whether each model's error in x fell to that share of it."""
        gain = (systems.genetic / systems.noise / matrix.kept(systems.left_out)).float()
        weight = gain * systems.roots.square().sum(1).float()
        going, now = torch.arange(len(gain), device=gain.device), self
        direction = earlier = torch.zeros_like(self.effects)
        size, reach = torch.ones_like(gain), torch.zeros_like(gain)
        for step in range(MAX_STEPS):
            rough = torch.ones_like(going, dtype=torch.bool)
            lacking = matrix.chromosome == systems.left_out[:, None]
            gradient = now._gradient(matrix, gain[going], rough).masked_fill_(lacking, 0)
            wanted = blocks.inverse(gradient, weight[going]) if blocks else gradient.clone()
            wanted.masked_fill_(lacking, 0)
            size, before = vecdot(gradient, wanted), size
            # Polak and Ribière's form, which bears with the rounding of directions.
            wanted.addcmul_(direction, ((size - vecdot(earlier, wanted)) / before)[:, None])
            image, direction = matrix.over_variants(wanted, rough)
            image = systems.project(image * systems.roots)
            moved = vecdot(image, image).float()
            curvature = vecdot(direction, direction) + gain[going] * moved
            length = (vecdot(gradient, direction) / curvature).nan_to_num_()[:, None]
            now.effects.addcmul_(direction, length)
            now._move(systems, image.mul_(-length))
            # The error's square is that of all further steps (Hestenes and Stiefel 1952).
            # A step along ancestry is short, so they are taken to reach as far as any has.
            reach = reach.maximum(moved * length[:, 0] ** 2 / size)
            shrink = (size / before).clamp(*SHRINK) if step else SHRINK[1]
            left = size * reach * shrink / (1 - shrink)
            unfinished = left > tolerance**2 * vecdot(now.residuals, now.residuals)
            earlier = gradient
            if not unfinished.all():
                for rows, found in zip(vars(self).values(), vars(now).values(), strict=True):
                    rows[going[~unfinished]] = found[~unfinished]
                now, systems = now[unfinished], systems[unfinished]
                going, size, reach, direction, earlier = (
                    x[unfinished] for x in (going, size, reach, direction, earlier)
                )
            if not len(going):
                break
        return torch.ones_like(gain, dtype=torch.bool).index_fill_(0, going, False)

    def _gradient(self, matrix: Streamed, gain: Tensor, rough: Tensor) -> Tensor:
        loadings, sent = matrix.over_samples(self.unsent, rough)
        self.unsent.sub_(sent)
        return self.loadings.add_(loadings).mul(gain[:, None]).sub_(self.effects)

    def _move(self, systems: Systems, change: Tensor) -> None:
        self.residuals.add_(change)
        self.unsent.add_(change.mul_(systems.roots))
