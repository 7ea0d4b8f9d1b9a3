"""Covariate tables as columns of numbers or categories, and then as a design matrix."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from manygwas.cohort.sentinels import Sentinels
from manygwas.config import Covariates
from manygwas.errors import Causes, InputError, suggestion
from manygwas.tables.table import Selection, Table

MAX_COLUMNS = 2000
# This many categories such as "54 y" are more likely a measurement with its unit.
MANY_MEASURES = 10
# Columns' names are published, and a category of fewer samples may be an ID, such as a mother's.
FEWEST_NAMED = 5


@dataclass(frozen=True)
class Covariate:
    name: str
    path: str
    values: np.ndarray  # by sample: the number, or the index of the level; NaN if missing
    levels: list[str] | None

    def take(self, rows: np.ndarray) -> "Covariate":
        """On other samples, where -1 is one that the table lacks."""
        return Covariate(self.name, self.path, np.append(self.values, np.nan)[rows], self.levels)


def read_covariates(
    table: Table,
    columns: list[list[str]],
    settings: Covariates,
    sentinels: Sentinels,
    causes: Causes,
) -> list[Covariate]:
    """The usable ones among the table's `columns`. A column of mostly text holds categories."""
    covariates = []
    for column, cells in enumerate(columns):
        with causes.gather():
            covariates.append(_read_column(table, column, cells, settings, sentinels))
    table.numbers.finish()
    return covariates


def _read_column(
    table: Table, column: int, cells: list[str], settings: Covariates, sentinels: Sentinels
) -> Covariate:
    path, numbers = str(table.path), table.numbers
    name, place = table.names[column], partial(table.place, column)

    def where(sample: int) -> str:
        return f"{path}, {place(sample)}"

    listed, is_quantity = (
        Selection(names).takes(name) for names in (settings.categorical, settings.quantitative)
    )
    if listed and is_quantity:
        raise InputError(
            f"'{name}' is in both covariates.categorical and covariates.quantitative. Choose one."
        )
    numeric = numbers.look_like_numbers(cells)
    filled = numeric.copy()
    filled[~numeric] = [not numbers.is_missing(cells[row]) for row in np.flatnonzero(~numeric)]
    mostly_numbers = not listed and 2 * numeric.sum() >= filled.sum()
    if not (numeric[filled].all() or mostly_numbers or is_quantity):
        values, levels = _text_levels(table, column, cells, filled, numeric)
        sentinels.check_levels(name, values, levels, where, listed)
        if not listed:
            _require_categories(table, values, levels, where)
        return Covariate(name, path, values, levels)
    values = numbers.parse(pa.array(cells, pa.string()), place)
    sentinels.check(name, values, where, is_scale=not listed)
    if not listed:
        return Covariate(name, path, values, None)
    distinct = np.unique(values[~np.isnan(values)])
    values = np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
    return Covariate(name, path, values, [f"{level:.15g}" for level in distinct])


def _text_levels(
    table: Table, column: int, cells: list[str], filled: np.ndarray, numeric: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    tidy = {cell: " ".join(unicodedata.normalize("NFKC", cell).split()) for cell in set(cells)}
    cells = [tidy[cell] for cell in cells]
    coded = {cells[row] for row in np.flatnonzero(numeric)}
    coded = {cell for cell in coded if _as_number(cell) in table.numbers.codes}
    levels = sorted({cells[row] for row in np.flatnonzero(filled)} - coded)
    spelling: dict[str, str] = {}
    for level in levels:
        if (other := spelling.setdefault(level.casefold().rstrip("."), level)) != level:
            raise InputError(
                f"{table.path}, {table.place(column, cells.index(level))}: '{level}' and "
                f"'{other}' differ only in case or a full stop. Spell them alike, or rename one "
                "if they are different categories."
            )
    index = {level: float(number) for number, level in enumerate(levels)}
    return np.array([index.get(cell, np.nan) for cell in cells]), levels


def _require_categories(
    table: Table, values: np.ndarray, levels: list[str], where: Callable[[int], str]
) -> None:
    measures = [level for level in levels if re.match(r"[-+<>~$€£]? ?\.?\d", level)]
    if len(measures) >= MANY_MEASURES:
        odd = int(np.argmin(table.numbers.look_like_numbers(levels)))
        raise InputError(
            f"{where(int(np.argmax(values == odd)))}: '{levels[odd]}' is not a number, yet "
            f"{len(measures):,} different values in that column begin like one. Write plain "
            "numbers, add the text to covariates.missing_codes, or list the column in "
            "covariates.categorical."
        )


def _as_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def exposure(covariates: list[Covariate], name: str) -> np.ndarray:
    """The covariate that variants interact with. Of two categories, the later in sorting is 1."""
    known = {covariate.name: covariate for covariate in covariates}
    if name not in known:
        raise InputError(
            f"scan.interaction: '{name}' is not among the covariates.{suggestion(name, known)} "
            "Add it to them."
        )
    values = known[name].values
    if known[name].levels is None:
        return values
    if (count := len(np.unique(values))) > 2:
        raise InputError(
            f"scan.interaction: '{name}' has {count} categories. Give a number or two categories."
        )
    return (values > values.min()).astype(float)


def design_matrix(covariates: list[Covariate], samples: int) -> tuple[np.ndarray, list[list[str]]]:
    """(columns, samples), and for each column its covariate's name and its own.

    A categorical covariate gives a column for each level but the first.
    """
    columns, names = [np.zeros((0, samples))], []
    for covariate in covariates:
        if covariate.levels is None:
            columns.append(covariate.values[None])
            names.append([covariate.name, covariate.name])
            continue
        found, counts = np.unique(covariate.values, return_counts=True)
        if len(found) > 0.9 * samples or len(names) + len(found) - 1 > MAX_COLUMNS:
            raise InputError(
                f"{covariate.path}: covariate '{covariate.name}' has {len(found):,} categories "
                f"among {samples:,} samples, such as '{covariate.levels[int(found[0])]}'. That "
                f"leaves nothing to test, or passes the limit of {MAX_COLUMNS:,} columns. If it is "
                "an ID or a date, leave it out with covariates.columns, or make it a number."
            )
        first = int(len(found) > 1)
        columns.append((covariate.values == found[first:, None]).astype(float))
        for number, count in zip(found[first:].astype(int), counts[first:], strict=True):
            level = covariate.levels[number] if count >= FEWEST_NAMED else f"(rare {number + 1})"
            names.append([covariate.name, f"{covariate.name}={level}"])
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{covariates[0].path}: {len(names):,} covariates pass the limit of {MAX_COLUMNS:,}. "
            "Choose some with covariates.columns."
        )
    return np.vstack(columns), names
