"""Scanning one shard. Threads decode and test blocks while the caller's thread writes."""

import logging
import platform
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import torch

from manygwas.files import write_json
from manygwas.genotypes.index import read_index, read_rows
from manygwas.genotypes.source import Block
from manygwas.layout import Layout
from manygwas.pipeline import in_order
from manygwas.progress import Progress
from manygwas.provenance import peak_memory_mb
from manygwas.results.store import PART_VARIANTS
from manygwas.scan.engine import Scanner, Tests, block_variants, choose_backend
from manygwas.scan.operands import PanelOperands
from manygwas.scan.panel import Dither, Panel
from manygwas.scan.part import Part
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """One block of a part, against the panels of one pass."""

    part: Part
    start: int
    stop: int
    panels: dict[int, PanelOperands]
    check: bool
    last_pass: bool


def scan_shard(layout: Layout, name: str, device: str, threads: int) -> None:
    started = time.monotonic()
    plan = Plan.load(layout)
    shard = plan.shard(name)
    indexed, cohort = read_index(layout)[shard.file], PreparedCohort(layout.cohort(shard.cohort))
    passes, positions = plan.passes[shard.cohort], cohort.positions()
    backend, dither = choose_backend(device), Dither.of(plan.seed, positions)
    haploid = cohort.haploid(shard.chrom) if indexed.has_dosages else None
    scanner = Scanner(
        cohort.covariates(), cohort.read_residuals, dither, plan.filters, backend, haploid
    )
    numbers = np.load(layout.shard_numbers(shard.file), mmap_mode="r")
    span = numbers[shard.first_row : shard.last_row + 1]
    rows = shard.first_row + np.flatnonzero(span == shard.number)
    height = block_variants(len(positions), indexed.has_dosages)

    @lru_cache(maxsize=1)
    def load(pass_number: int) -> dict[int, PanelOperands]:
        return {n: scanner.load(Panel.load(cohort.panel(n))) for n in passes[pass_number]}

    def tasks() -> Iterator[Task]:
        for number, first in enumerate(range(0, len(rows), PART_VARIANTS)):
            chosen = rows[first : first + PART_VARIANTS]
            variants = read_rows(layout.variants(shard.file), chosen)
            variants = variants.append_column("variant", pa.array(indexed.first_variant + chosen))
            part = Part(layout, plan, shard, number, variants)
            for pass_number in range(len(passes)):
                for start in range(0, len(chosen), height):
                    stop, check = min(len(chosen), start + height), number == start == 0
                    last_pass = pass_number == len(passes) - 1
                    yield Task(part, start, stop, load(pass_number), check, last_pass)

    local = threading.local()

    def read(task: Task) -> tuple[Task, Block]:
        if not hasattr(local, "reader"):
            local.reader = readers.enter_context(closing(indexed.reader(layout, positions)))
        variants = task.part.variants[task.start : task.stop]
        return task, local.reader.read(variants["record"].to_numpy(), variants["allele"].to_numpy())

    def test(item: tuple[Task, Block]) -> tuple[Task, list[Tests]]:
        task, block = item
        return task, scanner.test(block, list(task.panels.values()), task.check)

    outcomes, parts, files = Counter[str](), 0, dict[str, int]()
    progress = Progress("variants scanned", len(rows))
    # Hard calls decode ten times faster than they are tested.
    decoders = threads if indexed.has_dosages else 1 + threads // 8
    with (
        ExitStack() as readers,
        ThreadPoolExecutor(decoders) as reading,
        # A block for each thread scales better than threads within each operation.
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as testing,
    ):
        blocks = in_order(reading, read, tasks(), decoders)
        for task, results in in_order(testing, test, blocks, threads):
            part, part_done = task.part, task.stop == len(task.part.variants)
            for (number, operands), tests in zip(task.panels.items(), results, strict=True):
                part.add(number, task.start, tests)
                if part_done:
                    part.write_tile(number, operands.panel)
            if task.last_pass:
                progress.advance(task.stop - task.start)
            if task.last_pass and part_done:
                outcomes.update(part.finish())
                parts += 1
                files |= {str(p.relative_to(layout.root)): p.stat().st_size for p in part.files}

    manifest = {
        "run_key": plan.key,
        "parts": parts,
        "outcomes": outcomes,
        "files": files,
        "device": str(backend.device),
        "hardware": _hardware(backend.device),
        "product": "int8" if backend.use_int8 else "float32",
        "threads": threads,
        "peak_mb": peak_memory_mb(),
        "seconds": round(time.monotonic() - started, 3),
    }
    write_json(layout.manifest(name), manifest)
    logger.info(f"{outcomes['tested']:,} of {len(rows):,} variants tested")


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
