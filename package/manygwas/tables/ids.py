"""Sample IDs and where they came from, and plain lists of IDs."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

from manygwas.errors import InputError
from manygwas.tables.sheet import ID_NAMES, plain_name
from manygwas.tables.text import numbered_lines

SEXES = dict.fromkeys(("1", "m", "male"), "male") | dict.fromkeys(("2", "f", "female"), "female")


@dataclass(frozen=True)
class SampleIds:
    """IDs are always text: 007 and 7 are different samples."""

    path: Path
    place_word: str = "line"
    ids: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    families: list[str] = field(default_factory=list)  # empty when the file has none
    sexes: list[str] = field(default_factory=list)  # "male", "female" or ""; may be empty too
    by_position: bool = False  # the file names no one, and `ids` only number its rows


def word_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The cells of each line of a small file that may lack a header."""
    lines = [(number, line.strip()) for number, line in numbered_lines(path)]
    lines = [(number, line) for number, line in lines if not line.startswith(("##", "# "))]
    delimiter = next((mark for mark in "\t,;" if all(mark in line for _, line in lines)), " ")
    rows = []
    for number, line in lines:
        line = line.replace("\t", " ") if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(cells):
            rows.append((number, [cell.strip() for cell in cells]))
    return rows


def read_id_list(path: Path) -> SampleIds:
    """One ID a line, or FID and IID first as PLINK writes them, with or without a header."""
    rows = word_rows(path)
    first = [plain_name(cell) for cell in rows[0][1]] if rows else []
    family: int | None
    if named := [first.index(name) for name in (*ID_NAMES, "id_2") if name in first]:
        column, family, rows = named[0], first.index("fid") if "fid" in first else None, rows[1:]
    else:
        column, family = (1, 0) if len(first) > 1 and first[1] else (0, None)
    samples = SampleIds(path)
    for number, cells in rows:
        cells += [""] * (len(first) - len(cells))
        if not cells[column] or (not family and column == 0 and any(cells[len(first) :])):
            raise InputError(
                f"{path}, line {number}: this does not have the columns of the first line. "
                "Give one ID on every line, or FID and IID on every line."
            )
        samples.ids.append(cells[column])
        samples.places.append(number)
        if family is not None:
            samples.families.append(cells[family])
        if named and "sex" in first:
            samples.sexes.append(SEXES.get(cells[first.index("sex")].lower(), ""))
    return samples
