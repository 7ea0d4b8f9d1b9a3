"""Many elastic-net paths at once in plain torch, by accelerated proximal gradients.

A problem's subsets and alphas share one matrix of genotypes, so each step is two batched products.
With many samples it is one product, with each subset's correlations between variants.
Each path stops at its own convergence, so that the others in its batch do not change it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.net import ALPHAS, STEPS, Path, Problem, Standardised
from manygwas.kernels.net_gram import GramPaths, Solver

TOLERANCE = 1e-3  # on the gradient's distance from the optimum's, as a share of the threshold
LEAST_THRESHOLD = 0.1  # on Gram matrices, a smaller one asks for no more accuracy
MOST_ITERATIONS, CHECK_EVERY, POWERS = 20_000, 10, 20


def batched_solver(device: torch.device, tolerance: float = TOLERANCE) -> Solver:
    return Solver(
        lambda problems: _solve(problems, device, tolerance),
        lambda subsets, wanted: _extend(subsets, wanted, device, tolerance),
    )


def _solve(problems: Sequence[Problem], device: torch.device, tolerance: float) -> list:
    count, samples = np.max([one.x.shape for one in problems], axis=0)
    shape = len(problems), max(len(one.subsets) for one in problems), len(ALPHAS)
    x, (centre, scale) = np.zeros((shape[0], count, samples)), np.zeros((2, *shape, count))
    (y, mask), grid = np.zeros((2, *shape, samples)), np.ones((STEPS, *shape, 1))
    wanted, curvature, units = np.zeros((*shape, 1), int), np.ones((*shape, 1)), {}
    for n, problem in enumerate(problems):
        rows, columns = problem.x.shape
        x[n, :rows, :columns] = problem.x
        for k, subset in enumerate(problem.subsets):
            one, inside = Standardised.of(problem.x, problem.y, subset), np.flatnonzero(subset)
            centre[n, k, :, :rows], scale[n, k, :, :rows] = one.centre, one.scale
            y[n, k][:, inside], mask[n, k][:, inside] = one.y, 1
            grid[:, n, k, :, 0], wanted[n, k, :, 0] = one.lambdas().T, problem.steps
            curvature[n, k] = max(1, np.linalg.eigvalsh(one.rows.T @ one.rows)[-1])
            units[n, k] = one.y_length, one.y_centre, one.y_deviation

    def paths(array: np.ndarray) -> Tensor:
        """With a problem's subsets and alphas along one axis."""
        return torch.from_numpy(np.ascontiguousarray(array)).to(device).flatten(-3, -2)

    alphas = np.broadcast_to(np.array(ALPHAS)[:, None], wanted.shape).copy()
    design = Design(
        torch.from_numpy(x).to(device), *map(paths, (centre, scale, mask, y, curvature))
    )
    keep = any(problem.wants_weights for problem in problems)
    found = _follow(design, paths(grid), paths(alphas), paths(wanted), tolerance, keep)
    lengths, fitted, betas = (one.cpu().numpy() for one in found)

    def path(n: int, k: int, a: int) -> Path:
        row, (length, mean, deviation) = k * len(ALPHAS) + a, units[n, k]
        steps, outside = lengths[n, row, 0], np.flatnonzero(~problems[n].subsets[k])
        weights = betas[:steps, n, row] * length
        active = np.flatnonzero(weights.any(axis=0))
        predictions = fitted[:steps, n, row][:, outside] * length + mean
        return Path(grid[:steps, n, k, a, 0] * deviation, predictions, active, weights[:, active])

    return [
        [[path(n, k, a) for a in range(len(ALPHAS))] for k in range(len(problem.subsets))]
        for n, problem in enumerate(problems)
    ]


class Design:
    """x is (problems, variants, samples); the rest are (problems, paths, variants or samples)."""

    def __init__(
        self, x: Tensor, centre: Tensor, scale: Tensor, mask: Tensor, y: Tensor, curvature: Tensor
    ) -> None:
        self.x, self.centre, self.scale, self.mask, self.y = x, centre, scale, mask, y
        self.step = 1 / curvature

    def fitted(self, beta: Tensor) -> Tensor:
        weights = beta * self.scale
        return weights @ self.x - (weights * self.centre).sum(-1, keepdim=True)

    def residual(self, fitted: Tensor) -> Tensor:
        return (self.y - fitted).mul_(self.mask)

    def gradient(self, beta: Tensor) -> Tensor:
        # A residual sums to zero over its subset, so the centres drop out.
        return (self.residual(self.fitted(beta)) @ self.x.mT).mul_(self.scale)


