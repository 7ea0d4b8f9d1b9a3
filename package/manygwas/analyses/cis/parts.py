"""A task in parts, each of which outlasts a kill. A part's files have its stem, and any endings."""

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


def in_parts(
    job: Job, edges: Sequence[int], what: str, write: Callable[[int, int, Path], Any]
) -> dict[str, Any]:
    """`write` takes two edges and the stem. Gives each part's key and result, in order."""

    def work(key: str, out: Layout) -> Any:
        (folder := job.step.home(out, job.name)).mkdir(parents=True)
        first, last = parts[key]
        result = write(first, last, folder / key)
        progress.advance(last - first)
        return result

    parts = {f"{job.key}-{first}": (first, last) for first, last in pairwise(edges)}
    progress = job.progress(what, {key: last - first for key, (first, last) in parts.items()})
    return {key: job.part(key, partial(work, key)) for key in parts}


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
