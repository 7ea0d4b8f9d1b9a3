"""Sample IDs and where they came from, and plain lists of IDs."""

from dataclasses import dataclass, field
from pathlib import Path

from manygwas.errors import InputError
from manygwas.tables.header import EXPORTED_ID_NAMES, FAMILY_NAMES, USUAL_ID_NAMES
from manygwas.tables.reader import Reader

LIST_NAMES = (*USUAL_ID_NAMES, "id_2", *EXPORTED_ID_NAMES)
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
    titles: list[str] = field(default_factory=list)  # the lines of a list that were passed over


def read_id_list(path: Path) -> SampleIds:
    """One ID a line, or FID and IID first as PLINK writes them, with or without a header."""
    reader = Reader(path, LIST_NAMES, ragged=True, optional_header=True)
    rows = list(reader.rows())
    first = reader.header or (rows[0][1] if rows else [])
    column, family, sex = reader.find(*LIST_NAMES), reader.find(*FAMILY_NAMES), reader.find("sex")
    if column is None:
        column, family = (1, 0) if len(first) > 1 and first[1] else (0, None)
    samples = SampleIds(path, titles=reader.preamble)
    for number, cells in rows:
        cells += [""] * (len(first) - len(cells))
        if not cells[column] or (column == 0 and any(cells[len(first) :])):
            raise InputError(
                f"{path}, line {number}: this does not have the columns of the first line. "
                "Give one ID on every line, or FID and IID on every line."
            )
        samples.ids.append(cells[column])
        samples.places.append(number)
        if family is not None:
            samples.families.append(cells[family])
        if sex is not None:
            samples.sexes.append(SEXES.get(cells[sex].lower(), ""))
    return samples


def read_words(path: Path) -> list[str]:
    """Every cell of a list, as PLINK takes a list of variants."""
    return [
        cell for _, cells in Reader(path, optional_header=True).rows() for cell in cells if cell
    ]
