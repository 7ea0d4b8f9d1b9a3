"""Running steps in this process, to time them without Snakemake."""

from typing import Any

from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import Run
from manygwas.steps.job import Worker


def begin(config: dict[str, Any]) -> Run:
    (run := Run(parse_config(config, "The benchmark"))).begin()
    return run


def worker(run: Run, step: str) -> Worker:
    return Worker(STEPS, STEPS[step], run.config, run.layout)
