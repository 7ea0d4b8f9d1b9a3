"""Reading the trait and covariate tables that the config names."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from manygwas.cohort.covariates import Covariate, read_covariates
from manygwas.cohort.link import Link
from manygwas.cohort.long.base import LongTraits, Setting
from manygwas.cohort.long.diagnoses import Diagnoses
from manygwas.cohort.long.olink import Olink, require_alone
from manygwas.cohort.long.values import Values
from manygwas.cohort.sentinels import Sentinels
from manygwas.cohort.trait_table import TraitTable
from manygwas.cohort.value_checks import refuse_diagnoses
from manygwas.config import Config
from manygwas.errors import Causes, InputError, a_few
from manygwas.tables.ids import SampleIds
from manygwas.tables.long import LongFile, long_advice
from manygwas.tables.long_headings import Kind
from manygwas.tables.table import Selection, Table

logger = logging.getLogger(__name__)

LONG_KINDS: dict[Kind, type[LongTraits]] = {
    Kind.VALUES: Values,
    Kind.OLINK: Olink,
    Kind.DIAGNOSES: Diagnoses,
}
# Has a table parsed, by a function of the place for its spool, unless it has kept that table.
Keeper = Callable[[int, Callable[[Path], TraitTable]], TraitTable]


@dataclass
class Tables:
    """The user's tables, each read once however many sample lists there are."""

    genotyped: set[str] = field(default_factory=set)  # IDs, which show a table's layout
    traits: list[TraitTable] = field(default_factory=list)
    covariates: list[tuple[SampleIds, list[Covariate]]] = field(default_factory=list)
    id_columns: dict[Path, list[str]] = field(default_factory=dict)

    @property
    def samples(self) -> list[SampleIds]:
        return [table.samples for table in self.traits] + [ids for ids, _ in self.covariates]

    @property
    def columns(self) -> list[Covariate]:
        return [covariate for found in self.covariates_of for covariate in found]

    @property
    def covariates_of(self) -> list[list[Covariate]]:
        """Of each covariate table, and then of each trait table."""
        return [found for _, found in self.covariates] + [one.covariates for one in self.traits]


@contextmanager
def _right_way_up(table: Table, genotyped: set[str]) -> Iterator[None]:
    """Around the reading of a table. If it is transposed, any other fault follows from that."""
    try:
        yield
    except InputError:
        _require_layout(table, genotyped)
        raise
    _require_layout(table, genotyped)


def _require_layout(table: Table, genotyped: set[str]) -> None:
    offered = table.names if table.traits_in_rows else table.sheet.header
    found = [name for name in offered if name in genotyped]
    is_transposed = 2 * len(found) > min(len(offered), len(genotyped))
    if is_transposed and genotyped.isdisjoint(table.samples.ids):
        where, layout = ("rows", "samples") if table.traits_in_rows else ("columns", "traits")
        raise InputError(
            f"{table.path} has its samples in {where}, such as {a_few(found, 3)}. Set "
            f"{table.section}.layout: {layout}-in-rows."
        ) from None
    if table.traits_in_rows and table.id_columns[0] in genotyped:
        raise InputError(
            f"{table.path}: the sample '{table.id_columns[0]}' heads the column of names, as "
            "when R's row names have no heading. Start the header with one, such as 'trait'."
        ) from None


def read_covariate_tables(config: Config, tables: Tables, causes: Causes) -> int:
    settings, opened = config.covariates, []
    selection, sentinels = Selection(settings.columns), Sentinels("covariates", settings)
    for path in settings.path or []:
        with causes.gather():
            table = Table(Path(path), "covariates", settings, selection)
            with _right_way_up(table, tables.genotyped):
                columns = table.cells()
            covariates = read_covariates(table, columns, settings, sentinels, causes)
            tables.covariates.append((table.samples, covariates))
            tables.id_columns[table.path] = table.id_columns
            opened.append(table)
    for message in sentinels.messages():
        causes.add(message)
    if len(opened) < len(settings.path or []):
        return 0
    names = [name for table in opened for name in table.names]
    paths = [table.path for table in opened]
    for key in ("categorical", "quantitative"):
        _require_named(f"covariates.{key}", getattr(settings, key), names, paths, causes)
    with causes.gather():
        selection.require_all("covariates.columns", paths)
    return len(selection.offered) - _count_names([(t.path, t.names) for t in opened], causes)


