"""Traits or covariates by sample, from a table in any format and either layout."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from manygwas.errors import InputError, a_few, suggestion
from manygwas.tables.delimited import DelimitedSheet
from manygwas.tables.ids import SampleIds
from manygwas.tables.numbers import Numbers
from manygwas.tables.sheet import ID_NAMES, Rows, Sheet, plain_name

OTHER_ID_NAMES = ("fid", "sid")


@dataclass(frozen=True)
class TableFile:
    path: Path
    section: str  # of the config, for messages
    traits_in_rows: bool = False
    id_column: str | None = None
    missing_codes: Sequence[float | str] = ()


@dataclass
class Selection:
    """Names or globs, which may be spread over several files. None selects everything."""

    patterns: Sequence[str] | None
    matched: set[str] = field(default_factory=set)
    offered: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._literal = set(self.patterns or ())
        self._globs = {
            pattern: re.compile(fnmatch.translate(pattern))
            for pattern in self._literal
            if "*" in pattern or "?" in pattern or "[" in pattern
        }

    def takes(self, name: str) -> bool:
        self.offered.append(name)
        found = [pattern for pattern, glob in self._globs.items() if glob.match(name)]
        found += [name] if name in self._literal else []
        self.matched.update(found)
        return self.patterns is None or bool(found)

    def require_all(self, key: str, paths: Sequence[Path]) -> None:
        for pattern in self.patterns or ():
            if pattern not in self.matched:
                raise InputError(
                    f"{key}: nothing in {', '.join(map(str, paths))} is named '{pattern}'."
                    f"{suggestion(pattern, self.offered)} The names there: {a_few(self.offered)}."
                )


@dataclass(frozen=True)
class Rectangle:
    first_name: int
    first_sample: int
    values: np.ndarray  # (names, samples)


class Table:
    """Read once, by `rectangles` or by `cells`; `names` and `samples` are complete after that."""

    def __init__(self, file: TableFile, selection: Selection) -> None:
        self.file, self.selection = file, selection
        self.numbers = Numbers(file.path, file.section, file.missing_codes)
        id_names = [plain_name(file.id_column)] if file.id_column else list(ID_NAMES)
        self.sheet: Sheet = DelimitedSheet(file.path, id_names, self.numbers)
        header = self.sheet.header
        self._labels = self._label_columns(id_names)
        skipped = {*ID_NAMES, *OTHER_ID_NAMES}
        self._unnamed = [
            column
            for column, name in enumerate(header)
            if not name and column > min(self._labels) and column not in self._labels
        ]
        self._columns = [
            column
            for column, name in enumerate(header)
            if column not in self._labels
            and name
            and not (column == 0 and _is_unnamed(name))
            and (plain_name(name) not in skipped or name in (selection.patterns or ()))
            and selection.takes(name)
        ]
        self.names = [header[column] for column in self._columns]
        self.samples = SampleIds(file.path, self.sheet.row_word)

    def rectangles(self) -> Iterator[Rectangle]:
        """The selected values as numbers, a piece at a time, so that no panel is held whole."""
        for rows in self.sheet.rows([*self._labels, *self._unnamed], self._columns):
            first_sample, first_name = len(self.samples.ids), 0
            labelled = self._add_labels(rows)
            for values in rows.numbers:
                if not labelled.all():
                    self._require_empty(rows, ~labelled & ~np.isnan(values).all(axis=0))
                    values = values[:, labelled]
                yield Rectangle(first_name, first_sample, values)
                first_name += len(values)
        self.numbers.finish()
        self._finish()

    def cells(self) -> list[list[str]]:
        """The selected values as text, a list for each name."""
        labels = [*self._labels, *self._unnamed]
        cells: list[list[str]] = [[] for _ in self._columns]
        for rows in self.sheet.rows([*labels, *self._columns], []):
            labelled = self._add_labels(rows)
            for column, found in zip(cells, rows.text[len(labels) :], strict=True):
                filled = np.array([not self.numbers.is_missing(cell) for cell in found], bool)
                self._require_empty(rows, ~labelled & filled)
                column += [cell for cell, kept in zip(found, labelled, strict=True) if kept]
        self._finish()
        return cells

    def place(self, name: int, sample: int) -> str:
        return f"{self.sheet.row_word} {self.samples.places[sample]}, column '{self.names[name]}'"

    def _label_columns(self, id_names: Sequence[str]) -> list[int]:
        """The ID column, then the family column if there is one."""
        header, file = self.sheet.header, self.file
        plain = [plain_name(name) for name in header]
        found = [plain.index(name) for name in id_names if name in plain]
        if file.id_column in header:
            found = [header.index(file.id_column)]
        if not found and (file.id_column or not _is_unnamed(header[0])):
            wanted = f"'{file.id_column}'" if file.id_column else "IID, eid, ID or sample"
            raise InputError(
                f"{file.path}: no column is named {wanted}; the header reads {a_few(header, 6)}. "
                f"Name the column of sample IDs in {file.section}.id_column, or add a header."
            )
        column = found[0] if found else 0
        return [column, plain.index("fid")] if "fid" in plain else [column]

    def _add_labels(self, rows: Rows) -> np.ndarray:
        for column, cells in zip(self._unnamed, rows.text[len(self._labels) :], strict=False):
            if any(cells):
                raise InputError(
                    f"{self.file.path}: column {column + 1} holds values but has no name. "
                    "Name it in the header, or delete it."
                )
        labelled = np.array([bool(label) for label in rows.text[0]], bool)
        kept = np.flatnonzero(labelled).tolist()
        self.samples.ids.extend(rows.text[0][row] for row in kept)
        self.samples.places.extend(rows.places[labelled].tolist())
        if len(self._labels) > 1:
            self.samples.families.extend(rows.text[1][row] for row in kept)
        return labelled

    def _require_empty(self, rows: Rows, offending: np.ndarray) -> None:
        if offending.any():
            raise InputError(
                f"{self.file.path}, {self.sheet.row_word} {rows.places[offending.argmax()]}: "
                "there are values but no ID. Add the ID, or delete the row."
            )

    def _finish(self) -> None:
        path, ids = self.file.path, self.samples.ids
        if not ids:
            raise InputError(f"{path} has a header but no rows. Export the table again.")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{path}: '{name}' appears {count} times. Rename or remove one.")
        row_numbers = ([str(start + row) for row in range(len(ids))] for start in (0, 1))
        if _is_unnamed(self.sheet.header[self._labels[0]]) and ids in row_numbers:
            raise InputError(
                f"{path}: the unnamed first column only counts the rows. Name the column of "
                f"sample IDs in {self.file.section}.id_column, or head it IID."
            )


def _is_unnamed(name: str) -> bool:
    """Whether this heading marks a row index, as pandas, R or a trip through either wrote it."""
    return name in ("", "Unnamed: 0", "...1", "__index_level_0__")
