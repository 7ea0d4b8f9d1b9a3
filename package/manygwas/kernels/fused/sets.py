"""Sums over the samples that set one pattern apart from the cohort, for `statistics.patterns`.

A set is the runs from `first` to `last` of a list of samples, with three limbs of weights. Its
first row of weights is 1 or -1, and 0 where the set is padded. ../sets.py is the reference.
"""

import triton
import triton.language as tl

from manygwas.kernels.fused.launch import SEGMENT
from manygwas.kernels.fused.layout import LOW_BITS, LOW_MASK

SET_RUN, ROWS = tl.constexpr(64), tl.constexpr(16)
SET_SEGMENT = tl.constexpr(SEGMENT.value // SET_RUN.value)


@triton.jit
def set_sums(
    sums: tl.tensor,  # (size, TILE), to fill
    squares: tl.tensor,  # (TILE,), to fill if SQUARES: squared calls by the first row of weights
    by_sample: tl.tensor,  # (levels, width, height x BITS / 8), from this tile on
    levels: int,  # with none, the plane is all zeros and is not read
    listed: tl.tensor,
    limbs: tl.tensor,  # (runs, 3, size, SET_RUN)
    first: int,
    last: int,
    size: int,
    height: int,
    width: int,
    BITS: tl.constexpr,
    SQUARES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    lanes, places, variants = (
        tl.arange(0, SET_RUN),
        tl.arange(0, TILE * BITS // 8),
        tl.arange(0, TILE),
    )
    stride, step = height // TILE * (TILE * BITS // 8), size * SET_RUN
    fewest = tl.arange(0, 8)[None, :]  # rows that a tensor core takes
    for top in range(0, size, ROWS):
        rows = (top + tl.arange(0, ROWS))[None, :]
        weights = rows * SET_RUN + lanes[:, None]
        total, squared = tl.zeros((TILE, ROWS), tl.float64), tl.zeros((TILE, 8), tl.int32)
        place = tl.full((), 1 if BITS == 2 else -1, tl.float64)
        for level in range(levels):
            for start in range(first, last, SET_SEGMENT):
                low = tl.zeros((TILE, ROWS), tl.int32)
                middle, high = low, low
                for run in range(start, tl.minimum(start + SET_SEGMENT, last)):
                    samples = tl.load(listed + run * SET_RUN + lanes).to(tl.int64) + level * width
                    digits = tl.load(by_sample + samples[None, :] * stride + places[:, None])
                    if BITS == 2:
                        shifts = (2 * tl.arange(0, 4)).to(tl.int8)[:, None, None]
                        digits = tl.reshape(digits[None, :, :] >> shifts & 3, (TILE, SET_RUN))
                    limb = limbs + tl.cast(run, tl.int64) * 3 * step
                    low = _add_product(low, digits, limb + weights)
                    middle = _add_product(middle, digits, limb + step + weights)
                    high = _add_product(high, digits, limb + 2 * step + weights)
                    if SQUARES:
                        signs = limb + fewest * SET_RUN + lanes[:, None]
                        squared = _add_product(squared, digits * digits, signs)
                terms = low.to(tl.int64) + (middle.to(tl.int64) << 8) + (high.to(tl.int64) << 16)
                total += place * terms.to(tl.float64)
            place *= 256
        tl.store(sums + rows * TILE + variants[:, None], total)
        if SQUARES:
            tl.store(squares + fewest * TILE + variants[:, None], squared, fewest == 0)


@triton.jit
def _add_product(total: tl.tensor, digits: tl.tensor, limbs: tl.tensor) -> tl.tensor:
    return tl.dot(digits, tl.load(limbs), total, out_dtype=tl.int32)


@triton.jit
def dosage_squares(
    by_sample: tl.tensor,  # (levels, width, height), from this tile on
    levels: int,
    listed: tl.tensor,
    limbs: tl.tensor,
    first: int,
    last: int,
    size: int,
    height: int,
    width: int,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Their sums by the first row of weights, in two parts. No byte holds a squared dosage."""
    lanes, places = tl.arange(0, 16), tl.arange(0, TILE)
    low, high = tl.zeros((TILE,), tl.int64), tl.zeros((TILE,), tl.int64)
    for start in range(first, last, SET_SEGMENT):
        squares = tl.zeros((16, TILE), tl.int64)
        for run in range(start, tl.minimum(start + SET_SEGMENT, last)):
            first_row = limbs + tl.cast(run, tl.int64) * 3 * size * SET_RUN
            for at in range(0, SET_RUN, 16):
                samples = tl.load(listed + run * SET_RUN + at + lanes).to(tl.int64)[:, None]
                codes = tl.zeros((16, TILE), tl.int32)
                for level in range(levels):
                    digits = by_sample + (level * width + samples) * height + places[None, :]
                    codes += tl.load(digits).to(tl.int32) << 8 * level
                squares += codes.to(tl.int64) * (codes * tl.load(first_row + at + lanes)[:, None])
        total = tl.sum(squares, 0)
        low += total & LOW_MASK
        high += total >> LOW_BITS
    return low, high
