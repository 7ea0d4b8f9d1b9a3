"""The start-up probe: which exact product is this device good at?"""

import time

import torch
from torch import Tensor

from manygwas.errors import AccuracyError
from manygwas.kernels.product import multiply, split


def int8_is_best(device: torch.device) -> bool:
    """Whether the int8 product is exact on this device and faster than the float32 fallback.

    Without VNNI, `torch._int_mm` may be a naive loop, or may saturate its 16-bit pair sums
    without a word. The answer affects speed only, since both products give the same integers.
    """
    generator = torch.Generator().manual_seed(0)
    integers = torch.randint(-32896, 32640, (64, 2048), generator=generator, dtype=torch.int32)
    calls = torch.randint(0, 3, (128, 2048), generator=generator, dtype=torch.int8)
    digits = torch.randint(-128, 128, (128, 2048), generator=generator, dtype=torch.int8)
    # The extremes are what saturates.
    integers[0], integers[1], calls[0], digits[0], digits[1] = 32639, -32896, 2, 127, -128

    # On one thread and by its own clock, since a busy machine would otherwise decide the race.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        int8_seconds = max(_seconds(integers, plane, True, device) for plane in (calls, digits))
        if device.type == "cuda" and int8_seconds < float("inf"):
            return True  # so small a product times only the kernel launches
        float32_seconds = _seconds(integers, calls, False, device)
    finally:
        torch.set_num_threads(threads)
    if min(int8_seconds, float32_seconds) == float("inf"):
        raise AccuracyError(
            f"Neither the int8 nor the float32 matrix product is exact on {device}. Turn off "
            "reduced precision (TF32 or bfloat16), or run on another device."
        )
    # A naive loop is many times slower; the margin keeps timing noise from deciding.
    return int8_seconds <= 2 * float32_seconds and int8_seconds < float("inf")


def _seconds(integers: Tensor, plane: Tensor, use_int8: bool, device: torch.device) -> float:
    """The best time of one product, or infinity if its answer is wrong."""
    expected = integers.double() @ plane.double().T
    weights, plane = split(integers.to(device), 2, use_int8), plane.to(device)
    best = float("inf")
    for _ in range(5):
        start = time.thread_time()
        try:
            found = multiply(weights, [plane]).cpu()
        except RuntimeError:  # no such kernel for this device
            return float("inf")
        best = min(best, time.thread_time() - start)
        if not torch.equal(found, expected):
            return float("inf")
    return best
