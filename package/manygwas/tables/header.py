"""Which of a table's first records is its header, and what lies above and beside it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from manygwas.tables.numbers import NUMBER

USUAL_ID_NAMES = ("iid", "eid", "id", "sample")  # in order of preference
EXPORTED_ID_NAMES = (
    *("participant.eid", "f.eid", "n_eid", "finngenid"),  # UK Biobank and FinnGen
    *("src_subject_id", "subjid", "x.iid", "x_iid"),  # NDA, dbGaP, and after R's read.table
    *(  # Olink, All of Us, BIDS and GENESIS
        f"{noun}{gap}id"
        for noun in ("participant", "sample", "subject", "person", "individual", "donor", "scan")
        for gap in ("", "_", ".", " ", "-")
    ),
    *("research_id", "patient_id", "sample_name"),
)
ID_NAMES = (*USUAL_ID_NAMES, *EXPORTED_ID_NAMES)
FAMILY_NAMES = ("fid", "x.fid", "x_fid")
_OF_TRAITS = r"\D*(trait|pheno|gene|name|chr)\D*"
TITLE_ROWS = 60
Records = Sequence[Sequence[str]]


def plain_name(name: str) -> str:
    return name.lstrip("#").strip().lower()


def is_index(name: str) -> bool:
    """Whether this heading marks a row index, as pandas, R or a trip through either wrote it."""
    return name in ("", "...1") or name.partition(".")[0] == "Unnamed: 0"


@dataclass(frozen=True)
class Header:
    number: int  # among the first records
    is_known: bool  # whether it has one of the expected headings
    fit: float  # the share of the following records that have as many cells; below 0 for one column


def find_header(records: Records, headings: Collection[str]) -> Header | None:
    """The header, below any titles. None if it is no table. `headings` are plain names."""
    used = list(map(used_cells, records))
    found = [set(map(plain_name, row)).intersection(headings) for row in records]
    body = records[len(used) // 2 :]
    if max(used, default=0) < 2 or max(map(len, body)) < 2:  # one column, which any table beats
        single = [number for number, count in enumerate(used) if count == 1]
        if named := [number for number in single if found[number]]:
            return Header(named[0], True, -0.25)
        above = list(takewhile(lambda number: not _numbers_in(records[number]), single))
        return Header(above[-1] if above != single else above[0], False, -1) if above else None
    width, cells = max(used[len(used) // 2 :]), min(map(len, body))
    sure = {"iid", "eid"} if len(headings) > 1 else set(headings)

    def is_title(number: int) -> bool:
        row, following = records[number], records[number + 1 : number + 2]
        if used[number] == 1 and (len(row) > 1 or any(not r[0].strip() for r in following)):
            return True
        is_comment = row[0].startswith("##") or (row[0] == "#" and not found[number])
        return used[number] < width - 1 or len(row) < cells - 1 or is_comment

    def rank(number: int) -> tuple[int, int]:
        """Lowest for the surest heading. Titles and values may read "ID" too, but hardly "IID"."""
        row, names = records[number], found[number] if used[number] >= 2 else set()
        below = range(number + 1, len(records))
        # A title may name a column in a sentence, which has more words than any row has cells.
        is_sentence = used[number] > max((len(records[n]) for n in below), default=used[number])
        if names & sure:
            return 0, is_sentence
        if is_title(number):
            return 4, 0
        if _numbers_in(row) and len(names) < 2 and not all(map(is_title, range(number))):
            return 3, 0
        if names or not row[0].strip():
            return 1, is_sentence - 2 * max(1, len(names))
        return 2, 0

    number = min(range(len(records)), key=rank)
    header = records[number]
    below = [n for n in range(number + 1, len(records)) if not is_note(records[n])]
    # The right delimiter gives the rows as many cells as the header, or, from R, one more.
    same = sum(len(records[n]) >= used[number] and used[n] <= len(header) for n in below)
    longer = sum(len(records[n]) == len(header) + 1 for n in below)
    fit = max(same, 0.9 * longer) / len(below) if width > 1 and below else 0
    return Header(number, bool(found[number]), fit)


def count_titles(records: Records) -> int:
    """Of a list without a header: the first records that are text, and shaped like no entry."""
    body = [row for row in records[len(records) // 2 :] if not is_note(row)] or records
    widths, cells = set(map(used_cells, body)), min(map(len, body), default=0)
    for number, row in enumerate(records):
        used = used_cells(row)
        is_phrase = len(row) == 1 < cells and " " in row[0].strip()
        is_odd = used > max(widths) or used == 1 < min(widths) or is_phrase
        if not is_odd or _numbers_in(row) == used:
            return number
    return 0


def has_row_names(header: Sequence[str], rows: Records, headings: Collection[str]) -> bool | None:
    """Whether each row starts with a cell that has no heading, as R writes them. None if the
    rows could as well end with a stray delimiter."""
    rows = [row for row in rows if list(row) != list(header) and not is_note(row)]
    if {len(row) for row in rows} != {len(header) + 1} or len({r[0] for r in rows}) < len(rows):
        return False
    plain, id_names = list(map(plain_name, header)), headings if len(headings) == 1 else ID_NAMES
    named = [plain.index(name) for name in id_names if name in plain]
    column = named[0] if named else 0
    first = [row[0].strip() for row in rows]
    labels = [row[1 + column].strip() for row in rows]  # if there are row names
    are_values = any(re.fullmatch(r"([+-]?\d*[.,]\d+\S*)?", label) for label in labels)
    are_ids = not are_values and (not named or len(set(labels)) == len(rows))
    if any(row[-1].strip() for row in rows):
        # Row names that are neither numbers nor the IDs need many rows to bear them out.
        is_usual = all(row[0].isdecimal() or row[0] in row[1:] for row in rows)
        return not named or is_usual or (are_ids and len(rows) > 10)
    # R writes the same if the last column is missing throughout, which no wanted column is.
    if plain[-1] in headings and plain[-1] not in id_names:
        return False
    if not named and _lacks_first_heading(plain, headings, first, labels):
        return None
    ids = [row[column].strip() for row in rows]  # if there are none
    # Seven digits, as UK Biobank's IDs have, are too many for a row's number.
    number = r"\d{1,6}(\.\d+)?" if named else NUMBER
    are_numbers = all(re.fullmatch(number, cell) for cell in first)
    is_doubled = named and any(
        label in pair for label, *pair in zip(labels, first, ids, strict=True)
    )
    # The row names may be the genotypes' IDs, and a column such as `sample` a laboratory's.
    may_be_others = named[:1] == [0] and "iid" in headings and plain[0] not in ("iid", "eid")
    is_unclear = is_doubled or may_be_others or (are_numbers and not (column and first == ids))
    return None if are_ids and is_unclear else False


def _lacks_first_heading(
    plain: list[str], headings: Collection[str], first: list[str], second: list[str]
) -> bool:
    """Whether the header of a table without sample IDs may belong over its `second` column."""
    are_chromosomes = all(re.fullmatch(r"(chr)?(\d\d?|X|Y)", cell) for cell in second)
    if first == second or (plain[0].startswith("chr") and are_chromosomes):
        return True
    if not set(plain).isdisjoint(headings) or re.fullmatch(_OF_TRAITS, plain[0]):
        return False
    # The headings are samples, unless the first alone is a word.
    has_digit = [bool(re.search(r"\d", name)) for name in plain]
    return has_digit[0] or not any(has_digit)


def is_note(row: Sequence[str]) -> bool:
    return f"{row[0]} ".startswith(("# ", "##"))


def used_cells(row: Sequence[str]) -> int:
    """Delimiters at the end of a line are padding, as are those after a title."""
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def _numbers_in(row: Sequence[str]) -> int:
    return sum(bool(re.fullmatch(NUMBER, cell.strip())) for cell in row[:100])
