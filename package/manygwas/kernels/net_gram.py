"""Elastic-net paths from sums over the samples, so that no step's cost depends on their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.net import ALPHAS, STEPS, TOLERANCE, Solve, compiled_solve, grid_of


@dataclass(frozen=True)
class Moments:
    """Sums over some samples, of variants that have been shifted to near their means."""

    count: int
    y: float
    yy: float
    x: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    gram: np.ndarray  # (variants, variants), in float32, which is exact for whole numbers

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(**{key: own + vars(other)[key] for key, own in vars(self).items()})

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(**{key: own - vars(other)[key] for key, own in vars(self).items()})

    def standardised(self, floor: np.ndarray | float = 0) -> tuple[np.ndarray, float, np.ndarray]:
        """One over each centred variant's length, y's length, and their correlations. A variant
        whose sum of squares is not above `floor` is constant, and gets 0."""
        squares, y_squares = self.xx - self.x**2 / self.count, self.yy - self.y**2 / self.count
        scale = (squares > floor + 1e-12) / np.sqrt(squares.clip(1e-12))
        length = y_squares**0.5 if y_squares > 1e-12 * self.yy + 1e-18 else 0
        products = self.xy - self.x * (self.y / self.count)
        return scale, length, products * scale / length if length else 0 * scale

    def mean_squares(
        self, variants: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> np.ndarray:
        """Of these samples' errors, under each of some models. `weights` is (models, variants)."""
        gram = self.gram.take(variants, 0).take(variants, 1)
        linear = np.outer(intercepts, self.x[variants]) - self.xy[variants]
        squares = ((weights @ gram + 2 * linear) * weights).sum(axis=1)
        return (squares + self.yy - 2 * intercepts * self.y) / self.count + intercepts**2


class GramPaths:
    """A path for each alpha on one subset of the samples, which a solver takes as far as asked."""

    def __init__(self, moments: Moments, floor: np.ndarray | float = 0) -> None:
        scale, length, with_y = moments.standardised(floor)
        self.moments, self.units = moments, scale * length
        # Variants i and j correlate by (gram[i, j] - offset[i] offset[j]) scale[i] scale[j].
        self.about = np.array([moments.x / moments.count**0.5, scale, with_y], np.float32)
        self.lambdas = grid_of(with_y, moments.count)
        self.penalties = self.lambdas * (length / moments.count**0.5)  # in the units of y
        self.betas = np.zeros((len(ALPHAS), STEPS, len(scale)), np.float32)
        self.explained = np.zeros((len(ALPHAS), STEPS))
        self.steps, self.ends = np.ones(len(ALPHAS), int), np.full(len(ALPHAS), STEPS)

    def short_of(self, wanted: np.ndarray) -> np.ndarray:
        return self.steps < np.minimum(wanted, self.ends)

    def accept(self, alpha: int, steps: int) -> None:
        """Takes in a solver's new steps, as far as glmnet's rules let the path go."""
        explained = self.explained[alpha, :steps].tolist()
        for step in range(max(4, self.steps[alpha]), steps):
            if (now := explained[step]) > 0.999 or now - explained[step - 1] < 1e-5 * now:
                steps = self.ends[alpha] = step + 1
                break
        self.steps[alpha] = steps

    def models(self, betas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of rows of `betas`: the variants that any has, their weights, and the intercepts."""
        variants, sums = np.flatnonzero(betas.any(axis=0)), self.moments
        weights = betas[:, variants] * self.units[variants]
        return variants, weights, (sums.y - weights @ sums.x[variants]) / sums.count


# Takes each subset's paths on to the steps that are wanted, as (subsets, alphas).
Extend = Callable[[Sequence[GramPaths], np.ndarray], None]


@dataclass(frozen=True)
class Solver:
    solve: Solve  # from the samples
    extend: Extend  # from their sums


def compiled_solver(library: Library, tolerance: float = TOLERANCE) -> Solver:
    def extend(subsets: Sequence[GramPaths], wanted: np.ndarray) -> None:
        for one, lasts in zip(subsets, wanted, strict=True):
            design = one.moments.gram, one.about, len(one.units)
            for n in np.flatnonzero(one.short_of(lasts)).tolist():
                last = int(min(lasts[n], STEPS))
                grid = ALPHAS[n], one.lambdas[n], int(one.steps[n]), last, tolerance
                steps = library.call("gram_path", *design, *grid, one.betas[n], one.explained[n])
                if steps < last:  # as in glmnet, a path ends before a step that does not converge
                    one.ends[n] = steps
                one.accept(n, steps)

    return Solver(compiled_solve(library, tolerance), extend)
