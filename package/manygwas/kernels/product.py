"""Exact products of integer weights with genotypes.

Both routes, int8 limbs and float32 words, give the same integers. So no summation order, block
size, thread count or device can change a bit of what is computed from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

# CUDA's _int_mm wants more than 16 rows, and cuBLAS's fast int8 kernels want sizes in multiples
# of 16. Every device pads alike, so that CPU tests run the same shapes.
MULTIPLE, MIN_ROWS = 16, 32
# 512 terms of a 16-bit word times -1, 0 or 1 stay within the 24 bits that float32 holds exactly.
FLOAT32_SAMPLES = 512
FLOAT64_SAMPLES = 1024
# The most terms of 128 x 128 that an int32 can sum, as such a multiple.
INT32_SAMPLES = 131_056


@dataclass(frozen=True)
class Weights:
    """An integer matrix (rows, samples), split into digits for `multiply`."""

    digits: Tensor  # (levels * rows, samples), padded: int8 limbs or float32 words, lowest first
    rows: int
    levels: int
    digit_sums: Tensor | None  # (levels * rows, 1), for float32 words
    overflow: "Overflow | None"


@dataclass(frozen=True)
class Overflow:
    """What the digits cannot hold: a few outlying values, which go in a small side product."""

    weights: Weights
    place_value: float
    rows: Tensor
    samples: Tensor | None  # None when too many samples have an outlier to be worth gathering


def padded(size: int, step: int = MULTIPLE) -> int:
    return -(-size // step) * step


def pad_to(matrix: Tensor, rows: int, columns: int) -> Tensor:
    if matrix.shape == (rows, columns):
        return matrix
    return pad(matrix, (0, columns - matrix.shape[1], 0, rows - matrix.shape[0]))


def signed_digits(integers: Tensor, bits: int, count: int) -> tuple[list[Tensor], Tensor]:
    """The lowest signed digits of int32 values, and what remains above them."""
    digits = []
    for _ in range(count):
        digits.append(integers.to(torch.int8 if bits == 8 else torch.int16))  # wraps around
        integers = (integers + (1 << bits - 1)).bitwise_right_shift_(bits)
    return digits, integers


def split(integers: Tensor, limbs: int, use_int8: bool) -> Weights:
    """Prepare int32 weights (rows, samples), most of which fit in `limbs` signed bytes.

    int8 weights are one limb as they stand.
    """
    rows, samples = integers.shape
    bits, levels = (8, limbs) if use_int8 else (16, -(-limbs // 2))
    digits, overflow = integers, None
    if integers.dtype != torch.int8:
        parts, rest = signed_digits(integers, bits, levels)
        digits, overflow = torch.cat(parts), _overflow(rest, 2.0 ** (bits * levels), use_int8)
    if use_int8:
        digits = pad_to(digits, max(MIN_ROWS, padded(len(digits))), padded(samples))
        return Weights(digits, rows, levels, None, overflow)
    sums = digits.sum(1, keepdim=True).double()
    digits = pad_to(digits, len(digits), padded(samples)).float()
    return Weights(digits, rows, levels, sums, overflow)


def _overflow(rest: Tensor, place_value: float, use_int8: bool) -> Overflow | None:
    if not rest.numel():
        return None
    rows = (rest.amax(1) | rest.amin(1)).nonzero()[:, 0]
    if not len(rows):
        return None
    rest = rest[rows]
    samples = rest.any(0).nonzero()[:, 0]
    if 8 * len(samples) > rest.shape[1]:
        return Overflow(split(rest, 1, use_int8), place_value, rows, None)
    weights = split(rest[:, samples], 1, use_int8)
    return Overflow(weights, place_value, rows, pad(samples, (0, -len(samples) % MULTIPLE)))


def multiply(weights: Weights, planes: Sequence[Tensor], base: float = 256) -> Tensor:
    """weights @ genotypes.T in float64, as (rows, variants).

    Each plane is (variants, samples), both `padded`. The genotypes are one int8
    plane of hard calls, several int8 planes of digits (lowest first, for int8 weights only), or
    planes of a wider type.
    """
    total = _multiply_plane(weights, planes[0])
    for level, plane in enumerate(planes[1:], 1):
        total.add_(_multiply_plane(weights, plane), alpha=base**level)
    return total


def _multiply_plane(weights: Weights, plane: Tensor) -> Tensor:
    rows = weights.rows
    if plane.dtype != torch.int8:
        sums = _float64_product(weights.digits[: weights.levels * rows], plane)
    elif weights.digit_sums is None:
        sums = _int8_product(weights.digits, plane)
    else:
        sums = _float32_product(weights.digits, plane).add_(weights.digit_sums)
    base = 256.0 if weights.digit_sums is None else 65536.0
    total = sums[:rows].double()
    for level in range(1, weights.levels):
        total.add_(sums[level * rows : (level + 1) * rows], alpha=base**level)
    if (side := weights.overflow) is not None:
        chosen = plane if side.samples is None else plane.index_select(1, side.samples)
        total.index_add_(0, side.rows, _multiply_plane(side.weights, chosen) * side.place_value)
    return total


def _int8_product(limbs: Tensor, plane: Tensor) -> Tensor:
    if plane.is_cuda:
        plane = plane.contiguous()  # cuBLAS takes int8 operands in this one layout everywhere
    if plane.shape[1] <= INT32_SAMPLES:
        return torch._int_mm(limbs, plane.T)
    total = torch.zeros(len(limbs), len(plane), dtype=torch.float64, device=plane.device)
    for left, right in _sample_runs(limbs, plane, INT32_SAMPLES):
        total += torch._int_mm(left.contiguous(), right.contiguous().T)
    return total


def _float32_product(words: Tensor, calls: Tensor) -> Tensor:
    """words @ (calls - 1).T. Centring the calls doubles the run that float32 sums exactly."""
    total = torch.zeros(len(words), len(calls), dtype=torch.float64, device=calls.device)
    for left, right in _sample_runs(words, calls, FLOAT32_SAMPLES):
        total += left @ (right - 1).float().T
    return total


def _float64_product(digits: Tensor, plane: Tensor) -> Tensor:
    total = torch.zeros(len(digits), len(plane), dtype=torch.float64, device=plane.device)
    for left, right in _sample_runs(digits, plane, FLOAT64_SAMPLES):
        total.addmm_(left.double(), right.double().T)
    return total


def _sample_runs(left: Tensor, right: Tensor, samples: int) -> list[tuple[Tensor, Tensor]]:
    return list(zip(left.split(samples, 1), right.split(samples, 1), strict=True))
