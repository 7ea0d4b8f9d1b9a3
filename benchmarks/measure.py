"""Timing whole workflows, peers and bare products, each in CPU seconds on the same cores."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from manygwas.files import read_json


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float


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
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | dict(env),
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return Cost(children() - cpu, time.perf_counter() - wall)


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
