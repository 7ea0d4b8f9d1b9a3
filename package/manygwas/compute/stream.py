"""Streaming blocks through the engine: threads decode and test while the caller writes."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from manygwas.compute.engine import LoadedPanel, Scanner, Tests
from manygwas.compute.panel import Panel
from manygwas.system.threads import in_order


@dataclass(frozen=True)
class Pass:
    """Some variants, to be tested against the panels that fit in memory together."""

    variants: pa.Table  # rows of the index
    # Called only when its blocks' turn comes, so that queued passes keep no panel loaded.
    panels: Callable[[], Sequence[LoadedPanel]]
    check: bool  # whether to check its first block against float64
    label: Any  # the caller's own


@dataclass(frozen=True)
class Passed:
    request: Pass
    reported: list[Panel]
    tests: list[list[Tests]]  # by panel, then by block
    checksums: np.ndarray  # of each variant's genotypes


def scan_passes(
    scanner: Scanner,
    open_reader: Callable[[], Any],
    passes: Iterable[Pass],
    height: int,
    threads: int,
    decoders: int,
    advance: Callable[[int], None],
) -> Generator[Passed, None, None]:
    local = threading.local()

    def read(item: tuple[Pass, int]) -> tuple[Pass, int, Any, np.ndarray]:
        request, start = item
        if not hasattr(local, "reader"):
            local.reader = readers.enter_context(closing(open_reader()))
        block = read_block(local.reader, request.variants[start : start + height])
        return request, start, block, block.checksums()

    def test(item: tuple[Any, ...]) -> tuple[Pass, list[Panel], list[Tests], np.ndarray]:
        request, start, block, checksums, panels = item
        tests = scanner.test(block, panels, request.check and not start)
        return request, [panel.reported for panel in panels], tests, checksums

    with (
        ExitStack() as readers,
        ThreadPoolExecutor(decoders) as reading,
        # A block for each thread scales better than threads within each operation.
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as testing,
    ):
        starts = ((one, start) for one in passes for start in range(0, len(one.variants), height))
        blocks: list[list[Tests]] = []
        sums: list[np.ndarray] = []
        ready = ((*item, item[0].panels()) for item in in_order(reading, read, starts, decoders))
        for request, reported, tests, checksums in in_order(testing, test, ready, threads):
            blocks.append(tests)
            sums.append(checksums)
            advance(len(checksums))
            if sum(map(len, sums)) == len(request.variants):
                by_panel = list(map(list, zip(*blocks, strict=True)))
                yield Passed(request, reported, by_panel, np.hstack(sums))
                blocks, sums = [], []


def read_block(reader: Any, variants: pa.Table) -> Any:
    return reader.read(variants["record"].to_numpy(), variants["allele"].to_numpy())
