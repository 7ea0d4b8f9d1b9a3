"""The sums of LD score regression for every pair of traits, as matrix products.

Sums come in fives, in the order 1, x, x^2, y, xy, each under the regression's weights.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def factors(z: Tensor, n: Tensor, scores: Tensor, weights: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each sum's number, with its factor (SNPs, traits), which the next steps overwrite.

    The product of two traits' factors is their pair's term, and a factor's square is the term of
    the trait's own h2. z and n are (traits, SNPs), with NaN for absent; `scores` come from
    `score_terms`; `weights` are h2 and intercept by trait.
    """
    z, n = (x.T.clone(memory_format=torch.contiguous_format) for x in (z, n))
    plain = torch.mul(n, scores[1]).mul_(weights[0]).addcmul_(scores[0], weights[1])
    plain.reciprocal_().add_(z, alpha=0).nan_to_num_()  # 0 where z is NaN
    yield 0, plain
    yield 3, z.mul_(plain).nan_to_num_()
    root = n.mul_(scores[2]).nan_to_num_().sqrt_()
    yield 4, z.mul_(root)
    yield 1, plain.mul_(root)
    yield 2, plain.mul_(root)


def score_terms(scores: Tensor, common: float) -> Tensor:
    floored = scores.clamp(min=1)
    terms = floored.sqrt(), floored**1.5 / common, scores.clamp(min=0) / common
    return torch.stack(terms).float()[..., None]


def add_pair_sums(left: Tensor, right: Tensor, total: Tensor) -> None:
    if left is right and left.is_cpu:  # NumPy sees the symmetry, and does half the work
        total += torch.from_numpy(left.numpy().T @ left.numpy())
    else:
        total.addmm_(left.T, right)


def listed_sums(factor: Tensor, listed: Tensor, starts: Tensor) -> Tensor:
    """(lists, traits): each trait's own sum over lists of SNPs. For the few percent that a trait
    usually lacks, that takes a tenth of the time of a dense product."""
    return embedding_bag(listed, factor * factor, starts, mode="sum")


def slopes(sums: Tensor, intercept: float | None) -> tuple[Tensor, Tensor]:
    """The slope and the intercept, which may be given."""
    ones, x, xx, y, xy = sums
    if intercept is not None:
        return (xy - intercept * x) / xx, torch.full_like(x, intercept)
    slope = (ones * xy - x * y) / (ones * xx - x * x)
    return slope, (y - slope * x) / ones
