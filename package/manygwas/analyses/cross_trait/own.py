"""The scan's own traits, from its tiles to the form that outside traits are harmonised to."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait import mixed_n
from manygwas.analyses.cross_trait.coverage import require_chromosomes
from manygwas.analyses.cross_trait.ld_files import read_scores
from manygwas.analyses.cross_trait.panel import counted_variants
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.tasks import NAME, settings_of
from manygwas.compute.statistics import normal_deviate
from manygwas.config import Config
from manygwas.errors import Causes
from manygwas.genotypes.index import IndexedFile
from manygwas.layout import Layout
from manygwas.store.tiles import Store
from manygwas.sumstats import catalogue, frequencies
from manygwas.sumstats.harmonise import Sieve, spread
from manygwas.sumstats.matching import Matcher, orientations
from manygwas.system.files import read_json, write_json
from manygwas.system.progress import Progress
from manygwas.tables.table import Selection

HELD_VALUES = 2**26
FILLS = {"z": np.nan, "n": np.nan, "eaf": np.nan, "info": np.inf}  # hard calls have no INFO
BY_TEST, BY_PATTERN = ("t", "se"), ("eaf", "info", "genotype_ss")


class Matches:
    """The scan's variants that are regression variants."""

    def __init__(self, layout: Layout, config: Config, index: Sequence[IndexedFile]) -> None:
        self.matcher = Matcher(Reference(layout, 0).table(), config.genotypes.autosomes)
        found, parts, examples = defaultdict[str, dict](dict), [], list[str]()
        for file in index:
            for batch in pq.ParquetFile(file.table).iter_batches(2**18):
                table = pa.Table.from_batches([batch])
                parts.append(orientations(table))
                for way, slots in self.matcher.locate(table, parts[-1]).items():
                    found[way][len(parts) - 1] = slots.astype(np.int32)
                rows = table[:2].to_pylist()
                examples = examples or [f"{r['id']} at {r['chrom']}:{r['pos']}" for r in rows]
        ways = {
            way: np.hstack([some.get(n, np.full(len(p), -1)) for n, p in enumerate(parts)])
            for way, some in found.items()
        }
        orientation, name = np.hstack(parts), index[0].file.path
        self.way = self.matcher.choose(ways, orientation, len(orientation), name, examples)
        self.variants = np.flatnonzero(ways[self.way] >= 0)
        self.slots, self.orientation = ways[self.way][self.variants], orientation[self.variants]


def check_scan(layout: Layout, config: Config, index: Sequence[IndexedFile]) -> None:
    """Whether its tests can give an h2. It needs no shard and no other cross-trait step."""
    counts, settings = Counter[str](), settings_of(config)
    for file in index:
        counts.update(file.chromosomes)
    if settings.ld_scores:
        _, sizes = read_scores(Path(settings.ld_scores), config.genotypes.autosomes, settings.takes)
    else:
        sizes = dict(counted_variants(config))
    with Causes() as causes:
        if config.is_mixed:
            with causes.gather():
                mixed_n.require_left_out(layout, settings)
            with causes.gather():
                mixed_n.require_intercepts(layout, settings)
        require_chromosomes([("genotypes.path", {"chromosomes": counts})], {"sizes": sizes}, config)


def mark_kept_variants(layout: Layout, config: Config, index: Sequence[IndexedFile]) -> str:
    """For a scan that stores only its hits. Gives a digest of the marks."""
    marks = np.zeros(sum(file.variants for file in index), bool)
    marks[Matches(layout, config, index).variants] = True
    for file in index:
        np.save(layout.kept_variants(file.number), marks[file.first_variant :][: file.variants])
    return hashlib.sha256(marks.data).hexdigest()[:16]


def collect_own(layout: Layout, config: Config) -> None:
    settings, run, index = settings_of(config), read_json(layout.run), layout.files()
    check_scan(layout, config, index)
    gains = mixed_n.Gains(layout) if config.is_mixed else None
    matches, store = Matches(layout, config, index), Store(layout.store, run["run_key"])
    entries, selection = defaultdict[str, dict](dict), Selection(settings.traits)
    for entry in store.read(store.traits).sort_by("number").to_pylist():
        if selection.takes(entry["trait"]):
            entries[entry["trait"]][entry["cohort"]] = entry
    selection.require_all("cross_trait.traits", [layout.traits])
    names, folder = list(entries), layout.task(NAME, "own")
    progress, height = Progress("traits", len(names)), HELD_VALUES // len(matches.variants) + 1
    for top in range(0, len(names), height):
        block = [entries[name] for name in names[top : top + height]]
        tests = _tests(layout, run, matches, block, gains)
        for name, values in zip(names[top:], tests, strict=False):
            arrays, about = _harmonised(values, matches, config)
            largest = max(entries[name].values(), key=lambda entry: entry["n"])
            about |= {"rows": sum(file.variants for file in index), "format": "scan"}
            about |= {"case_share": largest.get("cases", 0) / largest["n"] or None}
            about["dropped"]["not_in_reference"] = about["rows"] - len(matches.variants)
            catalogue.save(folder, name, arrays, about)
        progress.advance(len(block))
    write_json(folder / "names.json", names)


