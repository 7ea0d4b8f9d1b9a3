"""Covariances between the variants of a sliding window, a tile at a time, on exact products."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from manygwas.kernels.planes import Genotypes
from manygwas.kernels.product import Weights


@dataclass(frozen=True)
class Left:
    """A block of variants as weights."""

    called: Weights
    missing: Weights | None  # of the `incomplete` variants
    incomplete: Tensor
    total: Tensor  # over the samples, in the block's units, with a missing call at the mean
    unit: int

    @staticmethod
    def of(codes: Tensor, unit: int, total: Tensor, product: Any) -> "Left":
        incomplete = (codes.amin(1) < 0).nonzero()[:, 0]
        marks = (codes[incomplete] < 0).to(torch.int8)
        missing = product.weights(marks, 1) if len(incomplete) else None
        called = codes.clamp(min=0) if unit == 1 else codes.clamp(min=0).int()
        limbs = (2 * unit).bit_length() // 8 + 1
        return Left(product.weights(called, limbs), missing, incomplete, total * unit, unit)


def covariances(left: Left, right: Genotypes, total: Tensor, samples: int) -> Tensor:
    """Centred sums of products, times the samples: (left, right), and exact for complete calls.

    `total` is that of the right block, in copies of the allele.
    """
    total = total * right.unit

    def times(weights: Weights) -> Tensor:
        sums = right.called.times(weights)[:, : len(total)]
        if right.missing is not None:
            gaps = right.missing.times(weights)[:, : len(right.incomplete)]
            sums.index_add_(1, right.incomplete, gaps * (total[right.incomplete] / samples))
        return sums

    sums = times(left.called)
    if left.missing is not None:
        means = left.total[left.incomplete, None] / samples
        sums.index_add_(0, left.incomplete, times(left.missing).mul_(means))
    sums.addr_(left.total, total, beta=samples, alpha=-1)
    return sums if left.unit * right.unit == 1 else sums.div_(left.unit * right.unit)


def keep_window(tile: Tensor, rows: Tensor, columns: Tensor, reach: Tensor) -> Tensor:
    """Zero all but the pairs whose column comes after the row and before its `reach`."""
    return tile.masked_fill_((columns <= rows[:, None]) | (columns >= reach[:, None]), 0)


def unbiased_product(first: Tensor, second: Tensor, degrees: float) -> Tensor:
    """The product of two panels' correlations, with Popcorn's adjustment."""
    product = first * second
    return product - product.sign() * (1 - product.abs()) / degrees
