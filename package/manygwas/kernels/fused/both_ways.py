"""../rounded.py's sums on the tensor cores, from calls that stay as they are in a .bed."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from manygwas.kernels.fused.launch import launch, tile_of
from manygwas.kernels.relationship import Streamed
from manygwas.kernels.rounded import BLOCK, Plane, Rounded

RUN_BYTES = 2**29  # of calls that go to the device at a time
NUMBERS = "plane", "stride", "rows", "blocks", "width", "count", "terms", "left", "top"
ROWS, TILE, TERMS, BLOCK_TERMS = 32, 64, tl.constexpr(64), tl.constexpr(BLOCK)


def plane_sums(matrix: Streamed, plane: Plane, factors: Rounded, over_samples: bool) -> Tensor:
    (variants, stride), rows, device = matrix.calls.shape, len(factors.limbs), factors.limbs.device
    width, height = variants if over_samples else matrix.samples, RUN_BYTES // stride
    height, tile = max(BLOCK, height // BLOCK * BLOCK), tile_of(width, TILE)
    sums = torch.zeros(rows, width, dtype=torch.float64, device=device)
    for top in range(0, variants, height):
        calls = matrix.calls[top : top + height].to(device)
        count, terms = (len(calls), matrix.samples)[:: 1 if over_samples else -1]
        places = (top, 0) if over_samples else (0, top // BLOCK)
        launch(
            both_ways,
            (triton.cdiv(rows, ROWS), triton.cdiv(count, tile)),
            *(calls, factors.limbs, factors.scales, sums, int(plane), stride),
            *(rows, factors.limbs.shape[1], width, count, terms, *places),
            OVER_SAMPLES=over_samples,
            TILE=tile,
            ROWS=ROWS,
        )
    # Atomic additions could come in any order, and a product's cannot.
    owned = factors.owners == torch.arange(len(factors.values), device=device)[:, None]
    return owned.double() @ sums


@triton.jit(do_not_specialize=NUMBERS, do_not_specialize_on_alignment=["calls"])
def both_ways(
    calls: tl.tensor,  # (variants, stride)
    limbs: tl.tensor,  # (rows, blocks, BLOCK)
    scales: tl.tensor,  # (rows, blocks)
    sums: tl.tensor,  # (rows, width)
    plane: int,
    stride: int,
    rows: int,
    blocks: int,
    width: int,
    count: int,  # the results that these calls add to, from `left` on
    terms: int,  # what each of those sums over, with the factors from block `top` on
    left: int,
    top: int,
    OVER_SAMPLES: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    own = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[None, :]
    results = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    # Two bits for each code: its value in the plane.
    values = tl.where(plane == 0, 0b10010100, tl.where(plane == 1, 0b01000000, 0b00000100))
    first, total = tl.minimum(own, rows - 1) * blocks + top, tl.zeros((TILE, ROWS), tl.float64)
    for block in range(tl.cdiv(terms, BLOCK_TERMS)):
        whole = tl.zeros((TILE, ROWS), tl.int32)
        for start in range(0, BLOCK_TERMS, TERMS):
            within = start + tl.arange(0, TERMS)
            # Beyond the end the limbs are 0, and the results are dropped.
            term = tl.minimum(within + block * BLOCK_TERMS, terms - 1)[None, :]
            result = tl.minimum(results, count - 1)
            variant, sample = (result, term) if OVER_SAMPLES else (term, result)
            codes = tl.load(calls + (variant * stride + (sample >> 2))) >> 2 * (sample & 3) & 3
            weights = tl.load(limbs + (first + block) * BLOCK_TERMS + within[:, None])
            counts = (values >> 2 * codes & 3).to(tl.int8)
            whole = tl.dot(counts, weights, whole, out_dtype=tl.int32)
        total += whole.to(tl.float64) * tl.load(scales + first + block).to(tl.float64)
    target, real = sums + own * width + left + results, (own < rows) & (results < count)
    tl.store(target, tl.load(target, real) + total, real)
