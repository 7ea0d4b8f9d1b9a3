"""Delimited text: finds the delimiter and the header, then streams the rows."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from manygwas.errors import InputError
from manygwas.tables.numbers import Numbers
from manygwas.tables.sheet import Rows, rows_from_cells
from manygwas.tables.sniff import records_of, sniff
from manygwas.tables.text import line_runs

# pyarrow's parser keeps buffers for each column: 3.4 GB for 100 rows of 200,000 columns.
WIDE = 4096
CELLS_PER_RUN = 2**20


class DelimitedSheet:
    row_word = "line"

    def __init__(
        self,
        path: Path,
        headings: Collection[str],
        numbers: Numbers,
        ragged: bool = False,
        optional_header: bool = False,
    ) -> None:
        """With `ragged`, a row may leave off its last cells."""
        self.name, self.numbers, self._ragged = numbers.path, numbers, ragged
        runs = _balanced(line_runs(path, self.name))
        start = b""
        while _is_short(start) and (more := next(runs, None)):
            start += more[1]
        top = sniff(self.name, start, headings, optional_header)
        self.delimiter, self.header, self.preamble = top.delimiter, top.header, top.preamble
        self._named = max((n + 1 for n, name in enumerate(self.header) if name), default=0)
        lines = start.split(b"\n", top.lines)
        self._heading_line = lines[-2] if self.header else b""
        runs = itertools.chain([(top.lines + 1, lines[-1])], runs)
        self._runs = ((line, self._only_rows(run)) for line, run in runs)
        if self.delimiter == ";":
            numbers.usual_mark = ","

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]:
        width = len(self.header) or max(text) + 1
        for first_line, run in self._runs:
            if rows := self._parse_plain(first_line, run, text, numeric):
                yield rows
                continue
            records = (
                (line, row[:width] + [""] * (width - len(row)))
                for line, row in self._checked_records(first_line, run)
            )
            while batch := list(itertools.islice(records, CELLS_PER_RUN // width + 1)):
                yield rows_from_cells(batch, self, text, numeric)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """In place of `rows`, for a list: each line's number and cells, however many."""
        for first_line, run in self._runs:
            yield from self._checked_records(first_line, run)

    def _only_rows(self, run: bytes) -> bytes:
        """Blank lines, which keep the line numbers, for comments and a header that is repeated."""
        run = b"\n" + run
        if self._heading_line:
            run = run.replace(b"\n" + self._heading_line + b"\n", b"\n\n")
        # Elsewhere a comment has too few cells, and "# of children" may name a row.
        if b"\n#" in run and (self.delimiter == " " or len(self.header) < 2):
            run = re.sub(rb"\n#(?=[#\s]).*", b"\n", run)
        return run[1:]

    def _parse_plain(
        self, first_line: int, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> Rows | None:
        """The fast way, for a run that needs no judgement. Anything odd gives None."""
        if (self.delimiter == ";" and numeric) or not run or not self.header:
            return None
        if self.delimiter == " ":
            run = run.replace(b"\t", b" ")
            if run.startswith(b" ") or any(gap in run for gap in (b"  ", b" \n", b"\n ")):
                if b'"' in run:
                    return None
                run = b"\n".join(b" ".join(line.split()) for line in run.split(b"\n"))
        parse = self._parse_wide if len(self.header) > WIDE and numeric else self._parse_narrow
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
        places = first_line + np.arange(values.shape[1])
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
        return Rows(places, columns, iter([self.numbers.without_codes(values)]))

    def _parse_narrow(
        self, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[pa.Array], np.ndarray]:
        # The rows may have more padding than the header, or less.
        first = re.search(rb"[^\n]+|$", run)[0].decode()  # type: ignore[index]
        width = len(next(records_of(first, self.delimiter), (0, self.header))[1])
        if width < self._named:
            raise ValueError("the rows are short")
        padding = range(len(self.header), width)
        types = dict.fromkeys([*text, *padding], pa.string()) | dict.fromkeys(numeric, pa.float64())
        # A lone quotation mark would open a cell that swallows the rows after it.
        has_quotes = b'"' in run
        is_quoted = has_quotes and not any(line.count(b'"') % 2 for line in run.split(b"\n"))
        table = self._read_csv(run, width, types, is_quoted)
        if has_quotes and table.num_rows != run.count(b"\n"):
            raise ValueError("a line break within quotes upsets the line numbers")
        columns = [table[str(column)].combine_chunks().fill_null("") for column in text]
        if has_quotes and any(pc.any(pc.match_substring(one, '"')).as_py() for one in columns):
            raise ValueError("quotes need the full parser")
        if any(pc.any(pc.not_equal(table[str(column)], "")).as_py() for column in padding):
            raise ValueError("the rows are long")
        values = np.empty((len(numeric), table.num_rows))
        for row, column in zip(values, numeric, strict=True):
            row[:] = table[str(column)].to_numpy()
        return columns, values

    def _parse_wide(
        self, run: bytes, text: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[pa.Array], np.ndarray]:
        """Take the labels off each line, and parse all the rest as one long column."""
        mark, lead = self.delimiter.encode(), min(numeric)
        lines = run.split(b"\n")[:-1]
        if max(text) >= lead or any(line.count(mark) != len(self.header) - 1 for line in lines):
            raise ValueError("not labels followed by numbers")
        cells = [line.split(mark, lead) for line in lines]
        if b'"' in run:
            raise ValueError("quotes need the full parser")
        stacked = b"\n".join([*(row[lead] for row in cells), b""]).replace(mark, b"\n")
        values = self._read_csv(stacked, 1, {0: pa.float64()}, False)["0"].to_numpy()
        values = values.reshape(len(lines), -1).T[np.array(numeric) - lead]
        return [pa.array([row[column] for row in cells], pa.string()) for column in text], values

    def _read_csv(
        self, data: bytes, width: int, types: dict[int, pa.DataType], is_quoted: bool
    ) -> pa.Table:
        words = self.numbers.words
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, ignore_empty_lines=False, quote_char=is_quoted and '"'
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(column): kind for column, kind in types.items()},
                include_columns=list(map(str, types)),
                include_missing_columns=True,
                null_values=[*words, *(word.upper() for word in words), "NaN"],
            ),
        )

    def _checked_records(self, first_line: int, run: bytes) -> Iterator[tuple[int, list[str]]]:
        width, named = len(self.header), self._named
        line, quoted = first_line - 1, b'"' in run
        try:
            for number, row in records_of(run.decode(), self.delimiter, strict=True):
                if quoted and any("\n" in c and c.count(self.delimiter) >= named - 1 for c in row):
                    raise csv.Error("a quoted cell takes in whole rows")
                line = first_line + number - 1
                is_note = row[0].startswith("#")
                is_whole = len(row) >= named or (self._ragged and not is_note)
                if not width or (is_whole and not "".join(row[width:]).strip()):
                    yield line, row
                elif not is_note:
                    raise InputError(
                        f"{self.name}, line {line}: {len(row)} cells where the header has "
                        f"{named}. Give every row a cell for each column, with NA for a missing "
                        "value, and remove notes from below the table. If the file is cut short, "
                        "copy it again."
                    )
        except csv.Error as error:
            raise InputError(
                f"{self.name}, after line {line}: the quotes do not pair up ({error}). "
                "Remove or close the stray quotation mark."
            ) from None


def _balanced(runs: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Join a run to the next when it may end within a quoted cell."""
    for line, run in runs:
        if b'"' in run and run.count(b'"') % 2:
            run += next(runs, (0, b""))[1]
        yield line, run


def _is_short(start: bytes) -> bool:
    """Whether more is needed to be sure of seeing the header and some rows."""
    return len(start) < 2**16 or (len(start) < 2**27 and start.count(b"\n") < 12)
