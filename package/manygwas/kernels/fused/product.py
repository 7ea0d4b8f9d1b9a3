"""Kernels for exact products of weights with planes. ../product.py is the reference."""

import triton
import triton.language as tl

from manygwas.kernels.fused.launch import RUN, SEGMENT
from manygwas.kernels.fused.layout import QUARTER

# What one program of `add_gaps` takes: rows of weights, and missing calls of each variant.
GAP_ROWS, GAPS = tl.constexpr(64), tl.constexpr(512)


@triton.jit(do_not_specialize=["rows", "limb_rows", "segments"])
def multiply(
    planes: tl.tensor,  # (levels, height, width x BITS / 8)
    limbs: tl.tensor,  # (limb_rows, width)
    targets: tl.tensor,  # (limb_rows,): the row of the weights that each is a limb of
    places: tl.tensor,  # (limb_rows,): its place value
    sums: tl.tensor,  # (levels, rows, height), zeroed
    rows: int,
    limb_rows: int,
    segments: int,
    height: int,
    width: int,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Calls stay packed until they are in registers, from where the tensor cores take them.

    Every term is an integer and the sums stay under 2**53, so the order of the atomic additions
    changes no bit.
    """
    FIELDS: tl.constexpr = 8 // BITS
    # Programs that run together share a tile of variants, and all limbs stay in the L2 cache.
    top = tl.program_id(0) * ROWS
    own = tl.minimum(top + tl.arange(0, ROWS), limb_rows - 1)
    variants = tl.program_id(1) * TILE + tl.arange(0, TILE)
    level, start = (
        (tl.program_id(2) // segments).to(tl.int64),
        tl.program_id(2) % segments * SEGMENT,
    )
    lanes = tl.arange(0, RUN // FIELDS)
    left = planes + (level * height + variants[:, None]) * (width // RUN) * (RUN // FIELDS)
    left += start // SEGMENT * (SEGMENT // FIELDS) + lanes[None, :]
    right = limbs + own[None, :].to(tl.int64) * width + start + lanes[:, None]
    total = tl.zeros((TILE, ROWS), tl.int32)
    for _ in range(start, tl.minimum(start + SEGMENT, width), RUN):
        digits = tl.load(left)
        if BITS == 2:
            for field in tl.static_range(4):
                calls, weights = digits >> 2 * field & 3, tl.load(right + field * QUARTER)
                total = tl.dot(calls, weights, total, out_dtype=tl.int32)
        else:
            total = tl.dot(digits, tl.load(right), total, out_dtype=tl.int32)
        left += RUN // FIELDS
        right += RUN
    # A quarter at a time, or float64 terms and their addresses would take all the registers.
    into = sums + level * rows * height + variants[:, None], height, targets, places, limb_rows
    halves = _halves(total)
    for half in tl.static_range(2):
        quarters = _halves(halves[half])
        for quarter in tl.static_range(2):
            _add_limbs(quarters[quarter], top + (2 * half + quarter) * (ROWS // 4), *into)


@triton.jit
def _halves(total: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    side_by_side = tl.reshape(total, (total.shape[0], 2, total.shape[1] // 2))
    return tl.split(tl.permute(side_by_side, (0, 2, 1)))


@triton.jit
def _add_limbs(
    total: tl.tensor,
    top: int,
    sums: tl.tensor,
    height: int,
    targets: tl.tensor,
    places: tl.tensor,
    limb_rows: int,
) -> None:
    own = (top + tl.arange(0, total.shape[1]))[None, :]
    real = own < limb_rows
    terms = total.to(tl.float64) * tl.load(places + own, real, 0)
    tl.atomic_add(sums + tl.load(targets + own, real, 0) * height, terms, real, sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def add_gaps(
    starts: tl.tensor,  # (height + 1,)
    listed: tl.tensor,  # the samples of each variant's missing calls
    by_sample: tl.tensor,  # (samples, stride): the weights, whole
    sums: tl.tensor,  # (rows, height), zeroed
    rows: int,
    height: int,
    stride: int,
    TILE: tl.constexpr,
) -> None:
    """The product with the plane of missing calls, as a sum of the few weights that it marks."""
    variants = tl.program_id(0) * TILE + tl.arange(0, TILE)
    own = tl.program_id(1) * GAP_ROWS + tl.arange(0, GAP_ROWS)
    first = tl.load(starts + variants) + tl.program_id(2) * GAPS
    count = tl.minimum(tl.load(starts + variants + 1) - first, GAPS).to(tl.int32)
    total = tl.zeros((TILE, GAP_ROWS), tl.int64)
    for step in range(tl.max(count)):
        samples = tl.load(listed + first + step, step < count, 0).to(tl.int64)
        weights = by_sample + samples[:, None] * stride + own[None, :]
        total += tl.load(weights, (step < count)[:, None], 0)
    target = sums + own[None, :].to(tl.int64) * height + variants[:, None]
    real = (own < rows)[None, :] & (count > 0)[:, None]
    tl.atomic_add(target, total.to(tl.float64), real, sem="relaxed")
