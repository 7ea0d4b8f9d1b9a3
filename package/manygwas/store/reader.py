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
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.source import LABELS
from manygwas.store.tiles import (
    BY_PATTERN,
    BY_TEST,
    STORE_FORMAT,
    Store,
    in_column_order,
    is_reported,
    result_table,
    stacked,
)
from manygwas.system.files import read_json

Span = tuple[str, int, int]  # a chromosome in any spelling, and both ends


class Choice:
    """The variants that have one of some IDs, or lie in one of some regions."""

    def __init__(self, ids: Sequence[str], regions: Sequence[Span], autosomes: int) -> None:
        self.ids, self.unseen = pa.array(ids, pa.string()), set(ids)
        self.regions: dict[str, list[tuple[int, int]]] = {}
        for chrom, start, end in regions:
            self.regions.setdefault(chromosome_name(chrom, autosomes), []).append((start, end))

    def columns(self, chrom: str) -> list[str]:
        """What `rows` needs, and nothing where no variant can be wanted."""
        return ["id"] * bool(len(self.ids)) + ["pos"] * (chrom in self.regions)

    def rows(self, chrom: str, variants: pa.Table) -> np.ndarray:
        wanted = np.zeros(len(variants), bool)
        if len(self.ids):
            wanted |= pc.is_in(variants["id"], self.ids).to_numpy()
            self.unseen.difference_update(variants["id"].filter(wanted).to_pylist())
        if spans := [span for span in self.regions.get(chrom, ()) if span[0] <= span[1]]:
            pos, (starts, ends) = variants["pos"].to_numpy(), np.sort(spans, axis=0).T
            # More regions have begun than have ended.
            wanted |= np.searchsorted(starts, pos, "right") > np.searchsorted(ends, pos, "left")
        return np.flatnonzero(wanted)


