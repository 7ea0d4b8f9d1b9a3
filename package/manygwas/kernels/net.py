"""Elastic-net paths on glmnet's scale and grid: the problems, and the compiled solver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from manygwas.kernels.compiled.library import Library

ALPHAS = (0.1, 0.5, 1.0)
STEPS = 100
TOLERANCE = 1e-7  # glmnet's, on the largest squared change of a standardised coefficient


@dataclass(frozen=True)
class Problem:
    """A path for each alpha, on each subset of the samples."""

    x: np.ndarray  # (variants, samples)
    y: np.ndarray
    subsets: np.ndarray  # (subsets, samples) of bool
    steps: Sequence[int] = (STEPS,) * len(ALPHAS)  # by alpha, the most that are wanted
    wants_weights: bool = False


def grid_of(correlations: np.ndarray, samples: int) -> np.ndarray:
    """(alphas, steps), for the standardised y."""
    largest = max(float(np.abs(correlations).max()), 1e-12)
    least = 0.01 if samples < len(correlations) else 1e-4
    return np.outer(largest / np.array(ALPHAS), least ** np.linspace(0, 1, STEPS))


@dataclass(frozen=True)
class Standardised:
    """On a subset, (x - centre) * scale has length 1 or 0, and so has y."""

    rows: np.ndarray  # that, on the subset
    centre: np.ndarray
    scale: np.ndarray
    y: np.ndarray
    y_centre: float
    y_length: float

    @staticmethod
    def of(x: np.ndarray, y: np.ndarray, subset: np.ndarray) -> "Standardised":
        rows, y = x.compress(subset, axis=1), y[subset]
        rows -= (centre := rows.mean(axis=1))[:, None]
        squares = np.einsum("ij,ij->i", rows, rows)
        scale = np.where(squares > 1e-12, 1 / np.sqrt(squares.clip(1e-12)), 0)
        rows *= scale[:, None]
        length = float(np.linalg.norm(y - y.mean()))
        unit = (y - y.mean()) / length if length > 1e-9 else 0 * y
        return Standardised(rows, centre, scale, unit, y.mean(), length)

    def lambdas(self) -> np.ndarray:
        return grid_of(self.rows @ self.y, len(self.y))

    @property
    def y_deviation(self) -> float:
        return self.y_length / len(self.y) ** 0.5


@dataclass(frozen=True)
class Path:
    """In the units of x and y. It may end before the grid does."""

    lambdas: np.ndarray
    predictions: np.ndarray  # (steps, samples outside the subset)
    variants: np.ndarray  # with `wants_weights`, all whose weight is ever other than zero
    weights: np.ndarray  # (steps, those variants)


# Gives, for each problem, its paths by subset and then by alpha.
Solve = Callable[[Sequence[Problem]], list[list[list[Path]]]]


def compiled_solve(library: Library, tolerance: float = TOLERANCE) -> Solve:
    def paths(problem: Problem, subset: np.ndarray) -> list[Path]:
        one, found = Standardised.of(problem.x, problem.y, subset), []
        count, samples = one.rows.shape
        x = np.zeros((count + 1, -(-samples // 8) * 8), np.float32)
        x[:-1, :samples], x[-1, :samples] = one.rows, one.y
        others = problem.x.compress(~subset, axis=1) - one.centre[:, None]
        for alpha, lambdas, most in zip(ALPHAS, one.lambdas(), problem.steps, strict=True):
            active, betas = np.empty(count, np.int32), np.zeros((most, count), np.float32)
            grid = alpha, lambdas, most, tolerance
            steps = library.call(
                "net_path", x, count, x.shape[1], x[-1].copy(), *grid, active, betas
            )
            active = active[active >= 0]
            weights = betas[:steps, : len(active)] * (one.scale[active] * one.y_length)
            predictions = weights @ others[active] + one.y_centre
            kept = (
                (active, weights) if problem.wants_weights else (active[:0], np.empty((steps, 0)))
            )
            found.append(Path(lambdas[:steps] * one.y_deviation, predictions, *kept))
        return found

    return lambda problems: [[paths(one, subset) for subset in one.subsets] for one in problems]
