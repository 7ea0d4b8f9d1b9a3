"""The scan's own traits, from its tiles to the form that outside traits are harmonised to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait import mixed_n
from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.coverage import require_chromosomes
from manygwas.analyses.cross_trait.genotypes import counted_variants
from manygwas.analyses.cross_trait.layout import About, CrossTraitLayout
from manygwas.analyses.cross_trait.ld_files import read_scores
from manygwas.analyses.cross_trait.reference import builds_of, matcher_of
from manygwas.compute.statistics import normal_deviate
from manygwas.errors import Causes
from manygwas.genotypes.index import IndexedFile
from manygwas.steps.job import Job
from manygwas.store.gains import gains_by_test, require_counted
from manygwas.store.tiles import Store
from manygwas.sumstats import catalogue
from manygwas.sumstats.catalogue import Record
from manygwas.sumstats.formats import Format
from manygwas.sumstats.harmonise import Harmonised, Sieve, on_reference
from manygwas.sumstats.liftover import LOSSES
from manygwas.sumstats.reading import Rows
from manygwas.system.files import digest_of, read_json, write_json
from manygwas.tables.table import Selection

HELD_VALUES = 2**26
FILLS = {"z": np.nan, "n": np.nan, "eaf": np.nan, "info": np.inf}  # hard calls have no INFO
Entry = dict[str, Any]  # a row of the store's table of traits


class Matches:
    """The scan's variants that are regression variants."""

    def __init__(self, job: Job[CrossTraitLayout], index: Sequence[IndexedFile]) -> None:
        """Without an index, they are those of a meta-analysis's store."""
        self.matcher = matcher_of(job, 0)
        name = index[0].file.path if index else "The meta-analysis"
        rows = Rows("genotypes.path", name, Format("scan", ""))
        rows.builds = replace(builds_of(job), stated=job.config.genome_build)
        for table in _indexed(index) if index else _stored(job.layout):
            kept = rows.add(table, np.ones(len(table), bool), self.matcher)
            if not index:  # whose numbers have gaps
                rows.parts[-1]["number"] = table["variant"].to_numpy()[kept]
        self.way, found = rows.matched(self.matcher)
        self.variants, self.slots = found["number"], found["slot"]
        wanted = ("slot", "orientation", f"reversed {self.way}")
        self.columns = {key: one for key, one in found.items() if key in wanted}
        self.rows = replace(rows, parts=[])


def _indexed(index: Sequence[IndexedFile]) -> Iterator[pa.Table]:
    for file in index:
        for batch in pq.ParquetFile(file.table).iter_batches(2**18):
            yield pa.Table.from_batches([batch])


def _stored(layout: CrossTraitLayout) -> Iterator[pa.Table]:
    for shard in read_json(layout.run)["shards"]:
        store = Store(layout.store, shard["key"])
        yield from (store.read(store.variants(shard["name"], n)) for n in range(shard["parts"]))


def match_scan(job: Job[CrossTraitLayout]) -> None:
    """Before the scan: check it, and mark the tests that a store of hits must keep too."""
    config, settings, index = job.config, job.config.section(CrossTrait), job.layout.files()
    if config.scan.store == "hits":
        _check_scan(job, job.layout.about(0).sizes)
        matches = Matches(job, index)
        marks = np.zeros(matches.rows.read, bool)
        marks[matches.variants] = True
        for file in index:
            (path := job.out.kept_variants(file.number)).parent.mkdir(parents=True, exist_ok=True)
            np.save(path, marks[file.first_variant :][: file.variants])
    elif folder := settings.ld_scores:
        _check_scan(job, read_scores(Path(folder), config.genotypes.autosomes, settings.takes)[1])
    else:
        _check_scan(job, counted_variants(config))


def _check_scan(job: Job[CrossTraitLayout], sizes: dict[str, float]) -> None:
    """Whether its tests can give an h2. `sizes` are the reference's chromosomes'."""
    counts, settings = Counter[str](), job.config.section(CrossTrait)
    for file in job.layout.files():
        counts.update(file.chromosomes)
    with Causes() as causes:
        for check in (mixed_n.require_left_out, mixed_n.require_intercepts) * job.config.is_mixed:
            with causes.gather():
                check(job.layout, settings)
        record = Record(0, trait="genotypes.path", chromosomes=counts)
        require_chromosomes([record], About(0, sizes, 0, {}), job.config)


