"""Reading a finished results folder."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError, suggestion
from manygwas.genotypes.chromosomes import ON_X, chromosome_name
from manygwas.genotypes.source import LABELS
from manygwas.store.combined import arrays_by_test
from manygwas.store.index import Span, overlapping, parts_with
from manygwas.store.outdated import is_outdated
from manygwas.store.parts import Part, parts_of
from manygwas.store.tiles import STORE_FORMAT, Store, in_column_order, is_reported, result_table
from manygwas.system.files import read_json


def chromosomes_in(chrom: str) -> tuple[str, ...]:
    """Those that a region of it covers. Pseudoautosomal variants keep their own names, but have
    positions on X, as their genes do."""
    return ON_X if chrom == "X" else (chrom,)


class Choice:
    """The variants that have one of some IDs, or lie in one of some regions. By default, none."""

    only_best = False  # a trait's other tests in a tile may be left out

    def __init__(self, ids: Sequence[str] = (), spans: Sequence[Span] = ()) -> None:
        self.ids, self.unseen, self.spans = pa.array(ids, pa.string()), set(ids), spans
        self.regions: dict[str, list[tuple[int, int]]] = {}
        for chrom, start, end in self.spans:
            self.regions.setdefault(chrom, []).append((start, end))
        self.columns = ["id"] * bool(ids) + ["chrom", "pos"] * bool(self.spans)

    def rows(self, variants: pa.Table) -> np.ndarray:
        """It needs only their `columns`."""
        wanted = np.zeros(len(variants), bool)
        if len(self.ids):
            wanted |= pc.is_in(variants["id"], self.ids).to_numpy()
            self.unseen.difference_update(variants["id"].filter(wanted).to_pylist())
        present = pc.unique(variants["chrom"]).to_pylist() if self.spans else []
        for chrom in self.regions.keys() & present:
            rows = np.flatnonzero(pc.equal(variants["chrom"], chrom))
            pos = variants["pos"].to_numpy()[rows]
            wanted[rows] |= overlapping(pos, pos, *np.transpose(self.regions[chrom]))
        return np.flatnonzero(wanted)


class Results:
    """Needs only `run.json` and `store/`, wherever the folder has been moved."""

    def __init__(self, folder: Path, outdated: bool = False) -> None:
        if not (folder / "run.json").is_file():
            raise InputError(
                f"{folder} holds no finished run: it has no run.json. Check the path; if a run "
                "failed or is under way there, let the same command finish it."
            )
        self.run: dict[str, Any] = read_json(folder / "run.json")
        if self.run["format_version"] > STORE_FORMAT:
            raise InputError(
                f"{folder} is in format {self.run['format_version']}, and this manygwas reads up "
                f"to {STORE_FORMAT}. Upgrade manygwas."
            )
        if "run_key" not in self.run:
            raise InputError(f"{folder} holds no scan. Its results are the tables in its folders.")
        if not outdated and is_outdated(folder):
            raise InputError(
                f"The scan in {folder} is outdated: its OUTDATED.txt says that an earlier config "
                "made it, and that the latest run there did not update it. Run the scan's own "
                "config again, or read it on purpose, with --outdated or "
                "open_results(folder, outdated=True)."
            )
        self.studies: list[str] = self.run.get("studies", [])  # of a meta-analysis, in order
        self._store = Store(folder / "store", self.run["run_key"])
        self._traits = self._store.read(self._store.traits)
        if "place" not in self._traits.column_names:  # before format 3
            self._traits = self._traits.append_column("place", self._traits["number"])
        self._shards = {shard["name"]: shard for shard in self.run["shards"]}
        self._parts = parts_of(self.run["shards"])
        self._labels: dict[Part, pa.Table] = {}
        self._latest: tuple[object, set[int]] = None, set()  # a look-up in the index
        self._keeps_labels = True  # whoever reads one whole trait is likely to read another
        self._names = self._traits.sort_by("number").select(["number", "place", "trait"])

    @property
    def traits(self) -> list[str]:
        """The names of the tested traits."""
        return pc.unique(self._names.sort_by("place")["trait"]).to_pylist()

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        """The traits with these names. One that names no trait is taken as a glob."""
        names, found = dict.fromkeys(self.traits), list[str]()
        for pattern in patterns:
            glob = re.compile(fnmatch.translate(pattern))
            matches = [pattern] if pattern in names else list(filter(glob.match, names))
            found += matches or [pattern]
        self._entries(found)  # stops at a pattern that matched nothing
        return list(dict.fromkeys(found))

    def trait(self, name: str) -> pd.DataFrame:
        """A row for each variant that was tested against this trait, in file order."""
        return self._table(None, [name]).drop_columns("trait").to_pandas()

    def variant(self, id: str, traits: Sequence[str] | None = None) -> pd.DataFrame:
        """A row for each trait that was tested against the variant, or variants, with this ID."""
        table, unknown = self._chosen([str(id)], [], traits)
        if unknown:
            raise InputError(f"No variant of this run is named '{id}'. Check the ID.")
        return table.to_pandas()

    def region(
        self, chrom: str, start: int, end: int, traits: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Every test from `start` to `end`, both included, by variant and then by trait. A region
        of X has its pseudoautosomal variants too."""
        return self._chosen([], [(str(chrom), start, end)], traits)[0].to_pandas()

    def _choice(self, ids: Sequence[str], regions: Sequence[Span]) -> Choice:
        autosomes = self.run["config"]["genotypes"]["autosomes"]
        spans = [
            (name, start, end)
            for chrom, start, end in regions
            for name in chromosomes_in(chromosome_name(chrom, autosomes))
            if start <= end
        ]
        return Choice(ids, spans)

    def _chosen(
        self, ids: Sequence[str], regions: Sequence[Span], traits: Sequence[str] | None
    ) -> tuple[pa.Table, set[str]]:
        """Each test of these variants and regions once, in one pass, and the unknown IDs."""
        choice = self._choice(ids, regions)
        return self._table(choice, traits), choice.unseen

    def _best(self, span: Span, traits: Sequence[str]) -> pd.DataFrame:
        """Each trait's strongest stored test in a region. Few others have their p worked out."""
        choice = self._choice([], [span])
        choice.only_best = True
        tests = self._table(choice, traits).sort_by([("neg_log10_p", "descending")])
        return tests.to_pandas().drop_duplicates("trait")

    def _variants(self, ids: Sequence[str], regions: Sequence[Span]) -> pa.Table:
        """Their `variant`, labels and `cohort`, tested or not. It opens no tile."""
        choice, tables = self._choice(ids, regions), []
        for part in self._parts_with(choice) or self._parts[:1]:
            table = part.read(self._store.folder, ["variant", *LABELS])
            table = table.take(choice.rows(table))
            tables.append(table.append_column("cohort", [np.full(len(table), part.cohort)]))
        return pa.concat_tables(tables)

    def _cases(self, name: str) -> int:
        """On the sample list that has most of the trait, and 0 for a quantitative one."""
        entries = self._entries([name]).sort_by([("n", "descending")])
        return entries["cases"][0].as_py() if "cases" in entries.column_names else 0

    def _table(
        self, choice: Choice | None, traits: Sequence[str] | None, parts: Sequence[Part] = ()
    ) -> pa.Table:
        entries = self._entries([traits] if isinstance(traits, str) else traits)
        parts = parts or (self._parts_with(choice) if choice else self._parts)
        tables = [table for part in parts for table in self._tests(part, choice, entries)]
        if not tables:  # no rows, but the run's columns
            tables = [next(self._tests(self._parts[0], Choice(), self._traits, skip_empty=False))]
        table = pa.concat_tables(tables, promote_options="default")
        variants, numbers = table["variant"].to_numpy(), table["trait"].to_numpy()
        rows = np.searchsorted(self._names["number"].to_numpy(), numbers)
        if not (np.diff(variants) > 0).all():
            order = np.lexsort((self._names["place"].to_numpy()[rows], variants))
            table, rows = table.take(order), rows[order]
        names = self._names["trait"].take(rows)
        return in_column_order(table).add_column(0, "trait", names)

    def _entries(self, traits: Sequence[str] | None) -> pa.Table:
        if traits is None:
            return self._traits
        wanted = pa.array(list(map(str, traits)), pa.string())
        entries = self._traits.filter(pc.is_in(self._traits["trait"], wanted))
        for name in sorted(set(wanted.to_pylist()) - set(entries["trait"].to_pylist())):
            raise InputError(
                f"'{name}' is not a tested trait of this run.{suggestion(name, self.traits)} "
                "traits.tsv gives each trait's status."
            )
        return entries

    def _parts_with(self, choice: Choice) -> list[Part]:
        if key := self.run.get("index_key"):
            # The browser counts a region's variants, and then reads its tests.
            asked, numbers = self._latest
            if asked != (wanted := (choice.ids, choice.spans)):
                numbers = parts_with(Store(self._store.folder, key), *wanted)
                self._latest = wanted, numbers
            return [self._parts[number] for number in sorted(numbers)]
        if len(choice.ids):
            return self._parts
        return [one for one in self._parts if self._shards[one.shard]["chrom"] in choice.regions]

    def _tests(
        self, part: Part, choice: Choice | None, entries: pa.Table, skip_empty: bool = True
    ) -> Iterator[pa.Table]:
        """With `variant` and `trait` as numbers. Only the tiles and columns needed are read."""
        folder = self._store.folder
        rows = choice.rows(part.read(folder, choice.columns)) if choice else slice(None)
        if skip_empty and isinstance(rows, np.ndarray) and not len(rows):
            return
        entries = entries.filter(pc.equal(entries["cohort"], part.cohort))
        if self.run["config"]["scan"]["store"] == "hits":
            store = Store(folder, self._shards[part.shard].get("hits_key", part.key))
            hits = store.read(store.hits(part.shard, part.part))
            hits = hits.filter(pc.is_in(hits["trait"], entries["number"].cast(pa.int64())))
            yield self._reported(hits.take(choice.rows(hits)) if choice else hits)
            return
        if (labels := self._labels.get(part)) is None:
            labels = part.read(folder, ["variant", *LABELS])
        if choice is None and self._keeps_labels:
            self._labels[part] = labels
        for panel in pc.unique(entries["panel"]).to_pylist():
            members = entries.filter(pc.equal(entries["panel"], panel))
            numbers, patterns = members["number"].to_pylist(), members["pattern"].to_pylist()
            store, tile = part.tile(folder, members[:1].to_pylist()[0])
            more = arrays_by_test(len(self.studies))
            arrays = store.read_tile(tile, numbers, patterns, rows, more)
            wanted = ~np.isnan(arrays["t"])
            if choice and choice.only_best:
                sizes = np.abs(arrays["t"])
                wanted = sizes == np.fmax.reduce(sizes, axis=1, keepdims=True, initial=0)
            trait, variant = np.nonzero(wanted)
            values = {name: members[name].to_numpy()[trait] for name in ("n", "df", "scale")}
            values |= {name: array[trait, variant] for name, array in arrays.items()}
            values["n"] = values["n"].astype(np.int64)
            is_whole = len(members) == 1 and len(variant) == len(labels)
            own = labels if is_whole else labels.take(np.arange(len(labels))[rows][variant])
            table = result_table(own, values, self.run.get("methods", False), len(self.studies))
            table = table.append_column("variant", own["variant"])
            yield table.append_column("trait", members["number"].take(trait))

    def _reported(self, hits: pa.Table) -> pa.Table:
        """A part also holds its own best variants, of which only some are the trait's top_k."""
        last = self._traits.take(
            pc.index_in(hits["trait"], self._traits["number"].cast(pa.int64()))
        )
        return hits.filter(
            is_reported(hits, last["last_p"].to_numpy(), last["last_variant"].to_numpy())
        )


def open_results(folder: str | os.PathLike[str], outdated: bool = False) -> Results:
    """Open the results of a finished run. A scan that OUTDATED.txt names needs `outdated`."""
    return Results(Path(folder).absolute(), outdated)
