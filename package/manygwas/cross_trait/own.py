"""The scan's own traits, from its tiles to the form that outside traits are harmonised to."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.config import Config
from manygwas.cross_trait import catalogue
from manygwas.cross_trait.harmonise import Sieve, spread
from manygwas.cross_trait.matching import Matcher, orientations
from manygwas.cross_trait.reference import Reference
from manygwas.cross_trait.tasks import NAME, settings_of
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.layout import Layout
from manygwas.progress import Progress
from manygwas.results.statistics import normal_deviate
from manygwas.results.store import Store
from manygwas.tables.table import Selection

HELD_VALUES = 2**26
FILLS = {"z": np.nan, "n": np.nan, "eaf": np.nan, "info": np.inf}  # hard calls have no INFO
BY_PATTERN = ("eaf", "info")


class Matches:
    """The scan's variants that are regression variants."""

    def __init__(self, layout: Layout, config: Config, index: Sequence[IndexedFile]) -> None:
        self.matcher = Matcher(Reference(layout, 0).table(), config.genotypes.autosomes)
        found, parts, examples = defaultdict[str, dict](dict), [], list[str]()
        for file in index:
            for batch in pq.ParquetFile(layout.variants(file.number)).iter_batches(2**18):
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


def mark_kept_variants(layout: Layout, config: Config, index: Sequence[IndexedFile]) -> str:
    """For a scan that stores only its hits. Gives a digest of the marks."""
    marks = np.zeros(sum(file.variants for file in index), bool)
    marks[Matches(layout, config, index).variants] = True
    for file in index:
        np.save(layout.kept_variants(file.number), marks[file.first_variant :][: file.variants])
    return hashlib.sha256(marks.data).hexdigest()[:16]


def collect_own(layout: Layout, config: Config) -> None:
    settings, run, index = settings_of(config), read_json(layout.run), read_index(layout)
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
        for name, values in zip(names[top:], _tests(layout, run, matches, block), strict=False):
            arrays, about = _harmonised(values, matches, config)
            largest = max(entries[name].values(), key=lambda entry: entry["n"])
            about |= {"rows": sum(file.variants for file in index), "format": "scan"}
            about |= {"case_share": largest.get("cases", 0) / largest["n"] or None}
            about["dropped"]["not_in_reference"] = about["rows"] - len(matches.variants)
            catalogue.save(folder, name, arrays, about)
        progress.advance(len(block))
    write_json(folder / "names.json", names)


def _tests(
    layout: Layout, run: dict[str, Any], matches: Matches, traits: list[dict[int, dict]]
) -> list[dict[str, np.ndarray]]:
    """For each trait z, n, eaf and info, by matched variant."""
    size = len(matches.variants)
    found = [{key: np.full(size, fill, np.float32) for key, fill in FILLS.items()} for _ in traits]
    for shard in run["shards"]:
        store, panels = Store(layout.store, shard["key"]), defaultdict(list)
        for values, cohorts in zip(found, traits, strict=True):
            if entry := cohorts.get(shard["cohort"]):
                panels[entry["panel"]].append((values, entry))
        for panel, members in panels.items():
            headings = [
                {"z": f"t_{entry['number']}"} | {k: f"{k}_{entry['pattern']}" for k in BY_PATTERN}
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
                    own |= {"z": normal_deviate(own["z"], entry["df"]), "n": entry["n"]}
                    for key, column in own.items():
                        values[key][places[rows]] = column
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
    sieve.drop("missing_value", ~np.isfinite(values["z"]))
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
    size = len(matcher.reference)
    return {key: spread(column[kept], slots[kept], size) for key, column in arrays.items()}, about
