"""One step of a mixed model in a process of its own, which writes its CPU time to `seconds`."""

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
from manygwas.kernels.relationship import WHOLE, Streamed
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


def product(bed: str, samples: str, vectors: str) -> Callable[[], object]:
    size, count = int(samples), int(vectors)
    calls = torch.from_numpy(np.memmap(bed, np.uint8, "c", offset=3).reshape(-1, -(-size // 4)))
    frequency, chromosome = (
        torch.full((len(calls),), 0.25),
        torch.zeros(len(calls), dtype=torch.int64),
    )
    relationship, rows = Streamed(calls, size, frequency, chromosome), torch.randn(count, size)
    return lambda: relationship.times(rows, torch.full((count,), WHOLE))


if __name__ == "__main__":
    reuse_freed_memory()
    torch.set_num_threads(1)
    work = streamed_fit(*sys.argv[2:]) if sys.argv[1] == "streamed-fit" else product(*sys.argv[2:])
    start = time.process_time()
    work()
    Path("seconds").write_text(str(time.process_time() - start))
