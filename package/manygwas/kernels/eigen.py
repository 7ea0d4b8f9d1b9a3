"""The leading eigenpairs of a symmetric matrix that is known only by its products.

From a random block, each product widens a Krylov space by the residuals of the best vectors so
far. Those that have settled cost no further product.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from manygwas.system.progress import Progress

SPARE = 6  # vectors beyond those that are wanted, which speed the last of them
# A residual over its eigenvalue's gap bounds the sine of the angle to the true vector.
SETTLED_SINE, ENOUGH_SINE = 0.002, 0.02
DISTINCT = 0.01  # the least gap, over its eigenvalue, of a vector that must be that close
NOISE = 1e-4  # a rounded product's relative error
FEWEST_STEPS, MOST_STEPS = 10, 100
FIRST_STEPS = 3  # after which a large eigenvalue has shown half of itself
HELD_BLOCKS, KEPT_BLOCKS = 8, 3
CHEAP_VALUES = 2e10  # of the matrix's factor, over all steps: about ten seconds


def leading_eigenpairs(
    times: Callable[[Tensor], Tensor],
    start: Tensor,
    count: int,
    size: float = math.inf,
    least: float = -math.inf,
) -> tuple[Tensor, Tensor]:
    """Values from the largest, and vectors as rows: as many as `start` has, or all there are.

    The first `count` are the ones to be accurate, but for values below `least`. `size` is the
    number of values that a product goes through. If that is large, vectors whose eigenvalues
    nearly tie are left as mixtures.
    """
    width, patience = len(start), max(FEWEST_STEPS, CHEAP_VALUES / size)
    basis = images = start[:0]
    block, progress = _beyond(start, basis), Progress("usual steps to leading axes", FEWEST_STEPS)
    for step in range(1, MOST_STEPS + 1):
        basis, images = torch.cat([basis, block]), torch.cat([images, times(block)])
        progress.advance(1)
        small = basis @ images.T
        values, turn = torch.linalg.eigh((small + small.T) / 2)
        values, turn = values.flip(0), turn.flip(1).T
        gaps = (values[:width, None] - values).abs().fill_diagonal_(values[0]).amin(1)
        values, vectors = values[:width], turn[:width] @ basis
        residuals = turn[:width] @ images - values[:, None] * vectors
        errors = residuals.norm(dim=1)
        is_open = errors > SETTLED_SINE * gaps + NOISE * (values + 1e-3 * values[0])
        is_open &= (values > least / 2) | (step < FIRST_STEPS)
        is_far = is_open & (gaps > DISTINCT * values) & (errors > ENOUGH_SINE * gaps)
        if not (is_open if step < patience else is_far)[:count].any():
            break
        if len(basis) >= HELD_BLOCKS * width:
            basis, images = (turn[: KEPT_BLOCKS * width] @ rows for rows in (basis, images))
        if not len(block := _beyond(residuals[is_open], basis)):
            break
    return values, vectors


def _beyond(rows: Tensor, basis: Tensor) -> Tensor:
    """An orthonormal basis of what the rows add, less whatever they add by rounding alone."""
    rows = rows / rows.norm(dim=1, keepdim=True)
    for _ in range(2):
        rows = rows - rows @ basis.T @ basis
        squares, turn = torch.linalg.eigh(rows @ rows.T)
        kept = squares > 1e-10
        rows = (turn[:, kept] / squares[kept].sqrt()).T @ rows
    return rows
