"""A table in an Excel workbook."""

import itertools
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import openpyxl

from manygwas.errors import InputError, a_few
from manygwas.tables.header import TITLE_ROWS, find_header
from manygwas.tables.numbers import Numbers
from manygwas.tables.sheet import Rows, no_table, rows_from_cells

Records = Iterator[tuple[int, list[str]]]


class WorkbookSheet:
    row_word = "row"

    def __init__(
        self, path: Path, name: str | None, headings: Collection[str], numbers: Numbers
    ) -> None:
        self.path, self.numbers, self.preamble = path, numbers, list[str]()
        self._values, self._formulas = self._load(True), self._load(False)
        titles = [sheet.title for sheet in self._values.worksheets]
        if name is not None and name not in titles:
            raise InputError(f"{path} has no sheet '{name}'. Its sheets: {a_few(titles, 8)}.")
        found = {}
        for title in [name] if name else titles:
            records = self._records(title)
            head = list(itertools.islice(records, TITLE_ROWS))
            if header := find_header([row for _, row in head], headings):
                found[title] = (header.fit >= 0, header.is_known), head[header.number :], records
        best = max((rank for rank, _, _ in found.values()), default=None)
        tables = [title for title, (rank, _, _) in found.items() if rank == best]
        if not tables:
            raise no_table(path)
        if len(tables) > 1:
            raise InputError(
                f"{path} has a table in each of the sheets {a_few(tables)}. "
                + (f"Choose one with {numbers.section}.sheet." if numbers.section else "Keep one.")
            )
        (_, self.is_known), head, records = found[tables[0]]
        self.header = [" ".join(cell.strip().splitlines()) for cell in head[0][1]]
        self._body = itertools.chain(head[1:], records)

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]:
        width = len(self.header)
        while batch := list(itertools.islice(self._body, 2**18 // width + 1)):
            for number, row in batch:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{self.path}, row {number}: there is a value beyond the last column of "
                        "the header. Name that column, or delete the value."
                    )
                row[:] = row[:width] + [""] * (width - len(row))
            yield rows_from_cells(batch, self, text, numeric)
        self._values.close()
        self._formulas.close()

    def _load(self, values: bool) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles
                return openpyxl.load_workbook(self.path, read_only=True, data_only=values)
        except Exception as error:  # openpyxl passes on whatever zipfile or XML raises
            raise self._damaged(error) from None

    def _records(self, title: str) -> Records:
        sheets = self._values[title], self._formulas[title]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state a size that would cut the table short
        rows = zip(*(sheet.iter_rows(values_only=True) for sheet in sheets), strict=True)
        try:
            for number, (values, formulas) in enumerate(rows, 1):
                cells = list(map(_as_text, values, formulas))
                if "".join(cells).strip():
                    yield number, cells
        except Exception as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is not a readable workbook ({error}). Save it again.")


def _as_text(value: Any, formula: Any) -> str:
    if value is None:
        # A formula that was never calculated must not pass for an empty cell; one that
        # yields "" has no value either, and does mean empty.
        return "" if formula is None or '""' in str(formula) else str(formula)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value)
