"""Dosages times weights straight from their codes, which pays where the weights have few rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.planes import WORD_BITS, aligned, aligned_zeros
from manygwas.kernels.product import padded, signed_digits

PLANES, STEPS = 6, 64  # as in direct.c


@dataclass(frozen=True)
class Pairs:
    """Weights as 16-bit words: the rows of each level in turn, in direct.c's layout."""

    words: np.ndarray
    rows: int
    levels: int
    samples: int  # in whole cache lines

    @staticmethod
    def of(integers: Tensor, levels: int, library: Library) -> "Pairs":
        (rows, samples), width = integers.shape, library.strip // 2
        tiles = -(-samples // (STEPS * width))
        words = aligned(tiles, -(-rows * levels // 2), STEPS, 2, width, dtype=np.int16)
        words[:, -1], line = 0, np.zeros((tiles, STEPS, width), np.int16)
        for row, own in enumerate(integers):
            for level, digits in enumerate(signed_digits(own, 16, levels)[0]):
                pair, place = divmod(level * rows + row, 2)
                line.ravel()[:samples] = digits
                words[:, pair, :, place] = line
        return Pairs(words, rows, levels, padded(samples, 64))


@dataclass(frozen=True)
class Codes:
    """16-bit dosages, of which a missing call counts as 0."""

    library: Library
    codes: np.ndarray  # (variants, samples)
    unit: int
    order: np.ndarray  # of those wanted. Neighbours share their skips, so sparse ones go together.

    def times(self, weights: Pairs, folded: bool = False) -> Tensor:
        """In the variants' own order. With `folded`, each code g counts as g (2 unit - g)."""
        (_, pairs, _, _, width), samples = weights.words.shape, self.codes.shape[1]
        if weights.samples != padded(samples, 64):
            raise ValueError("the weights are for another number of samples")
        count, most = len(self.order), 2 * self.unit
        digits = -(-(self.unit**2 if folded else most).bit_length() // WORD_BITS)
        shape = -(-count * digits // PLANES), pairs, 2, PLANES, 2, width // 2
        kept = aligned_zeros(*shape, dtype=np.int32)
        source = self.codes, samples, self.order, count, most, folded, digits
        self.library.call("multiply_codes", *source, weights.words, pairs, kept)
        low, high = kept.sum(-1, np.int64).transpose(2, 1, 4, 0, 3).reshape(2, 2 * pairs, -1)
        sums = (low + 65536 * high)[: weights.levels * weights.rows, : count * digits]
        sums = sums.reshape(weights.levels, weights.rows, count, digits)
        total = np.zeros((weights.rows, count))
        for level, digit in np.ndindex(weights.levels, digits):
            place = 2.0 ** (16 * level + WORD_BITS * digit)
            total += sums[level, ..., digit] * place
        return torch.from_numpy(total.take(self.order.argsort(), 1))
