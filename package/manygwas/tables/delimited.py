"""Delimited text: finds the delimiter and the header, then streams the rows."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from manygwas.errors import InputError
from manygwas.tables.numbers import Numbers
from manygwas.tables.sheet import (
    TITLE_ROWS,
    Rows,
    find_header,
    no_table,
    plain_name,
    rows_from_cells,
)
from manygwas.tables.text import line_runs

DELIMITERS = "\t;, "  # a space stands for any run of blanks
# pyarrow's parser keeps buffers for each column: 3.4 GB for 100 rows of 200,000 columns.
WIDE = 4096
SNIFFED_CELLS = 2**19
CELLS_PER_RUN = 2**20


class DelimitedSheet:
    row_word = "line"

    def __init__(self, path: Path, id_names: Sequence[str], numbers: Numbers) -> None:
        self.path, self.numbers = path, numbers
        self._runs = _balanced(line_runs(path))
        _, start = next(self._runs, (1, b""))
        while _is_short(start) and (more := next(self._runs, None)):
            start += more[1]
        lines = start.split(b"\n", 20 * TITLE_ROWS)[: 20 * TITLE_ROWS]
        head = b"\n".join(lines[: _lines_within(lines, 8 * SNIFFED_CELLS)]).decode()

        best = -1.0
        for delimiter in DELIMITERS:
            records = list(itertools.islice(_records(head, delimiter, strict=False), TITLE_ROWS))
            header = find_header([row for _, row in records], id_names)
            if header and (score := header.fit + header.names_ids / 2) > best:
                best, self.delimiter, found = score, delimiter, records[header.number :]
        if best < 0:
            raise no_table(path)
        if self.delimiter == ";":
            numbers.usual_mark = ","

        header_line, names = found[0]
        self.header = [" ".join(name.strip().splitlines()) for name in names]
        if _has_row_names(self.header, [row for _, row in found[1:]], id_names):
            self.header.insert(0, "")
        body = start.split(b"\n", header_line)[header_line]
        self._runs = itertools.chain([(header_line + 1, body)], self._runs)

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]:
        for first_line, run in self._runs:
            if rows := self._parse_plain(first_line, run, text, numeric):
                yield rows
                continue
            records = self._checked_records(first_line, run)
            while batch := list(itertools.islice(records, CELLS_PER_RUN // len(self.header) + 1)):
                yield rows_from_cells(batch, self, text, numeric, self.numbers)

    def _parse_plain(
        self, first_line: int, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> Rows | None:
        """The fast way, for a run that needs no judgement. Anything odd gives None."""
        if self.delimiter == ";" or not run:
            return None
        if self.delimiter == " ":
            run = run.replace(b"\t", b" ")
            if run.startswith(b" ") or any(gap in run for gap in (b"  ", b" \n", b"\n ")):
                return None
        parse = self._parse_wide if len(self.header) > WIDE else self._parse_narrow
        try:
            columns, values = parse(run, text, numeric)
        except ValueError:  # pyarrow's errors are among these
            return None
        if np.isinf(values).any():
            return None
        if not self.numbers.uses_points and (values > np.floor(values)).any():
            column, row = np.unravel_index((values > np.floor(values)).argmax(), values.shape)
            place = f"line {first_line + row}, column '{self.header[numeric[column]]}'"
            self.numbers.saw_point(place, float(values[column, row]))
        columns = [[cell.strip() for cell in column] for column in columns]
        places = first_line + np.arange(values.shape[1])
        return Rows(places, columns, iter([self.numbers.without_codes(values)]))

    def _parse_narrow(
        self, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[list[str]], np.ndarray]:
        types = dict.fromkeys(text, pa.string()) | dict.fromkeys(numeric, pa.float64())
        table = self._read_csv(run, len(self.header), types)
        if b'"' in run and table.num_rows != run.count(b"\n"):
            raise ValueError("a line break within quotes upsets the line numbers")
        values = np.empty((len(numeric), table.num_rows))
        for row, column in zip(values, numeric, strict=True):
            row[:] = table[str(column)].to_numpy()
        return [table[str(column)].to_pylist() for column in text], values

    def _parse_wide(
        self, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[list[str]], np.ndarray]:
        """Take the labels off each line, and parse all the rest as one long column."""
        mark, lead = self.delimiter.encode(), min(numeric, default=0)
        lines = run.split(b"\n")[:-1]
        if max(text) >= lead or any(line.count(mark) != len(self.header) - 1 for line in lines):
            raise ValueError("not labels followed by numbers")
        cells = [line.split(mark, lead) for line in lines]
        if b'"' in run:
            raise ValueError("quotes need the full parser")
        stacked = b"\n".join([*(row[lead] for row in cells), b""]).replace(mark, b"\n")
        values = self._read_csv(stacked, 1, {0: pa.float64()})["0"].to_numpy()
        values = values.reshape(len(lines), -1).T[np.array(numeric) - lead]
        return [[row[column].decode() for row in cells] for column in text], values

    def _read_csv(self, data: bytes, width: int, types: dict[int, pa.DataType]) -> pa.Table:
        words = self.numbers.words
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={str(column): kind for column, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=[*words, *(word.upper() for word in words), "NaN"],
            ),
        )

    def _checked_records(self, first_line: int, run: bytes) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        named = max(column + 1 for column, name in enumerate(self.header) if name)
        line, quoted = first_line - 1, b'"' in run
        try:
            for number, row in _records(run.decode(), self.delimiter, strict=True):
                if quoted and any("\n" in c and c.count(self.delimiter) >= named - 1 for c in row):
                    raise csv.Error("a quoted cell takes in whole rows")
                line = first_line + number - 1
                if len(row) >= named and not "".join(row[width:]).strip():
                    yield line, row[:width] + [""] * (width - len(row))
                elif not row[0].startswith("#"):
                    raise InputError(
                        f"{self.path}, line {line}: {len(row)} cells where the header has "
                        f"{named}. Give every row a cell for each column, with NA for a missing "
                        "value, and remove notes from below the table."
                    )
        except csv.Error as error:
            raise InputError(
                f"{self.path}, after line {line}: the quotes do not pair up ({error}). "
                "Remove or close the stray quotation mark."
            ) from None


def _has_row_names(header: list[str], rows: list[list[str]], id_names: Sequence[str]) -> bool:
    """Whether each row starts with a cell that has no heading, as R writes them."""
    if not any(row[-1] for row in rows) or any(len(row) != len(header) + 1 for row in rows):
        return False
    # Beside a column of IDs, row names are numbers or those IDs. Anything else is a fault.
    named = [column for column, name in enumerate(header, 1) if plain_name(name) in id_names]
    return not named or all(row[0].isdecimal() or row[0] == row[named[0]] for row in rows)


def _records(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of its last line."""
    if '"' not in text:
        separator = None if delimiter == " " else delimiter
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip(delimiter + " \t"):
                yield number, line.split(separator)
        return
    lines: Iterator[str] = io.StringIO(text, newline="\n")
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, row
    except csv.Error:
        if strict:
            raise


def _balanced(runs: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Join a run to the next when it may end within a quoted cell."""
    for line, run in runs:
        if b'"' in run and run.count(b'"') % 2:
            run += next(runs, (0, b""))[1]
        yield line, run


def _is_short(start: bytes) -> bool:
    """Whether more is needed to be sure of seeing the header and some rows."""
    return len(start) < 2**16 or (len(start) < 2**27 and start.count(b"\n") < 12)


def _lines_within(lines: list[bytes], size: int) -> int:
    return max(4, int(np.searchsorted(np.cumsum([len(line) for line in lines]), size)))
