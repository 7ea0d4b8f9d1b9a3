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
LEAST_LINKED, LEAST_RACED = 2**19, 2**38
BASIS_ROWS = 20  # that the covariates add to the traits, about
NARROW_TRAITS = 2  # which have few rows even if they are binary
# Each operand is then several times the L2 cache, as in a scan.
RACED_SAMPLES, RACED_TRAITS, RACED_VARIANTS = 8192, 512, 192
FEW, MANY = 0.12, 0.45  # shares of entries. A genotyping array's remainders have about the first.


@dataclass(frozen=True)
class Size:
    samples: int
    traits: int
    variants: int


def fastest(usual: Product, size: Size) -> Product:
    each, is_narrow = size.samples * (size.traits + BASIS_ROWS), size.traits <= NARROW_TRAITS
    if each < LEAST_LINKED or not library.candidates():
        return usual
    if each * size.variants >= LEAST_RACED:
        return _raced(min(size.samples, RACED_SAMPLES), min(size.traits, RACED_TRAITS), is_narrow)
    if isinstance(usual, CompiledProduct):
        return LinkedProduct(
            usual.library, 0.3 if usual.library.digit_bits == 8 else 0.4, is_narrow
        )
    return usual


@cache
def _raced(samples: int, traits: int, is_narrow: bool) -> Product:
    """The builds with each other, and the best with its own differences and with torch."""
    random, everyone = np.random.default_rng(0), torch.arange(samples)
    integers = random.integers(-(2**14), 2**14, (traits + BASIS_ROWS, samples), np.int32)
    draws = random.random((RACED_VARIANTS, -(-samples // 4), 4), np.float32)
    bits = np.array([1, 4, 16, 64], np.uint8)
    packed = {share: torch.from_numpy(~((draws < share) @ bits)) for share in (FEW, MANY)}

    def seconds(product: Product, *shares: float) -> np.ndarray:
        """By this thread's own clock, since a busy machine would otherwise decide the race."""
        weights, times = product.weights(torch.from_numpy(integers), 2), []
        for share in 2 * shares:
            start = time.thread_time()
            product.unpacked(packed[share], everyone).called.times(weights)
            times.append(time.thread_time() - start)
        return np.reshape(times, (2, -1)).min(axis=0)

    builds, threads = library.candidates(), torch.get_num_threads()
    # The portable build is the last, and never beats one that was made for the processor.
    builds = builds[:1] if library.is_limited() else builds[:-1] or builds
    torch.set_num_threads(1)
    try:
        dense = [seconds(CompiledProduct(build), MANY)[0] for build in builds]
        best = builds[np.argmin(dense)]
        few, many = seconds(LinkedProduct(best, 1), FEW, MANY)
        if not library.is_limited():
            plain = TorchProduct(int8_is_best(torch.device("cpu")))
            if seconds(plain, MANY)[0] < min(*dense, few):
                return plain
    finally:
        torch.set_num_threads(threads)
    return LinkedProduct(best, min(dense) * (MANY - FEW) / max(many - few, many / 2), is_narrow)
