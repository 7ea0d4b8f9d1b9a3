"""What every table format provides: a header, then rectangles of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.tables.numbers import Numbers

ID_NAMES = ("iid", "eid", "id", "sample")
TITLE_ROWS = 60


@dataclass(frozen=True)
class Rows:
    """A run of rows of a sheet."""

    places: np.ndarray  # their line or row numbers, for messages
    text: list[list[str]]  # a list for each text column that was asked for
    # Yields the numeric columns that were asked for, in order, a group (columns, rows) at a time.
    numbers: Iterator[np.ndarray]


class Sheet(Protocol):
    header: list[str]
    row_word: str  # "line" or "row"

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]: ...


def plain_name(name: str) -> str:
    return name.lstrip("#").strip().lower()


def find_header(
    records: Sequence[Sequence[str]], id_names: Sequence[str]
) -> tuple[tuple[float, ...], int]:
    """How surely these first records are a table, and which of them is its header."""
    # Delimiters at the end of a line are padding, as are those after a title.
    used = [
        max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0) for row in records
    ]
    later = used[len(used) // 2 :]
    width = max(later, default=0)
    lengths = [len(row) for row in records[len(records) // 2 :]]
    regular = max(map(lengths.count, lengths), default=0) / max(1, len(lengths))
    if max(used, default=0) < 2:
        return (0, 0, 0), 0
    named = [
        (used[number] < width - 1, id_names.index(plain_name(cell)), number)
        for number, row in enumerate(records)
        for cell in row
        if used[number] >= 2 and plain_name(cell) in id_names
    ]
    if named and not min(named)[0]:
        return (2, regular, 0), min(named)[2]
    for number, row in enumerate(records):
        unnamed_next = number + 1 < len(records) and not records[number + 1][0].strip()
        is_title = used[number] == 1 and (unnamed_next or width > 2)
        if used[number] >= width - 1 and not is_title and not row[0].startswith("##"):
            return (1, regular if width > 1 else 0, 0), min(named)[2] if named else number
    return (0, 0, 0), 0


def rows_from_cells(
    records: list[tuple[int, list[str]]],
    sheet: Sheet,
    text: Sequence[int],
    numeric: Sequence[int],
    numbers: Numbers,
) -> Rows:
    """For formats whose cells arrive as text, in rows as wide as the header."""
    width = len(sheet.header)
    cells = pa.array([cell for _, row in records for cell in row], pa.string())
    chosen = cells.take(
        (np.asarray(numeric, int)[:, None] + width * np.arange(len(records))).ravel()
    )

    def place(index: int) -> str:
        column, row = divmod(index, len(records))
        return f"{sheet.row_word} {records[row][0]}, column '{sheet.header[numeric[column]]}'"

    values = numbers.parse(chosen, place).reshape(len(numeric), len(records))
    columns = [[row[column].strip() for _, row in records] for column in text]
    return Rows(np.array([number for number, _ in records]), columns, iter([values]))


def no_table(path: Path) -> InputError:
    return InputError(
        f"{path} holds no table. It needs a header, then rows with an ID and at least one value, "
        "separated by tabs, commas, semicolons or spaces."
    )
