"""Kernels that bring genotypes from a file's coding into the planes that products take.

A plane is bytes, as (variants, samples x BITS / 8). With 8 BITS a byte is a signed digit. With 2,
field f of byte b in a run of 128 samples holds its sample 32 f + b, so that one shift and one
mask give 32 samples in order.
"""

import triton
import triton.language as tl

from manygwas.kernels.fused.launch import RUN

QUARTER = tl.constexpr(RUN.value // 4)
PIECE = tl.constexpr(2048)  # samples for one program
# Sums of squared dosages are kept in two parts, since they can pass what an int64 holds.
LOW_BITS, LOW_MASK = tl.constexpr(26), tl.constexpr(2**26 - 1)


@triton.jit(do_not_specialize=["stride", "variants", "samples", "largest", "levels"])
def split_codes(
    source: tl.tensor,  # (variants, stride): a .bed's bytes if PACKED, or else codes
    positions: tl.tensor,  # (samples,): their places in a .bed
    called: tl.tensor,  # (levels, height, bytes): calls, or the digits of negated dosages
    missing: tl.tensor,  # (height, width / 4)
    counts: tl.tensor,  # (3, height), zeroed: missing calls, and the two parts of the squares
    stride: int,
    variants: int,
    samples: int,
    largest: int,  # of the codes that are not missing
    levels: int,
    height: int,
    width: int,
    PACKED: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE).to(tl.int64)
    lanes, start = tl.arange(0, QUARTER), tl.program_id(1) * PIECE
    source += rows[:, None] * stride
    gaps = tl.zeros((TILE, QUARTER), tl.int32)
    squares = tl.zeros((TILE, QUARTER), tl.int32 if BITS == 2 else tl.int64)
    for first in range(start, tl.minimum(start + PIECE, width), RUN):
        calls, marks = tl.zeros_like(gaps), tl.zeros_like(gaps)
        for field in tl.static_range(4):
            columns = first + field * QUARTER + lanes
            real = (rows < variants)[:, None] & (columns < samples)[None, :]
            if PACKED:
                places = tl.load(positions + columns, columns < samples, 0).to(tl.int32)[None, :]
                pairs = tl.load(source + (places >> 2), real, 255)
                # 00 is two copies, 01 is missing, 10 is one copy and 11 is none.
                pairs = pairs.to(tl.int32) >> 2 * (places & 3) & 3
                codes = tl.full((), 0b00_01_11_10, tl.int32) >> 2 * pairs & 3
            else:
                stored = tl.load(source + columns[None, :], real, 0)
                codes = stored.to(tl.int32)
                if stored.dtype == tl.int16:
                    codes &= 0xFFFF
            absent = (codes.to(tl.uint32) > largest).to(tl.int32)
            codes = tl.where(absent == 1, 0, codes)
            gaps += absent
            marks |= absent << 2 * field
            squares += codes.to(squares.dtype) * codes
            if BITS == 2:
                calls |= codes << 2 * field
            else:
                rest = -codes
                for level in range(levels):
                    row_starts = (level * height + rows[:, None]) * width
                    tl.store(called + row_starts + columns[None, :], rest.to(tl.int8))
                    rest = (rest + 128) >> 8
        packed_at = (rows[:, None] * width + first) // 4 + lanes[None, :]
        tl.store(missing + packed_at, marks.to(tl.int8))
        if BITS == 2:
            tl.store(called + packed_at, calls.to(tl.int8))
    total = tl.sum(squares, 1).to(tl.int64)
    tl.atomic_add(counts + rows, tl.sum(gaps, 1).to(tl.int64), sem="relaxed")
    tl.atomic_add(counts + height + rows, total & LOW_MASK, sem="relaxed")
    tl.atomic_add(counts + 2 * height + rows, total >> LOW_BITS, sem="relaxed")


@triton.jit
def transpose(
    planes: tl.tensor,  # (levels, height, width x BITS / 8)
    by_sample: tl.tensor,  # (levels, width, height x BITS / 8)
    height: int,
    width: int,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """With 2 BITS, field f of byte b in a tile then holds its variant f x TILE / 4 + b."""
    FIELDS: tl.constexpr = 8 // BITS
    run, tile, level = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    lanes, places = tl.arange(0, QUARTER), tl.arange(0, TILE // FIELDS)
    source = planes + ((level * height + tile * TILE) * width + run * RUN) // FIELDS
    source += places[:, None].to(tl.int64) * (width // FIELDS) + lanes[None, :]
    target = by_sample + ((level * width + run * RUN) * height + tile * TILE) // FIELDS
    target += lanes[None, :] * (height // FIELDS) + places[:, None]
    for quarter in tl.static_range(4):
        if BITS == 2:
            packed = tl.zeros((TILE // 4, QUARTER), tl.int8)
            for field in tl.static_range(4):
                calls = tl.load(source + field * (TILE // 4) * (width // 4)) >> 2 * quarter & 3
                packed |= calls << 2 * field
        else:
            packed = tl.load(source + quarter * QUARTER)
        tl.store(target + quarter * QUARTER * (height // FIELDS), packed)


@triton.jit
def list_gaps(
    missing: tl.tensor,  # (height, width / 4)
    starts: tl.tensor,  # (height + 1,): where each variant's list begins
    listed: tl.tensor,  # the samples of all missing calls
    width: int,
    TILE: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE).to(tl.int64)
    lanes, ends = tl.arange(0, RUN), tl.load(starts + rows)
    for first in range(0, width // 4, RUN):
        columns = (first + lanes)[None, :]
        marks = tl.load(missing + rows[:, None] * (width // 4) + columns, columns < width // 4, 0)
        marks = marks.to(tl.int32)
        found = (marks & 1) + (marks >> 2 & 1) + (marks >> 4 & 1) + (marks >> 6 & 1)
        places = ends[:, None] + (tl.cumsum(found, 1) - found)
        ends += tl.sum(found, 1)
        for field in tl.static_range(4):
            absent = marks >> 2 * field & 1
            samples = columns // QUARTER * RUN + field * QUARTER + columns % QUARTER
            tl.store(listed + places, samples, absent == 1)
            places += absent
