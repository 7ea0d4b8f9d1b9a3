"""Reading the trait and covariate tables that the config names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from manygwas.cohort.covariates import Covariate, read_covariates
from manygwas.cohort.sentinels import Sentinels
from manygwas.cohort.value_checks import TraitTable
from manygwas.config import Config
from manygwas.errors import Causes, InputError, a_few
from manygwas.tables.ids import SampleIds
from manygwas.tables.table import Selection, Table

logger = logging.getLogger(__name__)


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
        return [covariate for _, found in self.covariates for covariate in found]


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
    for key in ("categorical", "quantitative"):
        _require_named(f"covariates.{key}", getattr(settings, key), names, opened, causes)
    return _check_names(opened, selection, "covariates.columns", causes)


def read_trait_tables(config: Config, tables: Tables, folder: Path, causes: Causes) -> int:
    settings, opened = config.phenotypes, []
    selection = Selection(settings.traits)
    for number, path in enumerate(settings.path):
        with causes.gather():
            table = Table(Path(path), "phenotypes", settings, selection)
            spool = folder / f"traits{number}.f64"
            with _right_way_up(table, tables.genotyped):
                traits = TraitTable.read(table, spool, settings.binary)
            tables.traits.append(traits)
            logger.info(f"{path}: {len(table.names):,} traits, {len(table.samples.ids):,} samples")
            tables.id_columns[table.path] = table.id_columns
            opened.append(table)
    if len(opened) < len(settings.path):
        return 0
    _require_named("phenotypes.binary", settings.binary, selection.offered, opened, causes)
    if not (settings.traits or any(table.names for table in opened)):
        causes.add(f"{opened[0].path} has no trait beside its IDs. Add some columns.")
    return _check_names(opened, selection, "phenotypes.traits", causes)


def _require_named(
    key: str, patterns: list[str], names: list[str], tables: list[Table], causes: Causes
) -> None:
    selection = Selection(patterns)
    for name in names if patterns else ():
        selection.takes(name)
    with causes.gather():
        selection.require_all(key, [table.path for table in tables])


def _check_names(tables: list[Table], selection: Selection, key: str, causes: Causes) -> int:
    """Refuse a name that is in no table or in two; count the ones left unselected."""
    with causes.gather():
        selection.require_all(key, [table.path for table in tables])
    home: dict[str, Table] = {}
    for table in tables:
        if twice := [name for name in table.names if home.setdefault(name, table) is not table]:
            more = f", as are {len(twice) - 1:,} more" * (len(twice) > 1)
            causes.add(
                f"'{twice[0]}' is in both {home[twice[0]].path} and {table.path}{more}. Rename one."
            )
    return len(selection.offered) - len(home)
