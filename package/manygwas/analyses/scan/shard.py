"""Scanning one shard: each of its parts, against the panels that it has no tile of yet."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from manygwas.analyses.prepare.diploid import diploid_samples
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.loading import load_model
from manygwas.analyses.scan.mixed.stored import StoredNull
from manygwas.analyses.scan.part import Part
from manygwas.analyses.scan.plan import Machine, Plan, Scanned, Shard
from manygwas.compute.backend import Backend
from manygwas.compute.choice import for_scan
from manygwas.compute.engine import LoadedPanel, Scanner
from manygwas.compute.equilibrium import Equilibrium
from manygwas.compute.interaction import Interaction
from manygwas.compute.panel import Dither, Panel
from manygwas.compute.race import Size
from manygwas.compute.stream import Pass, Passed, read_block, scan_passes
from manygwas.genotypes.index import read_rows
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Allocator, new_bytes
from manygwas.steps.job import Job
from manygwas.steps.provenance import peak_memory_mb
from manygwas.store.tiles import Store
from manygwas.system.files import digest_of, from_json
from manygwas.system.progress import Progress
from manygwas.system.threads import in_order

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tile:
    """What the journal keeps of one."""

    genotypes: str  # a digest of those that it was made from
    packed: bool  # whether they were read so
    fingerprint: list[int]  # of their file
    selection: list[float]  # of its hits
    machine: Machine
    withheld: list[int] = field(default_factory=list)  # the traits whose null models had failed


def scan_shard(job: Job[ScanLayout]) -> Scanned:
    scan = ShardScan(job)
    shard = scan.shard
    pending = {number: scan.missing_panels(number) for number in range(shard.parts)}
    if done := [number for number, panels in pending.items() if not panels]:
        logger.info(f"{len(done):,} of {shard.parts:,} parts were already done")
    parts = {number: scan.join(number) for number in done}
    if pending := {number: panels for number, panels in pending.items() if panels}:
        parts |= scan.scan(pending, job.worker.backend)
    outcomes = Counter[str]()
    for part in parts.values():
        outcomes.update(part.outcomes)
    logger.info(f"{outcomes['tested']:,} of {shard.variants:,} variants tested in {shard.name}")
    peak, seconds = max(p.peak_mb for p in parts.values()), sum(p.seconds for p in parts.values())
    return Scanned(outcomes, parts[shard.parts - 1].machine, peak, round(seconds, 3))


class ShardScan:
    def __init__(self, job: Job[ScanLayout]) -> None:
        self.job, self.layout, self.shard = job, job.layout, job.spec(Shard)
        shared, layout, shard = job.worker.shared, job.layout, self.shard
        if not shared:
            shared["inputs"] = Plan.load(layout), layout.files(), np.load(layout.trait_numbers)
        self.plan, index, self.numbers = shared["inputs"]
        self.file, self.cohort = index[shard.file], layout.cohort(shard.cohort)
        self.panels, self.positions = self.plan.cohorts[shard.cohort], self.cohort.positions()
        self._withheld = defaultdict[int, list[int]](list)  # by panel
        for panel, task in self.panels.nulls.items():
            self._withheld[panel] = StoredNull(layout, task).estimates().failed
        numbers = np.load(layout.shard_numbers(shard.file), mmap_mode="r")
        span = numbers[shard.first_row : shard.last_row + 1]
        self.rows = shard.first_row + np.flatnonzero(span == shard.number)
        self._tiles: dict[int, dict[int, Tile]] = defaultdict(dict)  # by part and panel
        self._since = time.monotonic()

    def part(self, number: int) -> Part:
        rows = self.rows[self.shard.span(number)]
        variants = read_rows(self.file.table, rows)
        variants = variants.append_column("variant", pa.array(self.file.first_variant + rows))
        if self.plan.keeps_variants:
            kept = np.load(self.layout.kept_variants(self.shard.file), mmap_mode="r")
            variants = variants.append_column("kept", [kept[rows]])
        return Part(self.shard, number, variants, self.plan, self.numbers)

    def missing_panels(self, number: int) -> set[int]:
        """Those with no tile of this part. The others' hits are brought up to date."""
        missing, part = set(), cache(partial(self.part, number))
        genotypes = cache(lambda packed: self._read_again(part(), packed))

        def stands(tile: Tile, panel: int) -> bool:
            return tile.withheld == self._withheld[panel] and (
                tile.fingerprint == self.file.fingerprint
                or genotypes(tile.packed) == tile.genotypes
            )

        for panel, panel_key in self.panels.keys.items():
            record = self.job.finished(key := self.shard.tile_key(number, panel_key))
            tile = record and from_json(Tile, record.result)
            if not tile or not stands(tile, panel):
                missing.add(panel)
                continue
            self._tiles[number][panel] = tile
            if tile.selection != self.plan.keep.selection and panel not in self.panels.tiers:
                traits, store = Panel.load(self.cohort.panel(panel)), Store(self.layout.store, "")
                path = self.job.locate(store.tile(self.shard.name, number, panel))
                key = digest_of([key, self.plan.keep.selection, tile.genotypes, *tile.withheld])
                self.job.part(key, partial(part().select_again, panel, traits, path))
        return missing

    def join(self, number: int, part: Part | None = None) -> Scanned:
        tiles = [tile for _, tile in sorted(self._tiles[number].items())]

        def write(out: ScanLayout) -> Scanned:
            tiers = dict.fromkeys(self.panels.keys, 0) | self.panels.tiers
            outcomes = (part or self.part(number)).join(tiers, self.job.locate, self.layout, out)
            seconds, self._since = time.monotonic() - self._since, time.monotonic()
            return Scanned(outcomes, tiles[-1].machine, peak_memory_mb(), seconds)

        key = digest_of([self.shard.hits_key, number, [tile.genotypes for tile in tiles]])
        return self.job.part(key, write, Scanned)

    def scan(self, pending: dict[int, set[int]], backend: Backend) -> dict[int, Scanned]:
        """`pending` has the panels to scan, by part."""
        self._since = time.monotonic()
        has_dosages, threads = self.file.has_dosages, self.job.threads
        size = Size(len(self.positions), self._traits_in(pending), self.file.variants)
        # An exact mixed model multiplies dosages of its own making.
        backend = for_scan(backend, has_dosages or self.plan.is_mixed, size)
        scanner, packed = self._scanner(backend), backend.takes_packed and self.file.can_pack
        load = self._loader(scanner)
        machine = Machine(str(backend.device), backend.hardware, backend.product.name, threads)
        passes = {
            number: [some for each in self.panels.passes if (some := [n for n in each if n in own])]
            for number, own in pending.items()
        }

        def write(tested: Passed) -> Pass:
            part, panels = tested.request.label
            genotypes, selection = _digest([tested.checksums]), self.plan.keep.selection

            def write_tile(number: int, *tests: Any) -> Tile:
                part.write_tile(number, *tests)
                withheld = self._withheld[number]
                tile = Tile(genotypes, packed, self.file.fingerprint, selection, machine, withheld)
                self._tiles[part.number][number] = tile
                return tile

            for number, panel, blocks in zip(panels, tested.reported, tested.tests, strict=True):
                key = self.shard.tile_key(part.number, self.panels.keys[number])
                self.job.make(key, partial(write_tile, number, panel, blocks, backend))
            return tested.request

        crew = backend.crew(threads, has_dosages, bool(self.panels.nulls or self.plan.interaction))
        sizes = {n: len(self.shard.span(n)) for n in pending}
        progress, ahead = Progress("variants scanned", sum(sizes.values())), crew.writers - 1
        share = progress.total / sum(size * len(passes[n]) for n, size in sizes.items())
        # This thread only hands work on, since a GPU finishes a part in milliseconds.
        with ThreadPoolExecutor(crew.writers) as writing:
            requests = (
                Pass(part.variants, partial(load, some), part.number == min(pending), (part, some))
                for part in in_order(writing, self.part, pending, ahead)
                for some in passes[part.number]
            )
            shape = len(self.positions), has_dosages, crew.testers
            stream = scan_passes(
                scanner,
                lambda: self._reader(packed, backend.staging),
                requests,
                backend.block_variants(*shape, backend.is_gpu and self._host_bytes(packed)),
                crew.testers,
                crew.decoders,
                lambda count: progress.advance(count * share),
            )
            with closing(stream):
                labels = (request.label for request in in_order(writing, write, stream, ahead))
                whole = (part for part, some in labels if some == passes[part.number][-1])
                joined = in_order(writing, lambda part: self.join(part.number, part), whole, ahead)
                return dict(zip(pending, joined, strict=True))

    def _traits_in(self, pending: dict[int, set[int]]) -> int:
        """A few traits that are added to many have another fastest product."""
        if len(panels := set().union(*pending.values())) == len(self.panels.keys):
            return len(self.numbers)
        return sum(Panel.count_traits(self.cohort.panel(number)) for number in panels)

    def _scanner(self, backend: Backend) -> Scanner:
        haploid = self.cohort.haploid(self.shard.chrom) if self.file.has_dosages else None
        dither, covariates = Dither.of(self.plan.seed, self.positions), self.cohort.covariates()
        interaction = None
        if self.plan.interaction:
            interaction = Interaction(covariates, np.load(self.cohort.exposure))
        read, filters = self.cohort.read_residuals, self.plan.filters
        return Scanner(covariates, read, dither, filters, backend, haploid, interaction)

    def _loader(self, scanner: Scanner) -> Callable[[list[int]], list[LoadedPanel]]:
        """It keeps the panels that a later part or the job's next shard may use too."""
        shared, backend, left_out = self.job.worker.shared, scanner.backend, self.shard.left_out
        shard, min_hwe_p = self.shard, self.plan.filters.min_hwe_p or 0
        diploid = np.zeros(0, bool)
        if min_hwe_p:
            diploid = diploid_samples(self.layout, shard.cohort, shard.file, shard.chrom)
        wanted = shard.cohort, backend, left_out, diploid.tobytes()
        if shared.get("loaded for") != wanted:
            shared |= {"loaded for": wanted, "panels": {}}
        loaded: dict[int, LoadedPanel] = shared["panels"]

        def load_one(number: int) -> LoadedPanel:
            if task := self.panels.nulls.get(number):
                panel = load_model(self.layout, self.plan, task, left_out, scanner)
            else:
                panel = scanner.load(Panel.load(self.cohort.panel(number)), self.plan.screen_p)
            if not diploid.any():
                return panel
            is_binary, read = task and task.kind == "binary", self.cohort.read_residuals
            cases = self.cohort.cases(number) if is_binary else None
            equilibrium = Equilibrium(panel.reported, read, cases, diploid, min_hwe_p, backend)
            return replace(panel, equilibrium=equilibrium)

        def load(numbers: list[int]) -> list[LoadedPanel]:
            if not loaded.keys() >= set(numbers) and not backend.has_room():
                loaded.clear()
            try:
                loaded.update((n, load_one(n)) for n in numbers if n not in loaded)
            except torch.OutOfMemoryError:
                raise backend.too_small() from None
            return [loaded[number] for number in numbers]

        return load

    def _reader(self, packed: bool, allocate: Allocator) -> Any:
        return self.file.scan_reader(self.positions, allocate, packed)

    def _host_bytes(self, packed: bool) -> int:
        """For each variant of a block. Packed calls bring the file's unwanted samples along, and
        what does not come in its file's own width goes through several copies in floating point."""
        with closing(self._reader(packed, new_bytes)) as reader:
            block = read_block(reader, read_rows(self.file.table, self.rows[:1]))
        if isinstance(block, PackedBlock):
            return block.data.nbytes
        return block.samples * (2 if block.padded.itemsize == 2 else 16)

    def _read_again(self, part: Part, packed: bool) -> str:
        """A shard's key samples a large genotype file. If that file is not the very one that a part
        was read from, the part stands only if its own genotypes prove to be the same."""
        height = max(1, 2**23 // len(self.positions))
        with closing(self._reader(packed, new_bytes)) as reader:
            starts = range(0, len(part.variants), height)
            blocks = (read_block(reader, part.variants[start : start + height]) for start in starts)
            return _digest(block.checksums() for block in blocks)


def _digest(checksums: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(np.hstack(list(checksums)).data).hexdigest()[:16]
