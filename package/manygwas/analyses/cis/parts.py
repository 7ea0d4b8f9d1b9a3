"""A task in parts, each of which outlasts a kill. A part's files have its stem, and any endings."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.steps.step import Step
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)


def in_parts(
    job: Job, edges: Sequence[int], what: str, write: Callable[[int, int, Path], Any]
) -> dict[str, Any]:
    """`write` takes two edges and the stem. Gives each part's key and result, in order."""

    def work(key: str, out: Layout) -> Any:
        (folder := job.step.home(out, job.name)).mkdir(parents=True)
        return write(*parts[key], folder / key)

    parts = {f"{job.key}-{first}": (first, last) for first, last in pairwise(edges)}
    records = {key: record for key in parts if (record := job.finished(key))}
    if records:
        logger.info(f"{len(records):,} of {len(parts):,} parts were already done")
    pending = {key: last - first for key, (first, last) in parts.items() if key not in records}
    progress = Progress(what, sum(pending.values()))
    for key, count in pending.items():
        records[key] = job.make(key, partial(work, key))
        progress.advance(count)
    return {key: records[key].result for key in parts}


def gathered_stems(job: Job, step: Step) -> list[Path]:
    """Of all of a step's parts, in order."""
    tasks = job.gather(step).items()
    return [step.home(job.layout, name) / key for name, own in tasks for key in own.result]


def table_of(stem: Path, name: str) -> Path:
    return stem.with_suffix(f".{name}.parquet")


def row_groups(path: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        for number in range(file.num_row_groups):
            yield file.read_row_group(number, use_threads=False)
