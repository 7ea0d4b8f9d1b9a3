"""Traits or covariates by sample, from a table in any format and either layout."""

import fnmatch
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from manygwas.config import TableSection
from manygwas.errors import Causes, InputError, a_few, suggestion
from manygwas.tables.columnar import MatrixSheet
from manygwas.tables.header import EXPORTED_ID_NAMES, FAMILY_NAMES, ID_NAMES, is_index, plain_name
from manygwas.tables.ids import SampleIds
from manygwas.tables.numbers import Numbers
from manygwas.tables.parquet import ParquetSheet
from manygwas.tables.reader import magic_of, open_sheet
from manygwas.tables.sheet import Rows, Sheet

ANY_ID_NAMES = (*ID_NAMES, *FAMILY_NAMES, "sid")
MAX_TRAITS = 2_000_000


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
        with Causes() as causes:
            absent = [pattern for pattern in self.patterns or () if pattern not in self.matched]
            for number, pattern in enumerate(absent):
                # Each suggestion takes a pass over all the names.
                nearest = suggestion(pattern, self.offered) if number < 3 else ""
                causes.add(
                    f"{key}: nothing in {', '.join(map(str, paths))} is named '{pattern}'."
                    f"{nearest} The names there: {a_few(self.offered)}."
                )


@dataclass(frozen=True)
class Rectangle:
    first_name: int
    first_sample: int
    values: np.ndarray  # (names, samples)


