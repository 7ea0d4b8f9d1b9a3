"""Sample IDs that a spreadsheet, R or a change of case has rewritten."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

FAMILY_MARK = "\0"  # between the FID and the IID of a key
_NUMBER = re.compile(r"\d+([.,]\d*)?(e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"\d{1,3}([,' ]\d{3})+")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# A spreadsheet takes 3-12, 3/12 and MAR12 for dates, and saves 12-Mar, 3/12/2024 or 2024-03-12.
_DATE_LIKE = re.compile(r"\d{1,4}[-/]\d{1,4}|[a-z]{3,5}-?\d{1,4}")
_SAVED_DATE = re.compile(
    r"(\d\d?-[a-z]{3}|[a-z]{3}-\d\d)|(\d\d?[./]\d\d?)[./]\d{4}|\d{4}-(\d\d-\d\d)(?: 00:00:00)?"
)
# A spreadsheet shows a number of so many digits as 1.23457E+11, and keeps 15 of them at most.
_LONG_DIGITS, _KEPT_DIGITS = 12, (3, 6, 15)


def find_lookalikes(ours: set[str], theirs: set[str]) -> dict[str, list[str]]:
    """For each of `theirs` that is not among `ours`, the unmatched ones that it may be."""
    if not (strangers := theirs - ours):
        return {}
    alike: dict[str | None, list[str]] = defaultdict(list)
    for key in ours - theirs:
        for form in set(_forms(key)):
            alike[form].append(key)
    found = {
        key: alike.get(_loosely(key)) or alike.get(_saved_date(key))
        for key in (sorted(strangers) if alike else ())
    }
    return {key: sorted(keys) for key, keys in found.items() if keys}


def _forms(key: str) -> Iterator[str]:
    yield _loosely(key)
    name = key.rpartition(FAMILY_MARK)[2]
    if name != key:  # a rewritten IID no longer repeats, so its key has no FID
        yield _loosely(name)
    if _DATE_LIKE.fullmatch(name.lower()) and (date := _date(name.lower())):
        yield date
    if re.fullmatch(rf"[0-9]{{{_LONG_DIGITS},}}|[0-9]+[eE][0-9]{{1,2}}", name):
        yield from (_loosely(f"{Decimal(name):.{kept - 1}e}") for kept in _KEPT_DIGITS)


def _saved_date(key: str) -> str | None:
    found = _SAVED_DATE.fullmatch(key.lower())
    return _date(found[found.lastindex or 0]) if found else None


def _date(name: str) -> str | None:
    """Day and month in no order, since that depends on the country."""
    parts = re.findall(r"\d+|[a-z]+", name)
    if not all(part.isdecimal() or part[:3] in _MONTHS for part in parts):
        return None
    numbers = [
        int(part) % 100 if part.isdecimal() else _MONTHS.index(part[:3]) + 1 for part in parts
    ]
    return f"date:{min(numbers)}:{max(numbers)}"


def _loosely(key: str) -> str:
    """The same for 7, 007, 7.0 and X7, and for BR-2, BR.2 and br02. 1-23 is not 12-3."""
    if key.isascii() and key.isdigit():
        return key.lstrip("0") or "0"
    if FAMILY_MARK in key:
        return FAMILY_MARK.join(map(_loosely, key.split(FAMILY_MARK)))
    name = unicodedata.normalize("NFKD", key).casefold()
    # R puts X before what starts no name, writes 1e+05 as X1e.05, and numbers repeats as a...2.
    name = re.sub(r"^x(?=[\d._])|\.{3}\d+$|(?<=\de)\.(?=\d\d$)", "", name)
    if _GROUPED.fullmatch(name):
        name = re.sub(r"\D", "", name)
    elif _NUMBER.fullmatch(name):
        name = f"{Decimal(name.replace(',', '.')).normalize():f}"
    name = re.sub(r"(?<!\d)0+(?=\d)", "", name)
    return re.sub(r"(?<=\d)([\W_])+(?=\d)|[\W_]+", lambda gap: " " * bool(gap[1]), name)
