"""The one reader of tables whose columns go by name, and of lists, in whatever format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError
from manygwas.tables.delimited import DelimitedSheet
from manygwas.tables.header import plain_name
from manygwas.tables.numbers import Numbers
from manygwas.tables.parquet import ParquetSheet
from manygwas.tables.sheet import Sheet


def magic_of(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(6)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def open_sheet(
    path: Path,
    headings: Collection[str],
    numbers: Numbers,
    sheet: str | None,
    ragged: bool = False,
    optional_header: bool = False,
) -> Sheet:
    """By content, since a file's ending often lies."""
    magic = magic_of(path)
    if magic.startswith(b"PAR1\x15"):
        return ParquetSheet(path, numbers)
    if magic.startswith(b"PK\x03\x04") and path.suffix.lower() in (".xlsx", ".xlsm"):
        from manygwas.tables.workbook import WorkbookSheet

        book = WorkbookSheet(path, sheet, headings, numbers)
        if optional_header and not book.is_known:  # its first entry would pass for the header
            raise InputError(f"{path} has no header that is known here. Save it as text.")
        return book
    return DelimitedSheet(path, headings, numbers, ragged, optional_header)


class Reader:
    """Read once, by `runs`, `read` or `rows`."""

    def __init__(
        self,
        path: Path,
        headings: Iterable[str] = (),
        *,
        name: str | None = None,
        ragged: bool = False,
        optional_header: bool = False,
    ) -> None:
        """`headings` are those that the header may have, which tell it from a title. `name` is
        what messages call the file. With `ragged`, a row may leave off its last cells. With
        `optional_header`, a text file that has none of the headings has an empty `header`."""
        self.name, self.numbers, self._ragged = name or path, Numbers(name or path), ragged
        self._sheet = open_sheet(
            path, set(map(plain_name, headings)), self.numbers, None, ragged, optional_header
        )
        self.header, self.preamble = self._sheet.header, self._sheet.preamble
        self.names = list(map(plain_name, self.header))

    def find(self, *headings: str) -> int | None:
        """The column of the first of these that the header has, in any case and with any #."""
        wanted = map(plain_name, headings)
        return next((self.names.index(name) for name in wanted if name in self.names), None)

    def runs(self, columns: Collection[int]) -> Iterator["Cells"]:
        """These columns, some megabytes of the file at a time, without blank rows."""
        columns = list(dict.fromkeys(columns))
        # Values under a last, empty heading are what row names leave after a spreadsheet.
        is_padded = self.header[-1:] == [""] and isinstance(self._sheet, DelimitedSheet)
        spare = [max(n for n, name in enumerate(self.header) if name) + 1] if is_padded else []
        for rows in self._sheet.rows([*columns, *spare], []):
            filled = [np.asarray(pc.binary_length(column)) > 0 for column in rows.text]
            if spare and filled[-1].any() and not self._ragged:
                raise InputError(
                    f"{self.name}: column {spare[0] + 1} holds values but has no name. Name it, "
                    "or delete it. If the rows start with row names, move the headings right."
                )
            cells = Cells(self, rows.places, dict(zip(columns, rows.text, strict=False)))
            kept = np.logical_or.reduce(filled)
            if kept.any():
                yield cells if kept.all() else cells.take(np.flatnonzero(kept))
        self.numbers.finish()

    def read(self, columns: Collection[int]) -> "Cells":
        """These columns whole."""
        runs, none = list(self.runs(columns)), pa.array([], pa.string())
        text = {n: pa.concat_arrays([none, *(run.text[n] for run in runs)]) for n in columns}
        return Cells(self, np.concatenate([np.zeros(0, int), *(r.lines for r in runs)]), text, True)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """For a small table or a list: each row's number and cells. A header sets how many."""
        if not self.header and isinstance(self._sheet, DelimitedSheet):
            return ((line, list(map(str.strip, cells))) for line, cells in self._sheet.records())
        return (row for run in self.runs(range(len(self.header))) for row in run.rows())

    def place(self, line: int, column: int) -> str:
        heading = f"'{self.header[column]}'" if self.header else column + 1
        return f"{self._sheet.row_word} {line}, column {heading}"


@dataclass(frozen=True)
class Cells:
    reader: Reader
    lines: np.ndarray  # each row's number in the file
    text: dict[int, pa.Array]  # by column; trimmed, and never null
    is_whole: bool = False  # no further run can settle the decimal mark

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: np.ndarray) -> "Cells":
        text = {column: cells.take(rows) for column, cells in self.text.items()}
        return replace(self, lines=self.lines[rows], text=text)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        rows = zip(*(column.to_pylist() for column in self.text.values()), strict=True)
        return zip(self.lines.tolist(), map(list, rows), strict=True)

    def labels(self, column: int) -> pa.Array:
        """Text, with null for a word such as NA."""
        return self.reader.numbers.or_null(self.text[column])

    def numbers(
        self, column: int, cells: pa.Array | None = None, infinite: bool = False
    ) -> np.ndarray:
        """float64, with NaN for missing. `cells` stand in for the column's, as parts of them may.
        `inf` is refused unless `infinite`."""
        values = self.reader.numbers.parse(
            self.text[column] if cells is None else cells,
            lambda row: self.reader.place(self.lines[row], column),
            infinite,
        )
        if self.is_whole:
            self.reader.numbers.finish()
        return values

    def require(self, right: np.ndarray | Sequence[bool], column: int, fix: str) -> None:
        """Refuse the first row that is not `right`."""
        if not np.all(right):
            row = int(np.argmin(right))
            place, cell = self.reader.place(self.lines[row], column), self.text[column][row]
            raise InputError(f"{self.reader.name}, {place} reads '{str(cell)[:60]}'. {fix}")
