"""Prints the CPU seconds a variant of one bare step on one core, at its best."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from manygwas.system.memory import reuse_freed_memory

VARIANTS = 1024


def product(samples: int, traits: int) -> float:
    """In float32, with whichever operand on the left is faster."""
    import torch

    torch.set_num_threads(1)
    calls = torch.randint(0, 3, (VARIANTS, -(-samples // 8) * 8)).float()
    values = torch.randn(traits, calls.shape[1])
    return min(each(lambda: calls @ values.T), each(lambda: values @ calls.T))


def plain_scan(path: str, samples: int, traits: int) -> float:
    """As TorchGWAS describes its own: decode, standardise, multiply in float32, write beta and t.

    The traits are taken as standardised residuals, and the genotypes are not adjusted.
    """
    import pgenlib
    import torch

    torch.set_num_threads(1)
    reader = pgenlib.PgenReader(os.fsencode(path), samples)
    calls, values = np.empty((VARIANTS, samples), np.int8), torch.randn(samples, traits)

    def block() -> None:
        reader.read_range(0, VARIANTS, calls)
        dosages = torch.from_numpy(calls).float()
        dosages -= dosages.mean(1, keepdim=True)
        deviation = dosages.norm(dim=1, keepdim=True) / samples**0.5
        r = dosages.div_(deviation) @ values / samples
        for statistic in (r / deviation, r * ((samples - 2) / (1 - r * r)).sqrt()):
            written.write(statistic.numpy().data)

    with tempfile.TemporaryFile(dir=Path(path).parent) as written:
        return each(block)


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
    """The median of three, after one to warm up."""
    times = []
    for _ in range(4):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times[1:]) / VARIANTS


if __name__ == "__main__":
    reuse_freed_memory()  # as the scan does
    name, *rest = sys.argv[1:]
    print(globals()[name](*(int(word) if word.isdigit() else word for word in rest)))
