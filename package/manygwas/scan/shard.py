"""Running one shard: keep the parts that are already done, and scan the rest.

Two copies may run at once. Each writes the same bytes under a private name and renames them.
"""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from manygwas.errors import AccuracyError, InputError
from manygwas.genotypes.index import read_index, read_rows
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Allocator, new_bytes
from manygwas.layout import Layout
from manygwas.mixed.loading import load_model
from manygwas.pipeline import in_order
from manygwas.progress import Progress
from manygwas.provenance import peak_memory_mb
from manygwas.receipts import Record, read_record, receipt, write_record
from manygwas.results.store import PART_VARIANTS
from manygwas.scan.backend import Backend, choose_backend
from manygwas.scan.checkpoints import record_problem
from manygwas.scan.choice import for_scan
from manygwas.scan.devices import claim_device
from manygwas.scan.engine import LoadedPanel, Scanner
from manygwas.scan.interaction import Interaction
from manygwas.scan.panel import Dither, Panel
from manygwas.scan.part import Part
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort
from manygwas.scan.stream import Pass, Scanned, read_block, scan_passes

logger = logging.getLogger(__name__)

# Panels that a later part or the job's next shard may use too: by what they were loaded from and
# for, then by pass.
Loaded = dict[tuple[Any, ...], dict[int, list[LoadedPanel]]]


def scan_shard(
    layout: Layout, name: str, device: str, threads: int, scheduled_gpu: bool = False
) -> None:
    """Scan a shard, and the small ones that share its job. One that fails stops no other."""
    loaded: Loaded = {}
    finished, failures = [], []
    with ExitStack() as stack:

        @cache
        def backend() -> Backend:
            return choose_backend(stack.enter_context(claim_device(device, scheduled_gpu)))

        for shard in Plan.load(layout).job(name):
            job = ShardJob(layout, shard.name, threads, loaded)
            try:
                finished.append((job, _manifest(job, backend)))
            except (InputError, AccuracyError) as error:
                failures.append(error)
    for job, manifest in reversed(finished):  # the first shard's manifest stands for them all
        if not (failures and job.shard.name == name):
            job.commit(layout.manifest(job.shard.name), manifest)
    if failures:
        raise failures[0]


