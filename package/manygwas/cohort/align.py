"""Aligning samples by ID: who is analysed, and where each one is in every file."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.cohort.aligned import AlignedSamples, list_path
from manygwas.cohort.covariates import Covariate, read_covariates
from manygwas.cohort.matching import (
    in_list,
    match_table,
    nothing_in_common,
    split_joined_ids,
    withdrawn,
)
from manygwas.config import Config, TableSection, input_paths
from manygwas.errors import InputError, a_few
from manygwas.files import file_digest, write_json
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.source import open_source
from manygwas.layout import Layout
from manygwas.pipeline import prefetched
from manygwas.tables.ids import SampleIds, read_id_list
from manygwas.tables.spool import Spool
from manygwas.tables.table import Rectangle, Selection, Table, TableFile

logger = logging.getLogger(__name__)

MAX_SAMPLES = 2_000_000


@dataclass
class Tables:
    """The user's tables and lists, each read once however many sample lists there are."""

    traits: list[tuple[SampleIds, np.ndarray]] = field(default_factory=list)  # with values held
    covariates: list[tuple[SampleIds, list[Covariate]]] = field(default_factory=list)
    keep: SampleIds | None = None
    remove: SampleIds | None = None
    warnings: list[str] = field(default_factory=list)
    id_columns: dict[Path, list[str]] = field(default_factory=dict)


def align_samples(layout: Layout, config: Config, files: Sequence[GenotypeFile]) -> None:
    """Parse the tables, and align them to each distinct list of genotyped samples."""
    folder = layout.aligned.parent
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(1) as pool:
        paths = input_paths(config, "phenotypes", "covariates", "samples")
        digests = {path: pool.submit(file_digest, Path(path)) for _, path in paths}
        lists, list_of_file = _sample_lists(files)
        tables = Tables()
        if config.samples.keep:
            tables.keep = read_id_list(Path(config.samples.keep))
        if config.samples.remove:
            tables.remove = read_id_list(Path(config.samples.remove))
        unselected_covariates = _read_covariates(config, tables)
        trait_tables, unselected_traits = _read_traits(config, tables, folder)
        reports = [
            _align(genotyped, tables, list_path(layout, number))
            for number, genotyped in enumerate(lists)
        ]
    content = {
        "trait_tables": trait_tables,
        "covariates": [
            {"name": covariate.name, "path": covariate.path, "levels": covariate.levels}
            for _, covariates in tables.covariates
            for covariate in covariates
        ],
        "lists": reports,
        "list_of_file": list_of_file,
        "traits_not_selected": unselected_traits,
        "covariates_not_selected": unselected_covariates,
        "warnings": list(dict.fromkeys(tables.warnings)),
        "digests": {path: digest.result() for path, digest in digests.items()},
    }
    write_json(layout.aligned, content)


def _sample_lists(files: Sequence[GenotypeFile]) -> tuple[list[SampleIds], list[int]]:
    lists: list[SampleIds] = []
    numbers = []
    for file in files:
        found = open_source(file).samples()
        if not 0 < len(found.ids) <= MAX_SAMPLES:
            raise InputError(
                f"{found.path} lists {len(found.ids):,} samples. A genotype file must hold "
                f"between 1 and {MAX_SAMPLES:,}."
            )
        known = [(other.ids, other.families, other.sexes) for other in lists]
        if (key := (found.ids, found.families, found.sexes)) not in known:
            lists.append(found)
            known.append(key)
        numbers.append(known.index(key))
    return lists, numbers


def _open(path: str, section: str, settings: TableSection, selection: Selection) -> Table:
    samples, names = settings.lists_of(path)
    file = TableFile(
        Path(path),
        section,
        traits_in_rows=settings.layout == "traits-in-rows",
        id_column=settings.id_column,
        missing_codes=settings.missing_codes,
        sheet=settings.sheet,
        samples=Path(samples) if samples else None,
        names=Path(names) if names else None,
    )
    return Table(file, selection)


def _read_covariates(config: Config, tables: Tables) -> int:
    settings = config.covariates
    selection, categorical = Selection(settings.columns), Selection(settings.categorical)
    opened = [_open(path, "covariates", settings, selection) for path in settings.path or []]
    for table in opened:
        covariates, warnings = read_covariates(table, settings, categorical)
        tables.covariates.append((table.samples, covariates))
        tables.warnings += warnings
        tables.id_columns[table.file.path] = table.id_columns
    unselected = _check_names(opened, selection, "covariates.columns")
    categorical.require_all("covariates.categorical", [table.file.path for table in opened])
    return unselected


def _read_traits(config: Config, tables: Tables, folder: Path) -> tuple[list[dict[str, Any]], int]:
    selection = Selection(config.phenotypes.traits)
    opened: list[Table] = []
    entries: list[dict[str, Any]] = []
    for number, path in enumerate(config.phenotypes.path):
        table = _open(path, "phenotypes", config.phenotypes, selection)
        held: list[tuple[int, np.ndarray]] = []
        spool = Spool.write(
            folder / f"traits{number}.f64", _counting(prefetched(table.rectangles()), held)
        )
        by_sample = np.zeros(len(table.samples.ids), int)
        for first, counts in held:
            by_sample[first : first + len(counts)] += counts
        logger.info(f"{path}: {len(table.names):,} traits, {len(by_sample):,} samples")
        opened.append(table)
        tables.id_columns[table.file.path] = table.id_columns
        tables.traits.append((table.samples, by_sample))
        entries.append(
            {"path": path, "names": table.names, "spool": spool.path.name, "pieces": spool.pieces}
        )
    unselected = _check_names(opened, selection, "phenotypes.traits")
    binary = Selection(config.phenotypes.binary)
    chosen = set(filter(binary.takes, selection.offered))
    binary.require_all("phenotypes.binary", [table.file.path for table in opened])
    for entry, table in zip(entries, opened, strict=True):
        entry["binary"] = [name in chosen for name in table.names]
    if not any(table.names for table in opened):
        raise InputError(f"{opened[0].file.path} has no trait beside its IDs. Add some columns.")
    return entries, unselected


