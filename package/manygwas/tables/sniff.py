"""The top of a text file: its delimiter, its header and the lines above that."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.tables.header import TITLE_ROWS, count_titles, find_header, has_row_names
from manygwas.tables.sheet import no_table

DELIMITERS = "\t;, "  # a space stands for any run of blanks
SNIFFED_BYTES = 2**22
MAX_CELLS = 4_000_000
_NOTES = re.compile(rb"(?:##.*\n|[ \t]*\n)*")  # a VCF may have thousands


@dataclass(frozen=True)
class Top:
    delimiter: str
    header: list[str]  # empty if there is none; row names get an empty heading
    preamble: list[str]
    lines: int  # before the first row


def sniff(name: str | Path, start: bytes, headings: Collection[str], optional_header: bool) -> Top:
    """With `optional_header`, only a row that has one of the `headings` is a header, and
    without any `headings` there are no titles either."""
    notes = _NOTES.match(start)[0]  # type: ignore[index]
    lines = _first_lines(name, start[len(notes) :])
    head = "\n".join(lines)
    comments = len(list(itertools.takewhile(lambda line: line.startswith("#"), lines)))
    split = {
        mark: list(itertools.islice(records_of(head, mark), TITLE_ROWS + 2 * comments))
        for mark in DELIMITERS
    }
    found = {mark: find_header([row for _, row in split[mark]], headings) for mark in DELIMITERS}
    headers = {
        mark: one for mark, one in found.items() if one and (one.is_known or not optional_header)
    }
    if headers:
        delimiter = max(headers, key=lambda mark: headers[mark].fit + headers[mark].is_known / 2)
        titles = headers[delimiter].number
        end, header = split[delimiter][titles]
        header = _with_row_names(name, header, split[delimiter][titles + 1 :], headings)
    elif optional_header:
        delimiter = next((mark for mark in DELIMITERS if _splits_all(split[mark])), " ")
        titles = count_titles([row for _, row in split[delimiter]]) if headings else 0
        header = []
        end = split[delimiter][titles - 1][0] if titles else 0
    else:
        raise no_table(name)
    above = lines[: split[delimiter][titles - 1][0]] if titles else []
    preamble = [line for line in (*notes.decode().split("\n"), *above) if line.strip()]
    return Top(delimiter, header, preamble, notes.count(b"\n") + end)


def records_of(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of its last line."""
    if '"' not in text:
        separator = None if delimiter == " " else delimiter
        for number, line in enumerate(text.split("\n"), 1):
            if line.replace(delimiter, "").strip():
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


def _first_lines(name: str | Path, start: bytes) -> list[str]:
    lines = start.split(b"\n", 20 * TITLE_ROWS)[: 20 * TITLE_ROWS]
    lines = lines[: max(4, int(np.searchsorted(np.cumsum(list(map(len, lines))), SNIFFED_BYTES)))]
    for line in (line for line in lines if len(line) > MAX_CELLS):
        if max(*map(line.count, b"\t;,"), len(line.split(None, MAX_CELLS))) > MAX_CELLS:
            raise InputError(
                f"{name} has a line of more than {MAX_CELLS:,} cells, which is the limit. Check "
                "that the file has its line ends, or split the table."
            )
    return [line.decode() for line in lines]


def _splits_all(records: list[tuple[int, list[str]]]) -> bool:
    """An ID such as rs1;rs2 holds a delimiter too, so every entry must have it."""
    rows = [row for _, row in records if not row[0].startswith("#")]
    entries = rows[len(rows) > 3 :]  # the first may be a title, as may any with a space
    entries = list(itertools.dropwhile(lambda row: len(row) == 1 and " " in row[0], entries))
    return bool(entries) and all(len(row) > 1 for row in entries)


def _with_row_names(
    name: str | Path, cells: list[str], body: list[tuple[int, list[str]]], headings: Collection[str]
) -> list[str]:
    header = [" ".join(cell.strip().splitlines()) for cell in cells]
    found = has_row_names(cells, [row for _, row in body], headings)
    if found is None:
        raise InputError(
            f"{name}: the rows have one cell more than the header, and the last is empty. Either "
            "they start with R's row names or they end with a stray delimiter. Remove those, as "
            "row.names = FALSE does."
        )
    return [""] * found + header
