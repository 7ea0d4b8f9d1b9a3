"""Prints the CPU seconds a variant of one bare step on one core, at its best."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from manygwas.system.memory import reuse_freed_memory

VARIANTS = 1024


def has_vnni() -> bool:
    return "vnni" in Path("/proc/cpuinfo").read_text()


def product(kind: str, samples: int, traits: int) -> float:
    """With whichever operand on the left is faster."""
    import torch

    torch.set_num_threads(1)
    calls = torch.randint(0, 3, (VARIANTS, -(-samples // 8) * 8), dtype=torch.int8)
    multiply: Callable[..., object] = torch._int_mm
    values = torch.randint(-128, 128, (2 * traits, calls.shape[1]), dtype=torch.int8)
    if kind == "int8" and not has_vnni():
        # torch's is then a naive loop, against which anything would look fast.
        from manygwas.compute.backend import choose_backend

        compiled = choose_backend("cpu").product
        planes = compiled.genotypes(calls, 1).called
        weights = compiled.weights(values, 1)
        return each(lambda: planes.times(weights))
    if kind == "float32":
        multiply, calls, values = torch.mm, calls.float(), torch.randn(traits, calls.shape[1])
    return min(each(lambda: multiply(calls, values.T)), each(lambda: multiply(values, calls.T)))


def decoding(path: str) -> float:
    """To float32 dosages, in a buffer that stays in the cache."""
    import bgen
    import pgenlib

    if path.endswith(".bgen"):
        return each(lambda: [one.alt_dosage[0] for one in islice(bgen.BgenReader(path), VARIANTS)])
    reader = pgenlib.PgenReader(os.fsencode(path))
    dosages = np.empty(reader.get_raw_sample_ct(), np.float32)
    return each(lambda: [reader.read_dosages(variant, dosages) for variant in range(VARIANTS)])


def each(work: Callable[[], object]) -> float:
    """The median of seven, after one to warm up."""
    times = []
    for _ in range(8):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times[1:]) / VARIANTS


if __name__ == "__main__":
    reuse_freed_memory()  # as the scan does
    kind, *rest = sys.argv[1:]
    print(decoding(*rest) if kind == "decoding" else product(kind, *map(int, rest)))