def _manifest(job: "ShardJob", backend: Callable[[], Backend]) -> Record:
    parts = range(-(-job.shard.variants // PART_VARIANTS))
    records = {number: record for number in parts if (record := job.reusable(number))}
    if records:
        logger.info(f"{len(records):,} of {len(parts):,} parts were already done")
    if pending := [number for number in parts if number not in records]:
        records |= dict(job.scan(pending, backend()))

    outcomes = Counter[str]()
    for record in records.values():
        outcomes.update(record["outcomes"])
    logger.info(
        f"{outcomes['tested']:,} of {job.shard.variants:,} variants tested in {job.shard.name}"
    )
    return {
        "parts": len(parts),
        "outcomes": outcomes,
        "files": {name: entry for n in parts for name, entry in records[n]["files"].items()},
        "machine": records[parts[-1]]["machine"],
        "peak_mb": max(record["peak_mb"] for record in records.values()),
        "seconds": round(sum(record["seconds"] for record in records.values()), 3),
    }


class ShardJob:
    def __init__(self, layout: Layout, name: str, threads: int, loaded: Loaded) -> None:
        self._loaded = loaded
        self.layout, self.threads, self.plan = layout, threads, Plan.load(layout)
        self.shard, self._inputs = self.plan.shard(name), self._current_inputs()
        self.file = read_index(layout)[self.shard.file]
        self.cohort = PreparedCohort(layout.cohort(self.shard.cohort))
        self.passes, self.positions = self.plan.passes[self.shard.cohort], self.cohort.positions()
        numbers = np.load(layout.shard_numbers(self.shard.file), mmap_mode="r")
        span = numbers[self.shard.first_row : self.shard.last_row + 1]
        self.rows = self.shard.first_row + np.flatnonzero(span == self.shard.number)

    def part(self, number: int) -> Part:
        rows = self.rows[number * PART_VARIANTS : (number + 1) * PART_VARIANTS]
        variants = read_rows(self.layout.variants(self.shard.file), rows)
        variants = variants.append_column("variant", pa.array(self.file.first_variant + rows))
        if (kept := self.layout.kept_variants(self.shard.file)).exists():
            variants = variants.append_column("kept", [np.load(kept, mmap_mode="r")[rows]])
        return Part(self.layout, self.shard, number, variants, self.plan.keep, self.plan.bin_width)

    def reusable(self, number: int) -> Record | None:
        """The record of a part that an earlier job finished, brought up to date."""
        path = self.layout.part_record(self.shard.name, number)
        record = read_record(path)
        if record_problem(self.layout, self.shard, record):
            return None
        same_file = record["genotype_file"] == self.plan.genotype_files[self.shard.file]
        if same_file and record["selection"] == self.plan.keep.selection:
            return record
        part = self.part(number)
        if not same_file and self._read_again(part, record["packed"]) != record["genotypes"]:
            return None
        if record["selection"] != self.plan.keep.selection:
            for panel in (panel for panels in self.passes for panel in panels):
                part.reselect_hits(panel, Panel.load(self.cohort.panel(panel)))
            part.write_hits()
            record["files"] |= receipt(self.layout.root, part.files)
        return self.commit(path, record)

    def scan(self, numbers: list[int], backend: Backend) -> Iterator[tuple[int, Record]]:
        started = time.monotonic()
        self._require_current()
        self.layout.withdraw_results()  # the store is about to change
        haploid = self.cohort.haploid(self.shard.chrom) if self.file.has_dosages else None
        dither, covariates = Dither.of(self.plan.seed, self.positions), self.cohort.covariates()
        # An exact mixed model multiplies dosages of its own making.
        backend = for_scan(backend, self.file.has_dosages or self.plan.is_mixed)
        interaction = None
        if self.plan.interaction:
            interaction = Interaction(covariates, np.load(self.cohort.exposure))
        scanner = Scanner(
            covariates,
            self.cohort.read_residuals,
            dither,
            self.plan.filters,
            backend,
            haploid,
            interaction,
        )
        packed = backend.takes_packed and self.file.can_pack

        nulls = {one.panel: one for one in self.plan.nulls if one.cohort == self.shard.cohort}
        fits = [block.fits[self.shard.chrom] for block in nulls.values()]

        def load_panel(number: int) -> LoadedPanel:
            if number in nulls:
                return load_model(self.layout, self.plan, nulls[number], self.shard.chrom, scanner)
            return scanner.load(Panel.load(self.cohort.panel(number)), self.plan.screen_p)

        if (key := (*self._inputs, self.shard.cohort, backend, *fits)) not in self._loaded:
            self._loaded.clear()
        loaded = self._loaded.setdefault(key, {})

        def load(index: int) -> list[LoadedPanel]:
            if index not in loaded:
                if not backend.has_room():
                    loaded.clear()
                try:
                    loaded[index] = [load_panel(number) for number in self.passes[index]]
                except torch.OutOfMemoryError:
                    raise backend.too_small() from None
            return loaded[index]

        def write(scanned: Scanned) -> Scanned:
            part, index = scanned.request.label
            panels = zip(self.passes[index], scanned.reported, scanned.tests, strict=True)
            for number, panel, blocks in panels:
                part.write_tile(number, panel, blocks, backend)
            return scanned

        def finish(scanned: Scanned) -> tuple[int, Record]:
            part = scanned.request.label[0]
            part.write_hits()
            return part.number, {
                "outcomes": part.write_variants(),
                "files": receipt(self.layout.root, part.files),
                "packed": packed,
                "genotypes": _digest([scanned.checksums]),
                "machine": machine | {"threads": self.threads},
                "peak_mb": peak_memory_mb(),
            }

        machine = {"device": str(backend.device), "hardware": backend.hardware}
        machine["product"] = backend.product.name
        has_dosages, last = self.file.has_dosages, len(self.passes) - 1
        crew = backend.crew(self.threads, has_dosages, bool(nulls or interaction))
        variants = sum(len(self.rows[n * PART_VARIANTS :][:PART_VARIANTS]) for n in numbers)
        progress, ahead = Progress("variants scanned", variants), crew.writers - 1
        # This thread only hands work on, since a GPU finishes a part in milliseconds.
        with ThreadPoolExecutor(crew.writers) as writing:
            passes = (
                Pass(part.variants, partial(load, index), part.number == numbers[0], (part, index))
                for part in in_order(writing, self.part, numbers, ahead)
                for index in range(len(self.passes))
            )
            sizes = len(self.positions), has_dosages, crew.testers
            stream = scan_passes(
                scanner,
                lambda: self._reader(packed, backend.staging),
                passes,
                backend.block_variants(*sizes, backend.is_gpu and self._host_bytes(packed)),
                crew.testers,
                crew.decoders,
                lambda count: progress.advance(count / len(self.passes)),
            )
            with closing(stream):
                written = in_order(writing, write, stream, ahead)
                whole = (one for one in written if one.request.label[1] == last)
                for number, record in in_order(writing, finish, whole, ahead):
                    record["seconds"], started = time.monotonic() - started, time.monotonic()
                    path = self.layout.part_record(self.shard.name, number)
                    yield number, self.commit(path, record)

    def commit(self, path: Path, content: Record) -> Record:
        self._require_current()
        record = content | {"key": self.shard.key, "selection": self.plan.keep.selection}
        record["genotype_file"] = self.plan.genotype_files[self.shard.file]
        write_record(path, record)
        return record

    def _reader(self, packed: bool, allocate: Allocator) -> Any:
        return self.file.scan_reader(self.layout, self.positions, allocate, packed)

    def _host_bytes(self, packed: bool) -> int:
        """For each variant of a block. Packed calls bring the file's unwanted samples along, and
        what does not come in its file's own width goes through several copies in floating point."""
        with closing(self._reader(packed, new_bytes)) as reader:
            block = read_block(
                reader, read_rows(self.layout.variants(self.shard.file), self.rows[:1])
            )
        if isinstance(block, PackedBlock):
            return block.data.nbytes
        return block.samples * (2 if block.padded.itemsize == 2 else 16)

    def _read_again(self, part: Part, packed: bool) -> str:
        """The run key samples a large genotype file. If that file is not the very one that a part
        was read from, the part stands only if its own genotypes prove to be the same."""
        height = max(1, 2**23 // len(self.positions))
        with closing(self._reader(packed, new_bytes)) as reader:
            starts = range(0, len(part.variants), height)
            blocks = (read_block(reader, part.variants[start : start + height]) for start in starts)
            return _digest(block.checksums() for block in blocks)

    def _current_inputs(self) -> list[Any]:
        """Changes when another run replaces what this job is reading."""
        with suppress(OSError):
            return [hash(path.read_bytes()) for path in (self.layout.plan, self.layout.prep)]
        return []

    def _require_current(self) -> None:
        if self._current_inputs() != self._inputs:
            raise InputError(
                f"{self.layout.root} was planned again while shard {self.shard.name} was running, "
                "so it stopped. Run again."
            )


def _digest(checksums: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(np.hstack(list(checksums)).data).hexdigest()[:16]
