"""One step of a mixed model in a process of its own, which writes its CPU time to `seconds`."""

import json
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from direct import begin, worker
from manygwas.analyses.scan.mixed import nulls
from manygwas.analyses.scan.steps import FIT_NULL
from manygwas.compute.choice import for_relationship
from manygwas.kernels.relationship import WHOLE, Streamed
from manygwas.kernels.rounded import InIntegers
from manygwas.steps.job import discard
from manygwas.steps.tasks import Schedule
from manygwas.system.files import read_json
from manygwas.system.memory import reuse_freed_memory


def streamed_fit(results: str) -> Callable[[], object]:
    run = begin(read_json(Path(results, "records/attempt.json"))["config"])
    discard(run.layout, FIT_NULL)
    mock.patch.object(nulls, "holds_dense", return_value=False).start()
    [block] = Schedule.load(run.layout, FIT_NULL).keys
    return lambda: worker(run, FIT_NULL.name).run_tasks(block)


def fit(results: str, killed_at: str) -> Callable[[], object]:
    """Goes on from what is there, and counts in `products`. It kills itself after that many."""
    run = begin(read_json(Path(results, "records/attempt.json"))["config"])
    [block], real, sizes = Schedule.load(run.layout, FIT_NULL).keys, InIntegers.times, []

    def times(matrix: InIntegers, vectors: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        found = real(matrix, vectors, *others)
        sizes.append(len(vectors))
        counts = {"products": len(sizes), "vectors": sum(sizes), "seconds": time.process_time()}
        Path("products").write_text(json.dumps(counts))
        if len(sizes) == int(killed_at):
            signal.raise_signal(signal.SIGKILL)
        return found

    mock.patch.object(InIntegers, "times", times).start()
    return lambda: worker(run, FIT_NULL.name).run_tasks(block)


def product(bed: str, samples: str, vectors: str, rough: str) -> Callable[[], object]:
    size, count = int(samples), int(vectors)
    calls = torch.from_numpy(np.memmap(bed, np.uint8, "c", offset=3).reshape(-1, -(-size // 4)))
    frequency, chromosome = (
        torch.full((len(calls),), 0.25),
        torch.zeros(len(calls), dtype=torch.int64),
    )
    matrix = for_relationship(Streamed(calls, size, frequency, chromosome))
    rows, whole = torch.randn(count, size, dtype=torch.float64), torch.full((count,), WHOLE)
    calls[:, ::4096].sum()  # maps the file, as a fit's first product would
    return lambda: matrix.times(rows, whole, torch.full((count,), rough == "1"))


if __name__ == "__main__":
    reuse_freed_memory()
    torch.set_num_threads(1)
    steps: dict[str, Callable] = {"streamed-fit": streamed_fit, "fit": fit, "product": product}
    work = steps[sys.argv[1]](*sys.argv[2:])
    start = time.process_time()
    work()
    Path("seconds").write_text(str(time.process_time() - start))
