"""One results folder, as it was when it was opened."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.loci.config import least_clumped
from manygwas.analyses.loci.layout import LociLayout
from manygwas.errors import InputError, suggestion
from manygwas.genotypes.chromosomes import ON_X
from manygwas.report.paths import without_folders
from manygwas.steps.attempt import Attempt
from manygwas.store.index import Span
from manygwas.store.outdated import is_outdated
from manygwas.store.reader import Results, chromosomes_in
from manygwas.system.files import fingerprint, read_json
from manygwas.web.browser.stored import TABLES, read_table, recoded
from manygwas.web.problems import Problem, quoted

logger = logging.getLogger(__name__)

T = TypeVar("T")
MAX_TESTS = 250_000
PAIRED = ("", "1", "2")  # the endings of columns that hold a trait


@dataclass(frozen=True)
class Options:
    genes: Path | None = None  # in place of each run's own loci.genes
    ld: bool = True
    outdated: bool = False


class Study:
    """Files are read when they are first needed, and again when they have changed."""

    def __init__(self, name: str, folder: Path, options: Options, pooled: "Study | None") -> None:
        """A stratum takes any labels and genes that it lacks from its `pooled` scan."""
        self.name, self.folder, self.options, self.pooled = name, folder, options, pooled
        self.layout = LociLayout(folder, folder)
        self._held: dict[str, tuple[object, Any]] = {}
        self._locks = defaultdict[str, threading.Lock](threading.Lock)
        self.run: dict[str, Any] = read_json(self.layout.run)
        self.config: dict[str, Any] = self.run["config"]
        self._results = Results(folder, options.outdated) if "run_key" in self.run else None
        self.tested = dict.fromkeys(self._results.traits if self._results else ())
        with suppress(InputError, OSError, TypeError):  # without records there is no LD
            self.layout = LociLayout(folder, folder / Attempt.load(self.layout).private)

    @property
    def results(self) -> Results:
        if not self._results:
            message = f"{quoted(self.name)} was run without a scan, so it has only tables."
            raise Problem(404, "No scan", message)
        return self._results

    def setting(self, section: str, key: str, default: Any = None) -> Any:
        """Earlier formats and a meta-analysis lack some."""
        return (self.config.get(section) or {}).get(key) or default

    @property
    def hits_only(self) -> bool:
        return bool(self.tested) and self.setting("scan", "store") == "hits"

    @property
    def threshold(self) -> float:
        """-log10 of the p that makes a locus."""
        hit_p = self.setting("scan", "hit_p", 1)
        return -math.log10(least_clumped(self.setting("loci", "p"), hit_p))

    @property
    def build(self) -> str | None:
        return self.config.get("genome_build")

    @property
    def chromosomes(self) -> list[str]:
        """Those that have shards of their own, which small contigs may lack."""
        return [shard["chrom"] for shard in self.run.get("shards", ()) if shard["chrom"]]

    def may_have(self, chrom: str) -> bool:
        names = (None, *drawn_with(chrom))
        return any(shard["chrom"] in names for shard in self.run.get("shards", ()))

    def input_file(self, written: str) -> Path | None:
        """A path of the config, which starts where the run was started. None if it is gone."""
        up = 0 if (output := Path(self.config["output"])).is_absolute() else len(output.parts)
        starts = [*self.folder.parents[max(up, 1) - 1 :][:1], Path()]
        return next((start / written for start in starts if (start / written).is_file()), None)

    def held(self, name: str, paths: Sequence[Path], make: Callable[[], T]) -> T:
        """What `make` gave, for as long as the files stay as they are."""
        with self._locks[name], self.reading(paths[0]):
            state = [path.exists() and fingerprint(path) for path in paths]
            if self._held.get(name, [None])[0] != state:
                self._held[name] = state, make()
            return self._held[name][1]

    def is_being_read(self, name: str) -> bool:
        """For the first time, by another thread."""
        return name not in self._held and self._locks[name].locked()

    @contextmanager
    def reading(self, path: Path | None = None) -> Iterator[None]:
        """The cause has the server's paths, so only the server's own output gets it."""
        try:
            yield
        except (InputError, OSError, pa.ArrowException) as error:
            logger.error(f"Error: {path}: {error}" if path else f"Error: {error}")
            inner = str(path or error).partition(f"{self.folder}/")[2].split()[:1]
            what = inner[0] if inner and ".." not in inner[0] else "A file"
            raise Problem(
                500,
                "A damaged file",
                f"{what} of {quoted(self.name)} is damaged, missing or from another run, so "
                "nothing that needs it can be shown. Restore it, or run the workflow again to "
                "rebuild it.",
            ) from None

    def cleaned(self, texts: Sequence[str]) -> list[str]:
        return without_folders(texts, [self.run])

    def has(self, table: str) -> bool:
        """An analysis that OUTDATED.txt names would not fit the scan beside it."""
        analysis, slash, _ = (file := TABLES[table].file).partition("/")
        if slash and is_outdated(self.folder, f"{analysis}/") and not self.options.outdated:
            return False
        return (self.folder / file).is_file() or (table == "traits" and bool(self.tested))

    def table(self, name: str) -> pa.Table | None:
        if not self.has(name):
            return None
        path = self.folder / TABLES[name].file
        read = partial(read_table, path, TABLES[name], self.cleaned)
        return self.held(name, [path], read if path.is_file() else self._stored_traits)

    def _stored_traits(self) -> pa.Table:
        """For a folder of only run.json and store/."""
        entries = self.results._entries(None).sort_by("place")
        sizes = entries.group_by("trait", use_threads=False).aggregate([("n", "max")])
        status = pa.repeat("tested", len(sizes))
        return pa.table({"trait": sizes["trait"], "status": status, "n": sizes["n_max"]})

    @property
    def traits(self) -> pa.Table:
        """`trait`, `label` and `category` of every trait that has a page."""
        sources = ("traits", "heritability", "cis")

        def gather() -> pa.Table:
            tables = (table for name in sources if (table := self.table(name)) is not None)
            names = dict.fromkeys(one for table in tables for one in table["trait"].to_pylist())
            table = self.labelled(pa.table({"trait": pa.array(list(names), pa.string())}))
            return table.cast(pa.schema([(name, pa.string()) for name in table.column_names]))

        paths = [self.folder / TABLES[name].file for name in sources]
        return self.held("names", [*paths, self._describer.layout.descriptions], gather)

    @property
    def _describer(self) -> "Study":
        return self if self.has("descriptions") else self.pooled or self

    @property
    def names(self) -> list[str]:
        return self.traits["trait"].to_pylist()

    def labelled(self, table: pa.Table, beside: Iterable["Study"] = ()) -> pa.Table:
        """With each trait's label, which is its name where it has none, and its category. Without
        descriptions of its own, it takes those of a study `beside` it."""
        tables = (study._describer.table("descriptions") for study in (self, *beside))
        given = next((table for table in tables if table is not None), None)
        for ending in (one for one in PAIRED if f"trait{one}" in table.column_names):
            column = table[f"trait{ending}"].dictionary_encode().combine_chunks()
            names = column.dictionary.cast(pa.string())
            label = category = pa.nulls(len(names), pa.string())
            if given is not None:
                rows = given.take(pc.index_in(names, given["trait"].cast(pa.string())))
                label, category = (
                    rows[name].cast(pa.string()).combine_chunks() for name in ("label", "category")
                )
            table = table.append_column(
                f"label{ending}", recoded(column, pc.coalesce(label, names))
            )
            table = table.append_column(f"category{ending}", recoded(column, category))
        return table

    def variants(self, ids: Sequence[str], regions: Sequence[Span]) -> pa.Table:
        """Their labels, which are quicker to read than their tests."""
        with self.reading():
            return self.results._variants(ids, regions)

    def tests(
        self, ids: Sequence[str], regions: Sequence[Span], traits: Sequence[str] | None
    ) -> pa.Table:
        """As `open_results` gives them, of those traits that this study tested."""
        traits = None if traits is None else [name for name in traits if name in self.tested]
        if not self.hits_only:
            count = len(self.tested if traits is None else traits)
            _require_few(len(self.variants(ids, regions)) * count)
        with self.reading():
            found = self.results._chosen(ids, regions, traits)[0]
        _require_few(len(found))
        return found


def drawn_with(chrom: str) -> tuple[str, ...]:
    """A page of a pseudoautosomal region shows X too, which has its genes."""
    return chromosomes_in("X" if chrom in ON_X else chrom)


def unknown_trait(name: str, known: Sequence[str], what: str = "trait") -> Problem:
    message = f"No {what} is named {quoted(name)}.{suggestion(name[:200], known)}"
    return Problem(404, "No such trait", message)


def _require_few(tests: int) -> None:
    if tests > MAX_TESTS:
        raise Problem(
            413,
            "Too many tests",
            f"That is {tests:,} tests, and one answer holds up to {MAX_TESTS:,}. Ask for a smaller "
            "region or fewer traits, or use manygwas query.",
        )
