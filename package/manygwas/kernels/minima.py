"""The minima of many smooth functions, from their values on one even grid.

All is elementwise, so no function's result depends on the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

POINTS = 7  # through which a polynomial goes
HALVINGS = 24


@dataclass(frozen=True)
class Places:
    """One between the grid's points for each function. Values have the grid on their first axis."""

    start: Tensor  # the first of the points around it
    offset: Tensor  # from there, in steps

    def of(self, values: Tensor) -> Tensor:
        return _value_and_slope(_differences(values, self.start), self.offset)[0]


def lowest(values: Tensor) -> Places:
    """An end of the grid can look lower than a valley between two points, so both are tried."""
    inner = values[1:-1]
    valleys = inner.where((inner <= values[:-2]) & (inner <= values[2:]), torch.inf)
    first, second = (_near(values, at) for at in (values.min(0)[1], valleys.min(0)[1] + 1))
    is_lower = second.of(values) < first.of(values)
    return Places(
        second.start.where(is_lower, first.start), second.offset.where(is_lower, first.offset)
    )


def _near(values: Tensor, point: Tensor) -> Places:
    start = (point - POINTS // 2).clamp_(0, len(values) - POINTS)
    low, high = ((point - start + step).clamp_(0, POINTS - 1).double() for step in (-1, 1))
    differences = _differences(values, start)
    for _ in range(HALVINGS):
        middle = (low + high) * 0.5
        rises = _value_and_slope(differences, middle)[1] > 0
        low, high = low.where(rises, middle), middle.where(rises, high)
    return Places(start, (low + high) * 0.5)


def _differences(values: Tensor, start: Tensor) -> list[Tensor]:
    """The coefficients of Newton's form of the polynomial."""
    steps = torch.arange(POINTS, device=start.device).view(-1, *[1] * start.dim())
    table = values.expand(-1, *start.shape).gather(0, start + steps)
    found = [table[0]]
    for order in range(1, POINTS):
        found.append((table := table.diff(dim=0) * (1 / order))[0])
    return found


def _value_and_slope(differences: list[Tensor], offset: Tensor) -> tuple[Tensor, Tensor]:
    value, slope = differences[-1], torch.zeros_like(offset)
    for point in reversed(range(POINTS - 1)):
        distance = offset - point
        value, slope = value * distance + differences[point], slope * distance + value
    return value, slope
