"""Combining the studies on one shard, a panel of traits and a part at a time."""

import logging
import math
import platform
import time
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.meta import heterogeneity, overlap
from manygwas.analyses.meta.aligned import Aligned, SourceReader, tests_of
from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.matching import match
from manygwas.analyses.meta.plan import MetaPlan, Window
from manygwas.analyses.meta.pooling import pool
from manygwas.analyses.meta.replication import looked_up
from manygwas.analyses.meta.sharing import Shared
from manygwas.analyses.meta.tile import Tile
from manygwas.analyses.scan.summaries import Summary
from manygwas.steps.job import Job
from manygwas.steps.provenance import peak_memory_mb
from manygwas.store.tiles import Store

logger = logging.getLogger(__name__)

SHARD_BITS = 32  # a variant's number is its shard's, and then its place there


@dataclass(frozen=True)
class Combined:
    variants: int
    tested: int
    counts: list[dict[str, int]]  # by study: what became of its variants
    shared: Shared
    agreement: list[list[float]]  # the sums of `overlap`, by trait and then by pair of studies
    seconds: float
    peak_mb: int
    hardware: str


def combine_shard(job: Job[MetaLayout]) -> Combined:
    # Jobs keep what they free there. Arrow's own pool gives it back, which doubles a read's cost.
    pa.set_memory_pool(pa.system_memory_pool())
    started, combiner = time.monotonic(), Combiner(job)
    shard, panels = combiner.shard, combiner.panels
    keys = {(n, panel): f"{job.key}-{n}-{panel}" for panel in panels for n in range(shard.parts)}
    progress = job.progress("tiles", dict.fromkeys(keys.values(), 1))

    def write(*arguments: Any) -> Any:
        result = combiner.write_tile(*arguments)
        progress.advance(1)
        return result

    traits, studies, sources = (
        len(combiner.traits),
        len(combiner.plan.studies),
        combiner.plan.sources,
    )
    agreement = np.zeros((traits + math.comb(studies, 2), 4))
    for panel, places in panels.items():
        readers, rows = combiner.readers(places), np.r_[places, traits : len(agreement)]
        for part in range(shard.parts):
            agreement[rows] += job.part(keys[part, panel], partial(write, part, panel, readers))
    tested = sum(combiner.join(part) for part in range(shard.parts))
    logger.info(f"{tested:,} variants combined in {shard.name}")
    counts = [Counter[str]() for _ in combiner.plan.studies]
    for source, found in combiner.found.items():
        counts[sources[source].study] |= Counter(found.counts)
    seconds, machine = round(time.monotonic() - started, 3), platform.machine()
    shared = Shared.of(combiner.found, sources, studies, shard.variants)
    about = shared, agreement.round(2).tolist(), seconds, peak_memory_mb(), machine
    return Combined(shard.variants, tested, list(map(dict, counts)), *about)