def read_trait_tables(config: Config, tables: Tables, keeper: Keeper, causes: Causes) -> int:
    """Gives how many traits are not selected."""
    settings, link, paths = config.phenotypes, None, list(map(Path, config.phenotypes.path))
    if settings.link:
        link = Link(Path(settings.link), tables.genotyped, config.samples.lookalike_ids)
    readers = [partial(_read_wide, path) for path in paths]
    if settings.layout == "long":
        readers = [partial(_read_long, files) for files in _by_kind(paths, config)]

    def parse(number: int, spool: Path) -> TraitTable:
        own = Selection(settings.traits)
        table = readers[number](Setting(settings, own, tables.genotyped, link, spool))
        return replace(table, offered=own.offered)

    for number in range(len(readers)):
        with causes.gather():
            tables.traits.append(table := keeper(number, partial(parse, number)))
            tables.id_columns[path := table.samples.path] = table.id_columns
            logger.info(f"{path}: {len(table.names):,} traits, {len(table.samples.ids):,} samples")
    if len(tables.traits) < len(readers):
        return 0
    opened = [(table.samples.path, table.names) for table in tables.traits]
    offered = [name for table in tables.traits for name in table.offered]
    _require_named("phenotypes.binary", settings.binary, offered, paths, causes)
    if not (settings.traits or any(names for _, names in opened)):
        causes.add(f"{paths[0]} has no trait beside its IDs. Add some columns.")
    _require_named("phenotypes.traits", settings.traits, offered, [p for p, _ in opened], causes)
    return len(offered) - _count_names(opened, causes)


def _read_wide(path: Path, setting: Setting) -> TraitTable:
    given, link = setting.given, setting.link
    known = setting.genotyped.union(*link.columns) if link else setting.genotyped
    try:
        table = Table(path, "phenotypes", given, setting.selection)
        with _right_way_up(table, known):
            pieces = table.rectangles()
            traits = TraitTable.of(pieces, table.samples, table.names, setting.spool, given.binary)
    except InputError as error:
        is_sure, advice = long_advice(path, given)
        if advice:
            raise InputError(advice if is_sure else f"{error} {advice}") from None
        raise
    if len(set(table.samples.ids)) < len(table.samples.ids):
        is_sure, advice = long_advice(path, given)
        if is_sure:
            raise InputError(advice)
    if link:
        samples, unlinked = link.renamed(table.samples)
        traits = replace(traits, samples=samples, about={"not_in_link": unlinked})
    return replace(traits, id_columns=table.id_columns)


def _by_kind(paths: list[Path], config: Config) -> list[list[LongFile]]:
    """Long files of one kind are read as one table."""
    given, found = config.phenotypes, defaultdict[Kind, list[LongFile]](list)
    with Causes() as causes:
        for path in paths:
            with causes.gather():
                file = LongFile(path, given)
                found[file.kind].append(file)
    if given.plate:
        others = [file for kind in found if kind != Kind.OLINK for file in found[kind]]
        require_alone(found.get(Kind.OLINK, []), others)
    if Kind.DIAGNOSES in found:
        refuse_diagnoses(found[Kind.DIAGNOSES][0].path, config)
    if Kind.DIAGNOSES not in found and (given.code_map or given.code_prefix is not None):
        raise InputError(
            f"{paths[0]} holds measurements, so it has no codes to group. Remove "
            "phenotypes.code_map and phenotypes.code_prefix, or set phenotypes.code_column."
        )
    return list(found.values())


def _read_long(files: list[LongFile], setting: Setting) -> TraitTable:
    return LONG_KINDS[files[0].kind](files, setting).read()


def _require_named(
    key: str, patterns: list[str] | None, names: list[str], paths: list[Path], causes: Causes
) -> None:
    selection = Selection(patterns)
    for name in names if patterns else ():
        selection.takes(name)
    with causes.gather():
        selection.require_all(key, paths)


def _count_names(tables: list[tuple[Path, list[str]]], causes: Causes) -> int:
    """A name that is in two tables is refused."""
    home: dict[str, int] = {}
    for number, (path, names) in enumerate(tables):
        if twice := [name for name in names if home.setdefault(name, number) != number]:
            more = f", as are {len(twice) - 1:,} more" * (len(twice) > 1)
            causes.add(
                f"'{twice[0]}' is in both {tables[home[twice[0]]][0]} and {path}{more}. Rename one."
            )
    return len(home)
