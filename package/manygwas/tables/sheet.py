"""What every table format provides: a header, then rectangles of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError
from manygwas.tables.numbers import Numbers


@dataclass(frozen=True)
class Rows:
    """A run of rows of a sheet."""

    places: np.ndarray  # their line or row numbers, for messages
    text: list[pa.Array]  # each text column that was asked for, trimmed and without nulls
    # Yields the numeric columns that were asked for, in order, a group (columns, rows) at a time.
    numbers: Iterator[np.ndarray]


class Sheet(Protocol):
    header: list[str]
    preamble: list[str]  # the lines above the header
    numbers: Numbers
    row_word: str  # "line" or "row"

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]: ...


def rows_from_cells(
    records: list[tuple[int, list[str]]], sheet: Sheet, text: Sequence[int], numeric: Sequence[int]
) -> Rows:
    """For formats whose cells arrive as text, in rows as wide as the header."""
    width = len(records[0][1])
    cells = pa.array([cell for _, row in records for cell in row], pa.string())
    chosen = cells.take(
        (np.asarray(numeric, int)[:, None] + width * np.arange(len(records))).ravel()
    )

    def place(index: int) -> str:
        column, row = divmod(index, len(records))
        return f"{sheet.row_word} {records[row][0]}, column '{sheet.header[numeric[column]]}'"

    values = sheet.numbers.parse(chosen, place).reshape(len(numeric), len(records))
    columns = [pc.utf8_trim_whitespace(cells[column::width]) for column in text]
    return Rows(np.array([number for number, _ in records]), columns, iter([values]))


def no_table(path: str | Path) -> InputError:
    return InputError(
        f"{path} holds no table. It needs a header, then rows with a cell for each heading, "
        "separated by tabs, commas, semicolons or spaces."
    )
