"""Tile sizes, and the one way to start a kernel."""

import threading
from typing import Any

import numpy as np
import triton
import triton.language as tl

INTERPRETED: bool = triton.knobs.runtime.interpret
# Variants are padded to whole tiles and samples to whole runs, so that products need no masks.
TILE, RUN = 128, tl.constexpr(128)
# An int32 holds this many products of two signed bytes.
SEGMENT = tl.constexpr(2**16)
INTERPRETED_TILE = 4096

_launching = threading.Lock()  # the interpreter keeps its state in globals


def tile_of(variants: int, usual: int = TILE) -> int:
    """The interpreter pays for each program and little for its size, so its tiles are large."""
    if not INTERPRETED:
        return usual
    return min(max(TILE, triton.next_power_of_2(variants)), INTERPRETED_TILE)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """On the current stream. A fused multiply-add would round once where a CPU rounds twice."""
    with _launching, np.errstate(all="ignore"):
        kernel[grid](*arguments, **constants, enable_fp_fusion=False)