def harmonise_own(job: Job[CrossTraitLayout]) -> None:
    layout, settings = job.layout, job.config.section(CrossTrait)
    run, about = read_json(layout.run), layout.about(0)
    if index := layout.files() if job.config.scans else []:
        _check_scan(job, about.sizes)
    matches, store = Matches(job, index), Store(layout.store, run["run_key"])
    if not index:
        require_counted(run)
        record = Record(0, trait="meta.studies", chromosomes=matches.rows.chromosomes)
        require_chromosomes([record], about, job.config)
    entries, selection = defaultdict[str, dict[int, Entry]](dict), Selection(settings.traits)
    for entry in store.read(store.traits).sort_by("place").to_pylist():
        if selection.takes(entry["trait"]):
            entries[entry["trait"]][entry["cohort"]] = entry
    selection.require_all("cross_trait.traits", [layout.traits])

    def work(names: list[str], out: CrossTraitLayout) -> list[Record]:
        records, tests = [], _tests(job, run["shards"], matches, [entries[name] for name in names])
        for name, values in zip(names, tests, strict=True):
            arrays, record = _harmonised(values, matches, settings, not index)
            largest = max(entries[name].values(), key=lambda entry: entry["n"])
            record = replace(record, case_share=largest.get("cases", 0) / largest["n"] or None)
            records.append(catalogue.save(out.own, name, arrays, record))
        progress.advance(len(names))
        return records

    scan = [run["run_key"], [one["key"] for one in run["shards"]], [f.fingerprint for f in index]]
    scan += [[digest, matches.way] for digest in job.digests.values()]  # of any chain
    key = digest_of([job.step.version, scan, about.digest, settings.min_info, settings.min_maf])
    names, height = list(entries), HELD_VALUES // len(matches.variants) + 1
    blocks = (names[top : top + height] for top in range(0, len(names), height))
    parts = {digest_of([key, [entries[name] for name in block]]): block for block in blocks}
    progress = job.progress("traits", {key: len(block) for key, block in parts.items()})
    found = [job.part(key, partial(work, block)) for key, block in parts.items()]
    write_json(job.out.own / "records.json", list(chain(*found)))


def _tests(
    job: Job[CrossTraitLayout],
    shards: list[dict[str, Any]],
    matches: Matches,
    traits: list[dict[int, Entry]],
) -> list[dict[str, np.ndarray]]:
    """For each trait z, n, eaf and info, by matched variant."""
    size, is_mixed = len(matches.variants), job.config.is_mixed
    is_kept, by_test = job.config.scan.store == "hits", () if job.config.scans else ("eaf", "n")
    fills = FILLS | ({"gain": np.nan} if is_mixed else {})
    found = [{key: np.full(size, fill, np.float32) for key, fill in fills.items()} for _ in traits]
    for shard in shards:
        panels = defaultdict(list)
        for values, cohorts in zip(found, traits, strict=True):
            if entry := cohorts.get(shard["cohort"]):
                panels[entry["panel"], entry["key"]].append((values, entry))
        for ((panel, key), members), part in product(panels.items(), range(shard["parts"])):
            store = Store(job.layout.store, shard["key"]).of_panel(key)
            place = shard["name"], part, panel
            path = job.layout.beside_tile(*place, "kept.parquet") if is_kept else store.tile(*place)
            variants = store.read(path, ["variant"])["variant"].to_numpy()
            places = np.searchsorted(matches.variants, variants).clip(max=size - 1)
            rows = np.flatnonzero(matches.variants[places] == variants)
            numbers = [entry["number"] for _, entry in members]
            patterns = [entry["pattern"] for _, entry in members]
            tile = store.read_tile(path, numbers, patterns, rows, by_test)
            for row, (values, entry) in enumerate(members):
                own = {name: stored[row] for name, stored in tile.items()}
                if is_mixed and len(rows):
                    own["gain"] = gains_by_test(entry, shard, own)
                own["z"] = normal_deviate(own["t"], entry["df"])
                own["n"] = own["n"] * entry["gain"] if "n" in own else entry["n"]
                for name in own.keys() & values.keys():
                    values[name][places[rows]] = own[name]
    for values in found if is_mixed else ():
        chromosomes = matches.matcher.chromosomes[matches.slots]
        values["n"] *= mixed_n.by_chromosome(values.pop("gain"), chromosomes)
    return found


def _harmonised(
    values: dict[str, np.ndarray], matches: Matches, settings: CrossTrait, is_combined: bool
) -> Harmonised:
    slots, orientation, rows = matches.slots, matches.columns["orientation"], matches.rows
    sieve, agrees = Sieve(len(slots)), matches.matcher.agrees(slots, orientation)
    lost = {why: rows.lost[matches.way, why] for why in LOSSES}
    sieve.dropped |= lost | {"not_in_reference": rows.read - len(slots) - sum(lost.values())}
    sieve.drop("missing_value", ~np.isfinite(values["z"] + values["n"]))
    if is_combined and np.isnan(values["eaf"]).all():  # no study gave any
        del values["eaf"]
    sieve.drop_poor(values, settings)
    sieve.drop("not_snp_or_palindromic", orientation == 0)
    sieve.drop_repeats(slots, agrees)
    if is_combined:  # as of outside traits
        sieve.drop_low_n(values["n"])
    sieve.drop("allele_mismatch", ~agrees)
    tests = {key: one[sieve.kept] for key, one in (values | matches.columns).items()}
    return on_reference(tests, matches.matcher, rows, matches.way, sieve.dropped)