def _counting(
    rectangles: Iterator[Rectangle], held: list[tuple[int, np.ndarray]]
) -> Iterator[Rectangle]:
    for piece in rectangles:
        held.append((piece.first_sample, len(piece.values) - np.isnan(piece.values).sum(axis=0)))
        yield piece


def _check_names(tables: list[Table], selection: Selection, key: str) -> int:
    """Refuse a name that is in no table or in two; count the ones left unselected."""
    selection.require_all(key, [table.file.path for table in tables])
    home: dict[str, Table] = {}
    for table in tables:
        for name in table.names:
            if (other := home.setdefault(name, table)) is not table:
                raise InputError(
                    f"'{name}' is in both {other.file.path} and {table.file.path}. Rename one."
                )
    return len(selection.offered) - len(home)


def _align(genotyped: SampleIds, tables: Tables, path: Path) -> dict[str, Any]:
    """Save one list's alignment, and account for each of its samples."""
    if genotyped.by_position:
        genotyped = _borrow_ids(genotyped, tables)
    genotyped = split_joined_ids(genotyped, [ids for ids, _ in tables.traits])
    matches = [match_table(genotyped, ids) for ids, _ in [*tables.traits, *tables.covariates]]
    tables.warnings += [warning for match in matches for warning in match.warnings]
    trait_rows = np.stack([match.rows for match in matches[: len(tables.traits)]])
    covariate_rows = [match.rows for match in matches[len(tables.traits) :]]
    covariates = [
        covariate.take(rows)
        for rows, (_, found) in zip(covariate_rows, tables.covariates, strict=True)
        for covariate in found
    ]
    values_held = sum(
        np.append(counts, 0)[rows]
        for rows, (_, counts) in zip(trait_rows, tables.traits, strict=True)
    )

    nobody = np.zeros(len(genotyped.ids), bool)
    reasons = {
        "withdrawn": withdrawn(genotyped),
        "not_in_keep": ~_listed(genotyped, tables.keep, tables, True) if tables.keep else nobody,
        "in_remove": _listed(genotyped, tables.remove, tables, False) if tables.remove else nobody,
        "not_in_phenotypes": (trait_rows < 0).all(axis=0),
        "not_in_covariates": np.any([nobody, *(rows < 0 for rows in covariate_rows)], axis=0),
        "missing_covariate": np.any([nobody, *(np.isnan(c.values) for c in covariates)], axis=0),
        "no_trait_value": values_held == 0,
    }
    kept, dropped = ~nobody, {}
    for reason, applies in reasons.items():
        dropped[reason] = int((kept & applies).sum())
        kept &= ~applies
    if not kept.any():
        causes = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
        empty = [c.name for c in covariates if np.isnan(c.values).all()]
        raise InputError(
            f"None of the samples in {genotyped.path} is left: {causes.replace('_', ' ')}. "
            + (f"Leave out the empty covariate {a_few(empty)}." if empty else "")
            + ("" if empty else "Check that the tables and lists describe the same people.")
        )

    blank = [""] * len(kept)
    AlignedSamples(
        source=str(genotyped.path),
        positions=np.arange(len(kept)),
        ids=np.array(genotyped.ids),
        families=np.array(genotyped.families or blank),
        sexes=np.array(genotyped.sexes or blank),
        trait_rows=trait_rows,
        values_held=np.asarray(values_held),
        covariates=np.array([c.values for c in covariates]).reshape(-1, len(kept)),
    ).where(kept).save(path)
    logger.info(f"{genotyped.path}: {kept.sum():,} of {len(kept):,} samples are analysed")
    rows_in_tables = [
        {
            "path": str(ids.path),
            "id_columns": tables.id_columns[ids.path],
            "rows": len(ids.ids),
            "genotyped": int((match.rows >= 0).sum()),
            "withdrawn": (gone := int(withdrawn(ids).sum())),
            "not_genotyped": len(ids.ids) - gone - int((match.rows >= 0).sum()),
        }
        for match, (ids, _) in zip(matches, [*tables.traits, *tables.covariates], strict=True)
    ]
    return {
        "source": str(genotyped.path),
        "genotyped": len(kept),
        "dropped": dropped,
        "tables": rows_in_tables,
    }


def _borrow_ids(genotyped: SampleIds, tables: Tables) -> SampleIds:
    """A matrix without a sample list has its rows in the order of the first trait table."""
    table = tables.traits[0][0]
    if len(table.ids) != len(genotyped.ids):
        raise InputError(
            f"{genotyped.path} has {len(genotyped.ids):,} rows and no list of their IDs, and "
            f"{table.path} has {len(table.ids):,} samples. Name the list in genotypes.sample."
        )
    tables.warnings.append(
        f"{genotyped.path} has no list of sample IDs, so its rows were taken to be in the order "
        f"of {table.path}. If they are not, every result is wrong: name a list in genotypes.sample."
    )
    return replace(genotyped, ids=table.ids, families=table.families)


def _listed(genotyped: SampleIds, listed: SampleIds, tables: Tables, needed: bool) -> np.ndarray:
    match = in_list(genotyped, listed)
    tables.warnings += match.warnings
    if (match.rows < 0).all():
        if needed:
            raise nothing_in_common(genotyped, listed)
        if listed.ids:
            tables.warnings.append(str(nothing_in_common(genotyped, listed)))
    return match.rows >= 0