@dataclass(frozen=True)
class Correlations:
    """Coefficients are (subsets, alphas, variants)."""

    between: Tensor  # (subsets, variants, variants)
    with_y: Tensor  # (subsets, 1, variants)

    @staticmethod
    def of(subsets: Sequence[GramPaths], device: torch.device) -> "Correlations":
        about = torch.from_numpy(np.stack([one.about for one in subsets])).to(device).double()
        offset, scale, with_y = about.split(1, dim=1)
        gram = torch.from_numpy(np.stack([one.moments.gram for one in subsets])).to(device).double()
        gram.baddbmm_(offset.mT, offset, alpha=-1)
        return Correlations(gram.mul_(scale).mul_(scale.mT), with_y)

    @cached_property
    def step(self) -> Tensor:
        """One over the largest eigenvalue, by the power method. A third too long would still do."""
        start = np.random.default_rng(0).normal(size=(3, self.between.shape[1]))
        vectors = torch.from_numpy(start).to(self.between.device)
        for _ in range(POWERS):
            vectors = torch.nn.functional.normalize(vectors, dim=-1) @ self.between
        return 1 / vectors.norm(dim=-1, keepdim=True).amax(1, keepdim=True).clamp(min=1)

    def gradient(self, beta: Tensor) -> Tensor:
        return torch.baddbmm(self.with_y, beta, self.between, alpha=-1)

    def minimise(
        self, beta: Tensor, lambdas: Tensor, alphas: Tensor, going: Tensor, tolerance: float
    ) -> Tensor:
        """On the variants that some path has or wants, which are few until the grid's deep end."""
        lasso, kept = lambdas * alphas, torch.zeros_like(beta[0, 0], dtype=torch.bool)
        tolerances = tolerance * (LEAST_THRESHOLD / lasso).clamp(min=1)
        while True:
            wanted = (going & ((beta != 0) | (self.gradient(beta).abs() > lasso))).any(0).any(0)
            if not (wanted & ~kept).any():
                return beta
            [some] = (kept := kept | wanted).nonzero().T
            part = Correlations(self.between[:, some[:, None], some], self.with_y[..., some])
            beta[..., some] = _minimise(part, beta[..., some], lambdas, alphas, going, tolerances)


def _minimise(
    design: Design | Correlations,
    start: Tensor,
    lambdas: Tensor,
    alphas: Tensor,
    going: Tensor,
    tolerance: Tensor | float,
) -> Tensor:
    beta, ahead, age, lasso = start, start, torch.zeros_like(lambdas), lambdas * alphas
    cut, shrink = design.step * lasso, 1 / (1 + design.step * (lambdas - lasso))
    for iteration in range(1, MOST_ITERATIONS):
        moved = torch.addcmul(ahead, design.gradient(ahead), design.step)
        moved = torch.where(going, (moved - moved.clamp(-cut, cut)).mul_(shrink), beta)
        progress, correction = moved - beta, moved - ahead
        # Momentum builds up, and starts again when it leads uphill.
        age = (age + 1) * ((progress * correction).sum(-1, keepdim=True) >= 0)
        beta, ahead = moved, torch.addcmul(moved, progress, age / (age + 3))
        if iteration % CHECK_EVERY == 0:
            going = going & (correction.abs_().amax(-1, keepdim=True) > tolerance * cut)
            if not going.any():
                break
    return beta


def _extend(
    subsets: Sequence[GramPaths], wanted: np.ndarray, device: torch.device, tolerance: float
) -> None:
    def tensor(values: object) -> Tensor:
        return torch.from_numpy(np.array(values, float)).to(device)

    design, each = Correlations.of(subsets, device), np.arange(len(ALPHAS))
    beta = tensor([one.betas[each, one.steps - 1] for one in subsets])
    while (going := np.array([*map(GramPaths.short_of, subsets, wanted)])).any():
        lambdas = [one.lambdas[each, one.steps.clip(max=STEPS - 1), None] for one in subsets]
        penalty = tensor(lambdas), tensor(ALPHAS)[:, None]
        beta = design.minimise(beta, *penalty, tensor(going[..., None]) > 0, tolerance)
        explained = (beta * (design.with_y + design.gradient(beta))).sum(-1).cpu().numpy()
        betas = beta.cpu().numpy()
        for k, alpha in zip(*going.nonzero(), strict=True):
            one, step = subsets[k], subsets[k].steps[alpha]
            one.betas[alpha, step], one.explained[alpha, step] = (
                betas[k, alpha],
                explained[k, alpha],
            )
            one.accept(alpha, step + 1)


def _follow(
    design: Design, grid: Tensor, alphas: Tensor, wanted: Tensor, tolerance: float, keep: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each path's steps, its fitted values by step, and with `keep` its weights."""
    beta, going = torch.zeros_like(design.scale), wanted > 1
    lengths, explained = torch.ones_like(wanted), torch.zeros_like(alphas)
    fitted, weights = [torch.zeros_like(design.y)], [beta[..., : None if keep else 0]]
    for step in range(1, STEPS):
        if not going.any():
            break
        beta = _minimise(design, beta, grid[step], alphas, going, tolerance)
        fitted.append(design.fitted(beta))
        weights.append(beta * design.scale if keep else weights[0])
        before, explained = explained, 1 - design.residual(fitted[-1]).square_().sum(-1, True)
        lengths += going
        going = going & (lengths < wanted)
        if step >= 4:
            going = going & (explained <= 0.999) & (explained - before >= 1e-5 * explained)
    return lengths, torch.stack(fitted), torch.stack(weights)
