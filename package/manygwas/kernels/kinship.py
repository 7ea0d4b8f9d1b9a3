"""KING-robust kinship (Manichaikul et al. 2010, the between-family estimator), on exact products.

Calls are (samples, variants): 0, 1 or 2, or negative where missing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.kernels.product import multiply, pad_to, padded, split


@dataclass(frozen=True)
class Counts:
    """For each sample, as float64."""

    homozygous: Tensor
    missing: Tensor

    @staticmethod
    def of(calls: Tensor) -> "Counts":
        missing = (calls < 0).sum(1).double()
        return Counts(calls.shape[1] - missing - (calls == 1).sum(1), missing)


def kinship(left: Tensor, right: Tensor, use_int8: bool) -> Tensor:
    """(left samples, right samples), each pair over the variants that both have."""
    called = [(calls >= 0).to(torch.int8) for calls in (left, right)]
    signs = [_signs(left), _signs(right)]
    left_homozygous = _dot(signs[0].abs(), called[1], use_int8)
    right_homozygous = _dot(called[0], signs[1].abs(), use_int8)
    distance = left_homozygous + right_homozygous - 2 * _dot(signs[0], signs[1], use_int8)
    both = _dot(called[0], called[1], use_int8)
    fewer_hets = both - torch.maximum(left_homozygous, right_homozygous)
    return 0.5 - distance / (4 * fewer_hets)


def kinship_bound(
    left: Tensor, right: Tensor, ours: Counts, theirs: Counts, use_int8: bool
) -> Tensor:
    """At least `kinship`, and equal to it without missing calls, from one product and not four."""
    own = (ours.homozygous - ours.missing)[:, None] + (theirs.homozygous - theirs.missing)
    distance = own - 2 * _dot(_signs(left), _signs(right), use_int8)
    hets = [left.shape[1] - counts.homozygous - counts.missing for counts in (ours, theirs)]
    return 0.5 - distance / (4 * torch.minimum(hets[0][:, None], hets[1]))


def _signs(calls: Tensor) -> Tensor:
    """-1 and 1 for the two homozygotes; 0 for a heterozygous or missing call."""
    return (calls - 1).clamp_(min=-1).sub_(calls.clamp(-1, 0))


def _dot(left: Tensor, right: Tensor, use_int8: bool) -> Tensor:
    plane = pad_to(right, padded(len(right)), padded(right.shape[1]))
    return multiply(split(left, 1, use_int8), [plane])[:, : len(right)]