def _tests(
    layout: Layout,
    run: dict[str, Any],
    matches: Matches,
    traits: list[dict[int, dict]],
    gains: mixed_n.Gains | None,
) -> list[dict[str, np.ndarray]]:
    """For each trait z, n, eaf and info, by matched variant."""
    size = len(matches.variants)
    found = [{key: np.full(size, fill, np.float32) for key, fill in FILLS.items()} for _ in traits]
    by_test, by_pattern = (BY_TEST, BY_PATTERN) if gains else (BY_TEST[:1], BY_PATTERN[:2])
    for values in found if gains else ():
        values["gain"] = np.full(size, np.nan, np.float32)
    for shard in run["shards"]:
        store, panels = Store(layout.store, shard["key"]), defaultdict(list)
        for values, cohorts in zip(found, traits, strict=True):
            if entry := cohorts.get(shard["cohort"]):
                panels[entry["panel"]].append((values, entry))
        for panel, members in panels.items():
            headings = [
                {key: f"{key}_{entry['number']}" for key in by_test}
                | {k: f"{k}_{entry['pattern']}" for k in by_pattern}
                for _, entry in members
            ]
            wanted = ["variant", *{name for one in headings for name in one.values()}]
            for path in _tiles(layout, store, run, shard, panel):
                tile = store.read(path, wanted)
                columns = dict(zip(tile.column_names, map(np.asarray, tile.columns), strict=True))
                places = np.searchsorted(matches.variants, columns["variant"]).clip(max=size - 1)
                rows = np.flatnonzero(matches.variants[places] == columns["variant"])
                for (values, entry), named in zip(members, headings, strict=True):
                    own = {
                        key: columns[name][rows] for key, name in named.items() if name in columns
                    }
                    if gains and len(rows):
                        own["gain"] = gains.by_test(entry, shard["chrom"], own)
                    own |= {"z": normal_deviate(own["t"], entry["df"]), "n": entry["n"]}
                    for key in own.keys() & values.keys():
                        values[key][places[rows]] = own[key]
    for values in found if gains else ():
        chromosomes = matches.matcher.chromosomes[matches.slots]
        values["n"] *= mixed_n.by_chromosome(values.pop("gain"), chromosomes)
    return found


def _tiles(
    layout: Layout, store: Store, run: dict[str, Any], shard: dict[str, Any], panel: int
) -> Iterator[Path]:
    where = layout.kept_tile if run["config"]["scan"]["store"] == "hits" else store.tile
    return (where(shard["name"], part, panel) for part in range(shard["parts"]))


def _harmonised(
    values: dict[str, np.ndarray], matches: Matches, config: Config
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    slots, orientation, matcher = matches.slots, matches.orientation, matches.matcher
    sieve, agrees = Sieve(len(slots)), matcher.agrees(slots, orientation)
    sieve.drop("missing_value", ~np.isfinite(values["z"] + values["n"]))
    sieve.drop_poor(values, settings_of(config))
    sieve.drop("not_snp_or_palindromic", orientation == 0)
    sieve.drop_repeats(slots, agrees)
    sieve.drop("allele_mismatch", ~agrees)
    kept, n = sieve.kept, values["n"][sieve.kept]
    arrays = {"z": values["z"] * np.sign(orientation)}
    arrays |= {"n": values["n"]} if len(n) and np.ptp(n) else {}
    arrays |= {"kind": np.abs(orientation)} if matcher.orientation is None else {}
    about: dict[str, Any] = {"matched_by": matches.way, "dropped": sieve.dropped}
    about |= {"warnings": [], "inputs": {}}
    about["n"] = float(n.mean(dtype=np.float64)) if len(n) else 0.0
    size, weak = len(matcher.reference), frequencies.of_weak_allele(values["eaf"], orientation)
    about["frequencies"] = frequencies.sketch(spread(weak[kept], slots[kept], size))
    return {key: spread(column[kept], slots[kept], size) for key, column in arrays.items()}, about