class Table:
    """Read once, by `rectangles` or by `cells`; `names` and `samples` are complete after that."""

    def __init__(self, path: Path, section: str, given: TableSection, selection: Selection) -> None:
        """`given` is that `section` of the config."""
        self.path, self.section, self.selection = path, section, selection
        self.numbers = Numbers(path, section, given.missing_codes)
        id_names = [plain_name(given.id_column)] if given.id_column else list(ID_NAMES)
        self.sheet = _open_sheet(path, given, id_names, self.numbers)
        header = self.sheet.header
        annotations = _bed_annotations(header)
        self.traits_in_rows = given.layout == "traits-in-rows" or bool(annotations)
        self._labels = self._label_columns(given.id_column, id_names, annotations)
        others = [n for n in range(annotations, len(header)) if n not in self._labels]
        if isinstance(self.sheet, ParquetSheet):  # there, only pandas' row index has no name
            others = [n for n in others if header[n]]
        self._unnamed = [n for n in others if not header[n] and n > min(self._labels)]
        self._columns = [n for n in others if not is_index(header[n])]
        self._name_places: list[int] = []
        if self.traits_in_rows:
            self.names: list[str] = []
            self.id_columns = [header[self._labels[0]]]
            named, places = [header[n] for n in self._columns], [n + 1 for n in self._columns]
            self.samples = SampleIds(self.path, "column", named, places)
        else:
            ids = _id_block(header, self._labels[0])
            self.id_columns = [
                header[n] for n in ids if header[n] not in (selection.patterns or ())
            ]
            self._columns = [
                n
                for n in self._columns
                if header[n] not in self.id_columns and selection.takes(header[n])
            ]
            self.names = [header[n] for n in self._columns]
            self.samples = SampleIds(self.path, self.sheet.row_word)
            self._require_within_limit()

    def rectangles(self) -> Iterator[Rectangle]:
        """The selected values as numbers, a piece at a time, so that no panel is held whole."""
        for rows in self.sheet.rows([*self._labels, *self._unnamed], self._columns):
            first_row = len(self.names if self.traits_in_rows else self.samples.ids)
            first_column = 0
            unlabelled, kept = self._add_labels(rows)
            for values in rows.numbers:
                if not kept.all():
                    self._require_empty(rows, unlabelled & ~np.isnan(values).all(axis=0))
                    values = values[:, kept]
                if self.traits_in_rows:
                    yield Rectangle(first_row, first_column, values.T)
                else:
                    yield Rectangle(first_column, first_row, values)
                first_column += len(values)
        self.numbers.finish()
        self._finish()

    def cells(self) -> list[list[str]]:
        """The selected values as text, a list for each name."""
        labels = [*self._labels, *self._unnamed]
        columns: list[list[str]] = [[] for _ in self._columns]
        for rows in self.sheet.rows([*labels, *self._columns], []):
            unlabelled, kept = self._add_labels(rows)
            for column, text in zip(columns, rows.text[len(labels) :], strict=True):
                found = text.to_pylist()
                if unlabelled.any():
                    filled = np.array([not self.numbers.is_missing(cell) for cell in found])
                    self._require_empty(rows, unlabelled & filled)
                column += itertools.compress(found, kept.tolist())
        self._finish()
        return list(map(list, zip(*columns, strict=True))) if self.traits_in_rows else columns

    def place(self, name: int, sample: int) -> str:
        if self.traits_in_rows:
            row, heading = self._name_places[name], self.samples.ids[sample]
        else:
            row, heading = self.samples.places[sample], self.names[name]
        return f"{self.sheet.row_word} {row}, column '{heading}'"

    def _label_columns(self, chosen: str | None, id_names: list[str], leading: int) -> list[int]:
        """The column that names each row, then the family column if there is one."""
        header = self.sheet.header
        plain = [plain_name(name) for name in header]
        if self.traits_in_rows and not chosen:
            stored_index = isinstance(self.sheet, ParquetSheet) and not header[-1]
            return [3 if leading else len(header) - 1 if stored_index else 0]
        found = [plain.index(name) for name in id_names if name in plain]
        if chosen in header:
            found = [header.index(chosen)]
        if not found and (chosen or not is_index(header[0])):
            wanted = f"'{chosen}'" if chosen else "IID, eid, ID or sample"
            raise InputError(
                f"{self.path}: no column is named {wanted}; the header reads {a_few(header, 6)}. "
                f"Name the column of sample IDs in {self.section}.id_column, add a header, or "
                f"set {self.section}.layout: traits-in-rows if the samples are in columns."
            )
        if len(found) > 1 and plain[found[0]] in EXPORTED_ID_NAMES:
            raise InputError(
                f"{self.path}: any of {a_few([header[n] for n in found])} may hold the sample IDs. "
                f"Name the one that the genotypes use in {self.section}.id_column."
            )
        column = found[0] if found else 0
        return [column, *[n for n in _id_block(header, column) if plain[n] in FAMILY_NAMES][:1]]

    def _add_labels(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Note who or what these rows are. Gives which have no label, and which to keep."""
        for column, cells in zip(self._unnamed, rows.text[len(self._labels) :], strict=False):
            if any(cells.to_pylist()):
                raise InputError(
                    f"{self.path}: column {column + 1} holds values but has no name. "
                    "Name it in the header, or delete it."
                )
        labels = rows.text[0].to_pylist()
        kept = [bool(label) for label in labels]
        unlabelled = ~np.array(kept, bool)
        if self.traits_in_rows:
            kept = [bool(label) and self.selection.takes(label) for label in labels]
            self.names += itertools.compress(labels, kept)
            self._name_places += itertools.compress(rows.places.tolist(), kept)
            self._require_within_limit()
        else:
            self.samples.ids.extend(itertools.compress(labels, kept))
            self.samples.places.extend(itertools.compress(rows.places.tolist(), kept))
            if len(self._labels) > 1:
                self.samples.families.extend(itertools.compress(rows.text[1].to_pylist(), kept))
        return unlabelled, np.array(kept, bool)

    def _require_within_limit(self) -> None:
        if len(self.names) > MAX_TRAITS:
            raise InputError(
                f"{self.path} has more than {MAX_TRAITS:,} traits, the limit for one table. "
                "Split it, or select some with phenotypes.traits."
            )

    def _require_empty(self, rows: Rows, offending: np.ndarray) -> None:
        if offending.any():
            raise InputError(
                f"{self.path}, {self.sheet.row_word} {rows.places[offending.argmax()]}: "
                "there are values but no ID. Add the ID, or delete the row."
            )

    def _finish(self) -> None:
        path, ids = self.path, self.samples.ids
        if not ids:
            raise InputError(f"{path} has a header but no rows. Export the table again.")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{path}: '{name}' appears {count} times. Rename or remove one.")
        row_numbers = ([str(start + row) for row in range(len(ids))] for start in (0, 1))
        by_index = is_index(self.sheet.header[self._labels[0]]) and not self.traits_in_rows
        if by_index and ids in row_numbers:
            raise InputError(
                f"{path}: the unnamed first column only counts the rows. Name the column of "
                f"sample IDs in {self.section}.id_column, or head it IID."
            )


def _open_sheet(path: Path, given: TableSection, id_names: list[str], numbers: Numbers) -> Sheet:
    samples, names = given.lists_of(str(path))
    if samples and magic_of(path) == b"\x93NUMPY":
        return MatrixSheet(path, samples, names, given.layout == "traits-in-rows", numbers)
    return open_sheet(path, id_names, numbers, given.sheet)


def _id_block(header: Sequence[str], column: int) -> range:
    """The ID column and its neighbours with names such as FID. Elsewhere those are traits."""

    def is_id(other: int) -> bool:
        return 0 <= other < len(header) and plain_name(header[other]) in ANY_ID_NAMES

    first = last = column
    while is_id(first - 1):
        first -= 1
    while is_id(last + 1):
        last += 1
    return range(first, last + 1)


def _bed_annotations(header: Sequence[str]) -> int:
    """The columns before the samples of a tensorQTL or QTLtools phenotype BED, if it is one."""
    plain = [plain_name(name) for name in header[:6]]
    if len(plain) < 5 or not plain[0].startswith("chr") or plain[1:3] != ["start", "end"]:
        return 0
    return len(plain) if plain[-1] == "strand" else 4
