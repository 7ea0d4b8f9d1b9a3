"""Which product a scan takes on a CPU. All give the same integers, so only speed is at stake."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from manygwas.kernels.compiled import library
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.probe import int8_is_best

Product = TorchProduct | CompiledProduct

# In multiply-adds: a variant's dense product, below which choosing its parents cannot pay, and a
# scan's, below which a race cannot.
LEAST_LINKED, LEAST_RACED = 2**17, 2**38
BASIS_ROWS, USUAL_BREAKEVEN = 20, 0.3
# Each operand is then several times the L2 cache, as in a scan.
RACED_SAMPLES, RACED_TRAITS, RACED_VARIANTS = 8192, 512, 192
# Shares of a plane that are not zero: in the race, and in the remainders of a genotyping array.
RACED_SHARE, ARRAY_SHARE = 0.25, 0.15


@dataclass(frozen=True)
class Size:
    samples: int
    traits: int
    variants: int


def fastest(usual: Product, size: Size) -> Product:
    each = size.samples * (size.traits + BASIS_ROWS)
    if each < LEAST_LINKED or not library.candidates():
        return usual
    if each * size.variants >= LEAST_RACED:
        return _raced(min(size.samples, RACED_SAMPLES), min(size.traits, RACED_TRAITS))
    if isinstance(usual, CompiledProduct):
        return LinkedProduct(usual.library, USUAL_BREAKEVEN)
    return usual


@cache
def _raced(samples: int, traits: int) -> Product:
    """The builds with each other, the best with torch, and its differences with its dense product."""
    random, everyone = np.random.default_rng(0), torch.arange(samples)
    integers = torch.from_numpy(random.integers(-(2**14), 2**14, (traits + BASIS_ROWS, samples), "i4"))
    ones = random.random((RACED_VARIANTS, -(-samples // 4), 4), np.float32) < RACED_SHARE
    packed = torch.from_numpy(~(ones @ np.array([1, 4, 16, 64], np.uint8)))

    def seconds(product: Product) -> float:
        """By this thread's own clock, since a busy machine would otherwise decide the race."""
        weights, times = product.weights(integers, 2), []
        for _ in range(2):
            start = time.thread_time()
            product.unpacked(packed, everyone).called.times(weights)
            times.append(time.thread_time() - start)
        return min(times)

    builds, threads = library.candidates(), torch.get_num_threads()
    builds = builds[:1] if library.is_limited() else builds[:-1] or builds
    torch.set_num_threads(1)
    try:
        dense, best = min(((seconds(CompiledProduct(one)), one) for one in builds), key=lambda x: x[0])
        listed = seconds(LinkedProduct(best, 1)) / RACED_SHARE
        if not library.is_limited():
            plain = TorchProduct(int8_is_best(torch.device("cpu")))
            if seconds(plain) < min(dense, listed * ARRAY_SHARE):
                return plain
    finally:
        torch.set_num_threads(threads)
    return LinkedProduct(best, dense / listed)
