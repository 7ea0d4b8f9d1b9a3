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

    named = {
        number: min(id_names.index(name) for name in found)
        for number, row in enumerate(records)
        if used[number] >= 2 and (found := set(map(plain_name, row)) & set(id_names))
    }
    # A title may hold the word "sample" or "ID", but hardly "IID".
    number = min(
        range(len(records)),
        key=lambda n: (
            is_title(n) and not (named.get(n) == 0 and "iid" in id_names),
            named.get(n, len(id_names)),
            n,
        ),
    )
    # The right delimiter gives the rows as many cells as the header, or, from R, one more.
    gaps = [len(row) - len(records[number]) for row in records[number + 1 :]]
    fit = max(gaps.count(0), 0.9 * gaps.count(1)) / max(1, len(gaps))
    return Header(number, number in named, fit if width > 1 else 0)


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
