"""Timing whole workflows, peers and bare products, each in CPU seconds on the same cores."""

import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import yaml

from manygwas.files import read_json


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mb: int  # of the whole process tree, sampled


@dataclass(frozen=True)
class WorkflowCost:
    cost: Cost
    peak_mb: int  # of the largest shard
    store_bytes: int
    run: dict[str, Any]


def timed(command: Sequence[object], cores: int, folder: Path, env: Mapping[str, str] = {}) -> Cost:
    """Of a command and all its descendants, held to the first few cores."""

    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    allowed = sorted(os.sched_getaffinity(0))[:cores]
    cpu, wall = children(), time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as printed:
        process = psutil.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | dict(env),
            stdout=printed,
            stderr=printed,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.1)
        if process.returncode:
            printed.seek(0)
            raise SystemExit(f"{command} failed:\n{printed.read()}")
    return Cost(children() - cpu, time.perf_counter() - wall, peak // 2**20)


def workflow(
    folder: Path, config: dict[str, Any], cores: int = 1, env: Mapping[str, str] = {}
) -> WorkflowCost:
    """`manygwas run` from nothing, Snakemake and every rule included."""
    output = folder / "results"
    shutil.rmtree(output, ignore_errors=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"output": str(output)}))
    command = [sys.executable, "-m", "manygwas", "run", "config.yaml", "--cores", cores]
    cost = timed(command, cores, folder, env)
    run = read_json(output / "run.json")
    stored = sum(path.stat().st_size for path in output.glob("store/**/*.parquet"))
    return WorkflowCost(cost, max(shard["peak_mb"] for shard in run["shards"]), stored, run)


def bare_product(kind: str, samples: int, traits: int) -> float:
    """CPU seconds a variant for the product alone, on one core: the median of five."""
    torch.set_num_threads(1)
    calls = torch.randint(0, 3, (1024, -(-samples // 8) * 8), dtype=torch.int8)
    if kind == "int8":
        limbs = torch.randint(-128, 128, (2 * traits, calls.shape[1]), dtype=torch.int8)
        return _median_seconds(lambda: torch._int_mm(calls, limbs.T)) / len(calls)
    dosages, values = calls.float(), torch.randn(calls.shape[1], traits)
    return _median_seconds(lambda: dosages @ values) / len(calls)


def _median_seconds(work: Callable[[], object]) -> float:
    work()
    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return sorted(times)[2]
