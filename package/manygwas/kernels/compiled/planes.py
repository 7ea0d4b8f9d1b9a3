"""Genotypes and weights in the layouts that the C kernels take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.planes import Genotypes
from manygwas.kernels.product import Weights, signed_digits, split
from manygwas.system.threads import unlocked_property

ALIGNMENT = 64
SPARSE = 32  # weights for each outlier, from which it pays to visit the outliers alone
WORD_BITS = 9  # of a dosage, which leaves an int32 room for 128 products with a 16-bit weight


def aligned(*shape: int, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Through NumPy, which asks for huge pages: the product is a tenth faster on them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned_zeros(*shape: int, dtype: DTypeLike) -> np.ndarray:
    (zeros := aligned(*shape, dtype=dtype)).fill(0)
    return zeros


def stride_of(samples: int) -> int:
    """An odd number of cache lines, so that rows do not compete for the same places in it."""
    return (-(-samples // ALIGNMENT) | 1) * ALIGNMENT


def marks_of(positions: np.ndarray, size: int) -> np.ndarray | None:
    """The bits of those samples in a .bed's row of `size` bytes, unless they are its first."""
    if positions[-1] < len(positions):
        return None
    marks = np.zeros((-(-size // 8) * 32, 2), bool)
    marks[positions] = True
    return np.packbits(marks, bitorder="little").view(np.uint64)


def _strips(rows: np.ndarray, groups: int, strip: int) -> np.ndarray:
    """(strips, groups, rows of a strip), where a group is 4 bytes of a row as one int32."""
    strips = aligned_zeros(-(-len(rows) // strip), groups, strip, dtype=np.int32)
    for target, top in zip(strips, range(0, len(rows), strip), strict=True):
        some = rows[top : top + strip].view(np.int32)
        target[: some.shape[1], : len(some)] = some.T
    return strips


@dataclass(frozen=True)
class Strips(Weights):
    """Its digits are in strips."""

    outliers: "Sets | None" = None  # in place of an overflow that is nearly all zeros

    @cached_property
    def words(self) -> np.ndarray:
        """In strips too: each pair of limbs plus 128, which fits 16 bits, and a row of ones."""
        _, groups, strip = self.digits.shape
        limbs = self.digits.mT.contiguous().view(-1, groups).numpy().view(np.int8)
        limbs = limbs[: self.levels * self.rows].reshape(self.levels, self.rows, -1)
        words = np.ones((-(-self.levels // 2) * self.rows + 1, 4 * groups), np.int16)
        pairs = words[:-1].reshape(-1, self.rows, 4 * groups)
        np.add(limbs[0::2], 128, out=pairs, dtype=np.int16)
        pairs[: self.levels // 2] += np.multiply(limbs[1::2], 256, dtype=np.int16)
        return _strips(words, 2 * groups, strip)


@dataclass(frozen=True)
class Sets:
    """Sets of samples, each with its own weights. sets.c gives the layout."""

    limbs: np.ndarray
    rows: int
    levels: int
    samples: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True)
class Planes:
    library: Library
    digits: np.ndarray  # (levels, variants, stride) of uint8, lowest first
    largest: int  # of the numbers that they make up

    @property
    def bits(self) -> int:
        return _digits(self.library, self.largest)[0]

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Strips)
        if 4 * weights.digits.shape[1] != self.digits.shape[2]:
            raise ValueError("the weights are for another number of samples")
        # With VNNI, words pay only for dosages that one or two of them hold.
        least, most = (5, 2**32) if self.library.digit_bits < 8 else (256, 4**WORD_BITS)
        wide = least <= self.largest < most and weights.levels > 1
        product = torch.from_numpy(self._by_words(weights) if wide else self._by_limbs(weights))
        if (side := weights.overflow) is not None:
            chosen = self if side.samples is None else self._at(side.samples.numpy())
            product.index_add_(0, side.rows, chosen.times(side.weights) * side.place_value)
        if weights.outliers:
            self.add_sets(weights.outliers, product[:, None], 256.0**weights.levels)
        return product

    def add_sets(self, sets: Sets, total: Tensor, place_value: float = 1) -> None:
        _, variants, stride = self.digits.shape
        if total.shape != (len(sets.starts) - 1, sets.rows, variants):
            raise ValueError("the sums do not fit the sets")
        if not sets.starts[-1]:
            return
        sums = aligned(sets.levels * sets.rows, self.library.strip, dtype=np.int32)
        weights = sets.limbs, sets.rows, sets.levels, sets.samples, sets.starts, len(total)
        for plane, (largest, place) in zip(self._by_sample, self._scales, strict=True):
            sizes = variants, stride, largest, place * place_value
            self.library.call("multiply_sets", *weights, plane, *sizes, sums, total.numpy())

    def squared(self) -> "Planes":
        levels, variants, stride = self.digits.shape
        if self.largest == 2:
            squares = aligned(*self.digits.shape)
            return Planes(self.library, np.square(self.digits, out=squares), 4)
        bits, more_levels = _digits(self.library, self.largest**2)
        squares = aligned(more_levels, variants, stride)
        sizes = variants * stride, self.bits, levels, bits, more_levels
        self.library.call("square", self.digits, *sizes, squares)
        return Planes(self.library, squares, self.largest**2)

    def _by_limbs(self, weights: Strips) -> np.ndarray:
        (_, variants, stride), (strips, groups, strip) = self.digits.shape, weights.digits.shape
        total = np.zeros((weights.rows, variants))
        sums = aligned(strips, self.library.batch, strip, dtype=np.int32)
        limbs = weights.digits.numpy(), weights.rows, weights.levels, groups
        for plane, scale in zip(self.digits, self._scales, strict=True):
            self.library.call("multiply", *limbs, plane, variants, stride, *scale, sums, total)
        return total

    def _by_words(self, weights: Strips) -> np.ndarray:
        (_, variants, stride), (strips, groups, strip) = self.digits.shape, weights.words.shape
        total = np.zeros((-(-weights.levels // 2) * weights.rows + 1, variants))
        sums = aligned(2 * strips, self.library.batch, strip, dtype=np.int32)
        for level, plane in enumerate(self._words):
            shift = level * WORD_BITS
            sizes = variants, 2 * stride, min(self.largest >> shift, 2**WORD_BITS - 1), 2.0**shift
            words = weights.words, len(total), groups
            self.library.call("multiply_words", *words, plane, *sizes, sums, total)
        pairs = (total[:-1] - 128 * total[-1]).reshape(-1, weights.rows, variants)
        return sum(65536.0**level * pair for level, pair in enumerate(pairs))  # type: ignore[return-value]

    @unlocked_property
    def _words(self) -> np.ndarray:
        levels, variants, stride = self.digits.shape
        more_levels = -(-self.largest.bit_length() // WORD_BITS)
        words = aligned(more_levels, variants, stride, dtype=np.int16)
        sizes = variants * stride, self.bits, levels, WORD_BITS, more_levels
        self.library.call("widen_digits", self.digits, *sizes, words)
        return words

    @property
    def _scales(self) -> list[tuple[int, float]]:
        """For each plane, its largest digit and its place value."""
        shifts = range(0, self.bits * len(self.digits), self.bits)
        return [(min(self.largest >> shift, 2**self.bits - 1), 2.0**shift) for shift in shifts]

    @unlocked_property
    def _by_sample(self) -> np.ndarray:
        levels, variants, stride = self.digits.shape
        strip = self.library.strip
        by_sample = aligned(levels, -(-variants // strip), stride, strip)
        for plane, target in zip(self.digits, by_sample, strict=True):
            self.library.call("transpose", plane, variants, stride, stride, target)
        return by_sample

    def _at(self, samples: np.ndarray) -> "Planes":
        chosen = aligned(*self.digits.shape[:2], stride_of(len(samples)))
        chosen[..., : len(samples)], chosen[..., len(samples) :] = self.digits.take(samples, 2), 0
        return replace(self, digits=chosen)


def _digits(library: Library, largest: int) -> tuple[int, int]:
    """The bits in a digit, and how many digits. With VNNI the last is small, and often zero."""
    levels = -(-largest.bit_length() // library.digit_bits)
    return 8 if library.digit_bits == 8 else -(-largest.bit_length() // levels), levels


@dataclass(frozen=True)
class CompiledProduct:
    """As `TorchProduct`."""

    library: Library

    @property
    def name(self) -> str:
        return f"int8 {self.library.name}"

    def weights(self, integers: Tensor, limbs: int) -> Weights:
        return self._in_strips(split(integers, limbs, use_int8=True))

    def sets(self, sets: Sequence[tuple[Tensor, Tensor]], limbs: int, device: torch.device) -> Sets:
        all_limbs, listed = [], []
        for samples, integers in sets:
            padding = (0, -len(samples) % 4)
            digits = torch.cat(signed_digits(integers, 8, limbs)[0]).numpy()
            all_limbs.append(np.pad(digits, ((0, 0), padding)).ravel())
            listed.append(np.pad(samples.numpy(), padding))
        starts = np.cumsum([0, *map(len, listed)], dtype=np.int64) // 4
        listed.append(np.zeros(self.library.spare_samples, int))
        every = np.concatenate(listed, dtype=np.int32)
        return Sets(np.concatenate(all_limbs), len(sets[0][1]), limbs, every, starts)

    def unpacked(self, packed: Tensor, positions: Tensor) -> Genotypes:
        data, wanted = packed.numpy(), marks_of(positions.numpy(), packed.shape[1])
        return self._split("split_calls", (data, data.shape[1], True, wanted), len(positions), 1)

    def genotypes(self, codes: Tensor, unit: int) -> Genotypes:
        source, samples = (codes.numpy(), codes.shape[1] * codes.itemsize), codes.shape[1]
        if codes.dtype == torch.int8:
            return self._split("split_calls", (*source, False, None), samples, 1)
        wide = codes.dtype == torch.int32
        return self._split("split_dosages", (*source, wide, 2 * unit), samples, unit)

    def _split(self, function: str, source: tuple, samples: int, unit: int) -> Genotypes:
        variants, stride = len(source[0]), stride_of(samples)
        bits, levels = _digits(self.library, 2 * unit)
        called, missing = aligned(levels, variants, stride), aligned(1, variants, stride)
        incomplete, squares = np.empty(variants, np.int64), np.empty((1, variants))
        sizes = (variants, samples, stride) + ((bits, levels) if unit > 1 else ())
        count = self.library.call(function, *source, *sizes, called, missing, incomplete, squares)
        return Genotypes(
            unit,
            Planes(self.library, called, 2 * unit),
            Planes(self.library, missing[:, :count], 1) if count else None,
            torch.from_numpy(incomplete[:count]),
            torch.from_numpy(squares),
        )

    def _in_strips(self, weights: Weights) -> Strips:
        rows = weights.digits[: weights.levels * weights.rows].numpy()
        strips = torch.from_numpy(_strips(rows, stride_of(rows.shape[1]) // 4, self.library.strip))
        side = weights.overflow
        if side and side.samples is None and not side.weights.overflow:
            rest = side.weights.digits
            if SPARSE * rest.count_nonzero() < len(side.rows) * rest.shape[1]:
                sets = [(side.rows[:0], rest[:1, :0].int())] * weights.rows
                for row, values in zip(side.rows.tolist(), rest, strict=False):
                    sets[row] = (samples := values.nonzero()[:, 0], values[None, samples].int())
                outliers = self.sets(sets, 1, rest.device)
                return Strips(strips, weights.rows, weights.levels, None, None, outliers)
        side = side and replace(side, weights=self._in_strips(side.weights))
        return Strips(strips, weights.rows, weights.levels, None, side)
