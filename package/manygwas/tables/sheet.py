"""What every table format provides: a header, then rectangles of cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.tables.numbers import NUMBER, Numbers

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


@dataclass(frozen=True)
class Header:
    number: int  # among the first records
    names_ids: bool  # whether it has a heading such as IID
    fit: float  # the share of the following records that have as many cells


def find_header(records: Sequence[Sequence[str]], id_names: Sequence[str]) -> Header | None:
    """Which of a table's first records is its header, below any titles. None if it is no table."""
    # Delimiters at the end of a line are padding, as are those after a title.
    used = [
        max((n + 1 for n, cell in enumerate(row) if cell.strip()), default=0) for row in records
    ]
    if max(used, default=0) < 2:
        return None
    width = max(used[len(used) // 2 :])
    cells = min(map(len, records[len(used) // 2 :]))

    def is_title(number: int) -> bool:
        row, following = records[number], records[number + 1 : number + 2]
        if used[number] == 1 and (len(row) > 1 or any(not r[0].strip() for r in following)):
            return True
        return used[number] < width - 1 or len(row) < cells - 1 or row[0].startswith("##")

    def rank(number: int) -> int:
        """Lowest for the surest heading. Titles and values may read "ID" too, but hardly "IID"."""
        row = records[number]
        found = set(map(plain_name, row)) & set(id_names) if used[number] >= 2 else set()
        if found & {id_names[0], "eid"}:
            return 0
        if is_title(number):
            return 4
        has_numbers = any(re.fullmatch(NUMBER, cell.strip()) for cell in row[:100])
        if has_numbers and not all(map(is_title, range(number))):
            return 3
        return 1 if found or not row[0].strip() else 2

    number = min(range(len(records)), key=rank)
    header, below = records[number], range(number + 1, len(records))
    # The right delimiter gives the rows as many cells as the header, or, from R, one more.
    same = sum(len(records[n]) >= used[number] and used[n] <= len(header) for n in below)
    longer = sum(len(records[n]) == len(header) + 1 for n in below)
    names_ids = not set(map(plain_name, header)).isdisjoint(id_names)
    return Header(
        number, names_ids, max(same, 0.9 * longer) / len(below) if width > 1 and below else 0
    )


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