class Results:
    """Needs only `run.json` and `store/`, wherever the folder has been moved."""

    def __init__(self, folder: Path) -> None:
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
        self._store = Store(folder / "store", self.run["run_key"])
        self._traits = self._store.read(self._store.traits)
        if "place" not in self._traits.column_names:  # before format 3
            self._traits = self._traits.append_column("place", self._traits["number"])
        self._labels: dict[Path, pa.Table] = {}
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
        return self._frame(None, [name]).drop(columns="trait")

    def variant(self, id: str, traits: Sequence[str] | None = None) -> pd.DataFrame:
        """A row for each trait that was tested against the variant, or variants, with this ID."""
        frame, unknown = self._chosen([str(id)], [], traits)
        if unknown:
            raise InputError(f"No variant of this run is named '{id}'. Check the ID.")
        return frame

    def region(
        self, chrom: str, start: int, end: int, traits: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Every test from `start` to `end`, both included, by variant and then by trait."""
        return self._chosen([], [(str(chrom), start, end)], traits)[0]

    def _chosen(
        self, ids: Sequence[str], regions: Sequence[Span], traits: Sequence[str] | None
    ) -> tuple[pd.DataFrame, set[str]]:
        """Each test of these variants and regions once, in one pass, and the unknown IDs."""
        choice = Choice(ids, regions, self.run["config"]["genotypes"]["autosomes"])
        return self._frame(choice, traits), choice.unseen

    def _cases(self, name: str) -> int:
        """On the sample list that has most of the trait, and 0 for a quantitative one."""
        entries = self._entries([name]).sort_by([("n", "descending")])
        return entries["cases"][0].as_py() if "cases" in entries.column_names else 0

    def _frame(self, choice: Choice | None, traits: Sequence[str] | None) -> pd.DataFrame:
        entries = self._entries([traits] if isinstance(traits, str) else traits)
        shards = [one for one in self.run["shards"] if not choice or choice.columns(one["chrom"])]
        tables = [table for shard in shards for table in self._tests(shard, choice, entries)]
        if not tables:  # no rows, but the run's columns
            first, nothing = self.run["shards"][0], Choice([], [], 0)
            tables = [next(self._tests(first, nothing, self._traits, skip_empty=False))]
        table = pa.concat_tables(tables, promote_options="default")
        variants, numbers = table["variant"].to_numpy(), table["trait"].to_numpy()
        rows = np.searchsorted(self._names["number"].to_numpy(), numbers)
        if not (np.diff(variants) > 0).all():
            order = np.lexsort((self._names["place"].to_numpy()[rows], variants))
            table, rows = table.take(order), rows[order]
        names = self._names["trait"].take(rows)
        return in_column_order(table).add_column(0, "trait", names).to_pandas()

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

    def _tests(
        self,
        shard: dict[str, Any],
        choice: Choice | None,
        entries: pa.Table,
        skip_empty: bool = True,
    ) -> Iterator[pa.Table]:
        """With `variant` and `trait` as numbers. Only the tiles and columns needed are read."""
        store, chrom = Store(self._store.folder, shard["key"]), shard["chrom"]
        entries = entries.filter(pc.equal(entries["cohort"], shard["cohort"]))
        for part in range(shard["parts"]):
            path, rows = store.variants(shard["name"], part), None
            if choice is not None:
                rows = choice.rows(chrom, store.read(path, choice.columns(chrom)))
                if skip_empty and not len(rows):
                    continue
            if self.run["config"]["scan"]["store"] == "hits":
                own = Store(store.folder, shard.get("hits_key", store.key))
                hits = own.read(own.hits(shard["name"], part))
                hits = hits.filter(pc.is_in(hits["trait"], entries["number"].cast(pa.int64())))
                hits = hits.take(choice.rows(chrom, hits)) if choice else hits
                yield self._reported(hits)
                continue
            if (labels := self._labels.get(path)) is None:
                labels = store.read(path, ["variant", *LABELS])
            if choice is None:  # whoever reads one whole trait is likely to read another
                self._labels[path] = labels
            for panel in pc.unique(entries["panel"]).to_pylist():
                members = entries.filter(pc.equal(entries["panel"], panel))
                yield _dense_tests(
                    store.of_panel(members[:1].to_pylist()[0].get("key")),
                    store.tile(shard["name"], part, panel),
                    labels,
                    rows,
                    members,
                    self.run.get("methods", False),
                )

    def _reported(self, hits: pa.Table) -> pa.Table:
        """A part also holds its own best variants, of which only some are the trait's top_k."""
        last = self._traits.take(
            pc.index_in(hits["trait"], self._traits["number"].cast(pa.int64()))
        )
        return hits.filter(
            is_reported(hits, last["last_p"].to_numpy(), last["last_variant"].to_numpy())
        )


def _dense_tests(
    store: Store,
    tile: Path,
    labels: pa.Table,
    rows: np.ndarray | None,
    traits: pa.Table,
    methods: bool,
) -> pa.Table:
    numbers, patterns = traits["number"].to_numpy(), traits["pattern"].to_numpy()
    keys = dict.fromkeys(BY_TEST, numbers) | dict.fromkeys(BY_PATTERN, patterns)
    wanted = {f"{name}_{key}": None for name, each in keys.items() for key in each.tolist()}
    stored = store.read(tile, list(wanted))
    columns = dict(zip(stored.column_names, stored.columns, strict=True))
    chosen = np.arange(len(labels)) if rows is None else rows
    arrays = stacked(columns, {name: each.tolist() for name, each in keys.items()}, chosen)
    trait, variant = np.nonzero(~np.isnan(arrays["t"]))
    values = {name: array[trait, variant] for name, array in arrays.items()}
    values |= {name: traits[name].to_numpy()[trait] for name in ("n", "df", "scale")}
    if len(traits) > 1 or len(variant) < len(labels):
        labels = labels.take(chosen[variant])
    table = result_table(labels, values, methods).append_column("variant", labels["variant"])
    return table.append_column("trait", [numbers[trait]])


def open_results(folder: str | os.PathLike[str]) -> Results:
    """Open the results of a finished run."""
    return Results(Path(folder).absolute())
