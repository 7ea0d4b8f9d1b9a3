"""The sums of LD score regression for every pair of traits, as matrix products.

Sums come in fives, in the order 1, x, x^2, y, xy, each under the regression's weights.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


@dataclass(frozen=True)
class Side:
    """Some traits on a run of SNPs, in float32, and 0 where a trait lacks the SNP."""

    factors: Tensor  # (5, SNPs, traits): the product of two traits' factors is their pair's term
    own: Tensor  # (SNPs, 6, traits): the terms of each trait's own h2, and then 1
    present: Tensor  # (traits, SNPs)

    @staticmethod
    def of(
        z: Tensor, n: Tensor, scores: Tensor, common: float, h2: Tensor, intercept: Tensor
    ) -> "Side":
        """z and n: (traits, SNPs), with NaN for absent; h2 and intercept: those of the weights."""
        present, floored = z == z, scores.clamp(min=1)[:, None]
        own = z.new_empty(z.shape[1], 6, len(z))
        factors = z.new_empty(5, z.shape[1], len(z))
        z, n = z.T.contiguous(), n.T.contiguous().nan_to_num_()
        torch.eq(z, z, out=own[:, 5])
        expected = torch.addcmul(intercept * floored.sqrt(), n, h2 * (floored**1.5 / common))
        torch.div(own[:, 5], expected, out=factors[0])
        root = n.mul_(scores.clamp(min=0)[:, None] / common).sqrt_()
        z.nan_to_num_()
        for row, (earlier, factor) in enumerate(((0, root), (1, root), (0, z), (1, z)), 1):
            torch.mul(factors[earlier], factor, out=factors[row])
        torch.mul(factors, factors, out=own[:, :5].transpose(0, 1))
        return Side(factors, own, present)


def add_pair_sums(left: Side, right: Side, total: Tensor) -> None:
    """total: (5, left, right)"""
    total.baddbmm_(left.factors.mT, right.factors)


def shared_sums(side: Side, present: Tensor) -> Tensor:
    """Each trait's own sums, and its count, over the SNPs of each row of `present`.

    Gives (rows, 6, traits). A row lists its SNPs or, if those are most, the others: with the usual
    few percent absent, that takes a tenth of the time of a dense product.
    """
    own = side.own.flatten(1)
    most = 2 * present.sum(1) > present.shape[1]
    listed = present ^ most[:, None]
    counts = listed.sum(1)
    sums = embedding_bag(listed.nonzero()[:, 1], own, counts.cumsum(0) - counts, mode="sum")
    return torch.where(most[:, None], own.sum(0) - sums, sums).view(len(present), 6, -1)


def slopes(sums: Tensor, intercept: float | None) -> tuple[Tensor, Tensor]:
    """The slope and the intercept, which may be given."""
    ones, x, xx, y, xy = sums[:5]
    if intercept is not None:
        return (xy - intercept * x) / xx, torch.full_like(x, intercept)
    slope = (ones * xy - x * y) / (ones * xx - x * x)
    return slope, (y - slope * x) / ones
