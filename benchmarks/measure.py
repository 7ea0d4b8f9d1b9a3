"""Timing whole workflows, peers and bare products, each in CPU seconds on the same cores."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from manygwas.analyses.scan.steps import SCAN
from manygwas.steps.layout import Layout
from manygwas.steps.tasks import Task
from manygwas.system.files import read_json
from synthetic import Inputs

Row = tuple[str, ...]  # what, the figure, and perhaps its target
LIMITS = "_MAX_CPU_ISA", "_ENABLE_INSTRUCTIONS", "_CPU_CAPABILITY"  # of oneDNN, MKL and torch


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mb: int  # of the whole process tree, sampled


@dataclass(frozen=True)
class WorkflowCost:
    cost: Cost
    peak_mb: int  # of the largest shard
    asked_mb: int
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


def save_config(folder: Path, config: dict[str, Any], fresh: bool = True) -> Path:
    """Gives the results folder."""
    for name in ("results", "results-private") if fresh else ():
        shutil.rmtree(folder / name, ignore_errors=True)
    output = folder / "results"
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"output": str(output)}))
    return output


def workflow(
    folder: Path,
    config: dict[str, Any],
    cores: int = 1,
    env: Mapping[str, str] = {},
    fresh: bool = True,
) -> WorkflowCost:
    """`manygwas run`, by default from nothing, Snakemake and every rule included."""
    output = save_config(folder, config, fresh)
    command = [sys.executable, "-m", "manygwas", "run", "config.yaml", "--cores", cores]
    cost = timed(command, cores, folder, env)
    run = read_json(output / "run.json")
    stored = sum(path.stat().st_size for path in output.glob("store/**/*.parquet"))
    tasks = (Task.load(Layout(output, output), SCAN, shard["name"]) for shard in run["shards"])
    asked = max(task.cost.mem_mb for task in tasks)
    return WorkflowCost(cost, max(shard["peak_mb"] for shard in run["shards"]), asked, stored, run)


def config(inputs: Inputs, genotypes: Path, traits: Path, **scan: object) -> dict[str, Any]:
    return {
        "genotypes": {"path": str(genotypes)},
        "phenotypes": {"path": str(traits)},
        "covariates": {"path": str(inputs.covariate_table())},
        "scan": {"device": "cpu", **scan},
    }


def baseline(*arguments: object) -> float:
    """CPU seconds a variant for a bare step in baselines.py, with the widest instructions."""
    command = [sys.executable, Path(__file__).with_name("baselines.py"), *arguments]
    core = min(os.sched_getaffinity(0))
    return float(
        subprocess.check_output(
            list(map(str, command)),
            env={key: value for key, value in os.environ.items() if not key.endswith(LIMITS)},
            preexec_fn=lambda: os.sched_setaffinity(0, [core]),
        )
    )
