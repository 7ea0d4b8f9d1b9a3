"""KING-robust kinship (Manichaikul et al. 2010, the between-family estimator), from exact counts.

A sample's calls are three rows of bits, which mark where it has 0, 1 and 2 copies.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def as_bits(calls: np.ndarray) -> np.ndarray:
    """(samples, 3, words), from (samples, variants) that are negative where missing."""
    bits = np.zeros((len(calls), 3, -(-calls.shape[1] // 64) * 8), np.uint8)
    for copies in range(3):
        bits[:, copies, : -(-calls.shape[1] // 8)] = np.packbits(calls == copies, axis=1)
    return bits.view(np.uint64)


def kinship(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each sample on the left with that on the right, over the variants that both have."""
    (none, one, two), theirs = np.moveaxis(left, -2, 0), np.moveaxis(right, -2, 0)
    opposite, both = _count(none & theirs[2] | two & theirs[0]), _count(one & theirs[1])
    only = _count(one & (theirs[0] | theirs[2])), _count((none | two) & theirs[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return 0.5 - (4 * opposite + only[0] + only[1]) / (4 * (both + np.minimum(*only)))


@dataclass(frozen=True)
class Tile:
    """Some samples, ready for a product."""

    calls: Tensor  # (samples, variants) of int8, with 1 for a missing call
    distance: Tensor  # by sample: its homozygous calls less its missing ones
    heterozygous: Tensor

    @staticmethod
    def of(bits: np.ndarray, variants: int) -> "Tile":
        none, two = (np.unpackbits(bits[:, n].view(np.uint8), 1, variants) for n in (0, 2))
        counts = torch.from_numpy(_count(bits)).double()
        distance = counts[:, 0] + counts[:, 2] - (variants - counts.sum(1))
        return Tile(torch.from_numpy((two + 1 - none).view(np.int8)), distance, counts[:, 1])


def may_exceed(cutoff: float, agreement: Tensor, left: Tile, right: Tile) -> Tensor:
    """(left, right): true wherever kinship exceeds the cutoff, and with no missing call only there.

    `agreement` is (left calls - 1) (right calls - 1)'.
    """
    distance = (left.distance[:, None] + right.distance).sub_(agreement, alpha=2)
    return distance < torch.minimum(left.heterozygous[:, None], right.heterozygous).mul_(
        2 - 4 * cutoff
    )


def _count(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1, dtype=np.int32)
