"""Sample IDs that a spreadsheet, R or a change of case has rewritten."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

FAMILY_MARK = "\0"  # between the FID and the IID of a key
_NUMBER = re.compile(r"\d+([.,]\d*)?(e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"\d{1,3}([,' ]\d{3})+")
_WORDS = re.compile(r"\d+|[^\W\d_]+")
# A spreadsheet shows a number of so many digits as 1.23457E+11, and keeps 15 of them at most.
_LONG_DIGITS, _KEPT_DIGITS = 12, (3, 6, 15)


def find_lookalikes(ours: set[str], theirs: set[str]) -> dict[str, list[str]]:
    """For each of `theirs` that is not among `ours`, the unmatched ones that it may be."""
    if not (strangers := theirs - ours):
        return {}
    alike = defaultdict(list)
    for key in ours - theirs:
        for form in set(_forms(key)):
            alike[form].append(key)
    found = {key: alike.get(_loosely(key)) for key in sorted(strangers)} if alike else {}
    return {key: sorted(keys) for key, keys in found.items() if keys}


def _forms(key: str) -> Iterator[str]:
    yield _loosely(key)
    name = key.rpartition(FAMILY_MARK)[2]
    if name != key:  # a rewritten IID no longer repeats, so its key has no FID
        yield _loosely(name)
    if len(name) >= _LONG_DIGITS and name.isdecimal():
        yield from (_loosely(f"{Decimal(name):.{kept - 1}e}") for kept in _KEPT_DIGITS)


def _loosely(key: str) -> str:
    """The same for 7, 007, 7.0 and X7, and for BR-2, BR.2 and br02."""
    if key.isascii() and key.isdigit():
        return key.lstrip("0")
    if FAMILY_MARK in key:
        return FAMILY_MARK.join(map(_loosely, key.split(FAMILY_MARK)))
    name = re.sub(r"^x(?=\d)", "", unicodedata.normalize("NFKC", key).casefold())
    if _GROUPED.fullmatch(name):
        name = re.sub(r"\D", "", name)
    elif _NUMBER.fullmatch(name):
        name = f"{Decimal(name.replace(',', '.')).normalize():f}"
    return " ".join(word.lstrip("0") for word in _WORDS.findall(name))