class Combiner:
    def __init__(self, job: Job[MetaLayout]) -> None:
        self.job, self.layout, self.settings = job, job.layout, job.config.section(Meta)
        if not (shared := job.worker.shared):
            plan = MetaPlan.load(job.layout)
            store, terms = Store(job.layout.root, plan.key), defaultdict(list)
            for term in store.read(job.layout.terms).to_pylist():
                terms[term["place"]].append(term)
            shared["inputs"] = plan, store.read(job.layout.meta_traits), terms
        self.plan, self.traits, self.terms = shared["inputs"]
        panel = self.traits["panel"].to_numpy()
        self.panels = {n: np.flatnonzero(panel == n) for n in range(panel.max() + 1)}

        window, readers = job.spec(Window), self.readers(np.flatnonzero(panel >= 0))
        span = window.shard.chromosomes, window.start, window.stop, self.plan.renamed
        tables = {n: table for n, one in readers.items() if len(table := one.variants(*span))}
        studies = [self.plan.sources[number].study for number in tables]
        names = [self.plan.sources[number].name for number in tables]
        variants, found = match(list(tables.values()), studies, names)
        numbers = (window.shard.number << SHARD_BITS) + np.arange(len(variants))
        self.variants = variants.add_column(0, "variant", [numbers])
        self.found = dict(zip(tables, found, strict=True))
        self.shard = replace(window.shard, variants=len(variants))

    def readers(self, places: np.ndarray) -> dict[int, SourceReader]:
        """By source, for these traits."""
        terms, sources = defaultdict(list), self.plan.sources
        for term in (term for place in places.tolist() for term in self.terms[place]):
            terms[term["source"]].append(term)
        return {
            n: SourceReader(sources[n], sources[n].folder(self.layout, self.settings), terms[n])
            for n in sorted(terms)
        }

    def write_tile(
        self, part: int, panel: int, readers: dict[int, SourceReader], out: MetaLayout
    ) -> list[list[float]]:
        span, places, settings = self.shard.span(part), self.panels[panel], self.settings
        aligned = {n: Aligned(readers[n], self.found[n], span) for n in readers if n in self.found}
        traits, variants = self.traits.take(places), self.variants[span.start : span.stop]
        tile, replications = Tile(variants, places, traits, len(settings.studies)), []
        first = zlib.crc32(f"{self.shard.name} {part}".encode())
        pairs = overlap.Pairs(tile.studies, len(span), len(self.traits), first)
        for row, (place, trait) in enumerate(zip(places.tolist(), traits.to_pylist(), strict=True)):
            sources = [aligned.get(term["source"]) for term in self.terms[place]]
            tests = tests_of(place, sources, tile.studies, len(span))
            pairs.add(place, tests, trait["binary"])
            if settings.discovery:
                own = trait | {"place": place}
                replications += looked_up(tests, own, variants, settings, self.plan.discovery_p)
            tile.put(row, pool(tests, settings.method, trait["binary"]))

        store, keep, name = Store(out.store, self.shard.key), self.plan.keep, self.shard.name
        stretches = variants["pos"].to_numpy() // self.plan.bin_width * len(self.shard.chromosomes)
        stretches += self.shard.contigs_of(variants)
        summary = Summary.of_sorted(tile.arrays["t"], stretches)
        summary.save(out.beside_tile(name, part, panel, "histogram"))
        tables = {"hits": tile.hits(keep, summary.peaks.max(axis=1))}
        tables["het"] = heterogeneity.candidates(tile, stretches, self.plan.bin_width)
        tables |= {"replication": pa.concat_tables(replications)} if replications else {}
        for kind, table in tables.items():
            store.write(out.beside_tile(name, part, panel, f"{kind}.parquet"), table)
        if keep.store != "hits":
            path, compact = store.tile(name, part, panel), keep.store == "compact"
            store.write_tile(path, variants["variant"], 0, places, tile.arrays, {}, compact)
        by_trait = overlap.by_trait(tile, overlap.least_ratio(self.plan.may_be_related))
        return np.concatenate([by_trait, pairs.sums()]).round(2).tolist()

    def join(self, part: int) -> int:
        """Write what spans the panels. Gives how many variants have a test."""
        name, span, out = self.shard.name, self.shard.span(part), self.job.out
        store = Store(out.store, self.shard.key)

        def beside(ending: str) -> list[Path]:
            paths = (self.layout.beside_tile(name, part, panel, ending) for panel in self.panels)
            return list(map(self.job.locate, paths))

        hits = pa.concat_tables(map(store.read, beside("hits.parquet")))
        hits = hits.sort_by([("variant", "ascending"), ("trait", "ascending")])
        store.write(out.part_hits(name, part), hits)
        if self.plan.keep.store == "hits":
            store.write(store.hits(name, part), hits)
        tested = np.any([Summary.load(path).variants for path in beside("histogram")], axis=0)
        status = pa.array(["not_tested", "tested"]).take(tested.astype(np.int8))
        variants = self.variants[span.start : span.stop].append_column("status", status)
        store.write(store.variants(name, part), variants)
        return int(tested.sum())
