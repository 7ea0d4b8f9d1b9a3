"""Finding the genotyped samples in another file, by ID."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from manygwas.errors import InputError, a_few
from manygwas.tables.ids import SampleIds

_NEGATIVE = re.compile(r"-\d+")


@dataclass(frozen=True)
class Match:
    rows: np.ndarray  # for each genotyped sample, its row in the other file, or -1
    warnings: list[str]


def withdrawn(samples: SampleIds) -> np.ndarray:
    """UK Biobank replaces the ID of someone who withdraws with a negative number."""
    return np.array([_NEGATIVE.fullmatch(name) is not None for name in samples.ids], bool)


def match_table(genotyped: SampleIds, table: SampleIds) -> Match:
    """Match on IID, and on FID too where an IID repeats."""
    repeated = _repeated(genotyped) | _repeated(table)
    use_families = bool(genotyped.families and table.families)
    ours, theirs = (_keys(side, repeated if use_families else set()) for side in (genotyped, table))
    _require_distinct(table, theirs, set(theirs))
    _require_distinct(genotyped, ours, set(theirs))
    row_of = {key: row for row, key in enumerate(theirs) if key is not None}
    rows = np.array([-1 if key is None else row_of.get(key, -1) for key in ours], int)
    lookalikes = _lookalikes(genotyped, table, rows)
    if (rows < 0).all():
        raise nothing_in_common(genotyped, table, lookalikes)
    return Match(rows, [f"{table.path}: {lookalikes} They were not matched."] if lookalikes else [])


def in_list(genotyped: SampleIds, listed: SampleIds) -> Match:
    """As `match_table`, but a list may name a sample twice, and need not name any."""
    repeated = _repeated(genotyped) if genotyped.families and listed.families else set()
    row_of = {key: row for row, key in enumerate(_keys(listed, repeated)) if key is not None}
    keys = _keys(genotyped, repeated)
    rows = np.array([-1 if key is None else row_of.get(key, -1) for key in keys], int)
    lookalikes = _lookalikes(genotyped, listed, rows)
    return Match(
        rows, [f"{listed.path}: {lookalikes} They were not matched."] if lookalikes else []
    )


def nothing_in_common(genotyped: SampleIds, other: SampleIds, cause: str = "") -> InputError:
    if not cause and set(genotyped.families) & set(other.ids):
        cause = f"Those are family IDs in {genotyped.path}; matching needs the individual ID."
    elif not cause and set(other.families) & set(genotyped.ids):
        cause = f"The FID and IID columns of {other.path} seem to be swapped."
    return InputError(
        f"{other.path} has no sample in common with {genotyped.path}. Its IDs look like "
        f"{a_few(other.ids)}, the genotyped ones like {a_few(genotyped.ids)}. "
        + (cause or "Check that both come from one study, and set id_column to the right column.")
    )


def _repeated(samples: SampleIds) -> set[str]:
    if len(set(samples.ids)) == len(samples.ids):
        return set()
    return {name for name, count in Counter(samples.ids).items() if count > 1}


def _keys(samples: SampleIds, with_family: set[str]) -> list[str | None]:
    keys: list[str | None] = list(samples.ids)
    for row, name in enumerate(samples.ids):
        if name.startswith("-") and _NEGATIVE.fullmatch(name):
            keys[row] = None
        elif name in with_family:
            keys[row] = f"{samples.families[row]}\0{name}"
    return keys


def _require_distinct(samples: SampleIds, keys: list[str | None], used: set[str | None]) -> None:
    first: dict[str, int] = {}
    for row, key in enumerate(keys):
        if key is not None and key in used and first.setdefault(key, row) != row:
            raise InputError(
                f"{samples.path}: sample '{samples.ids[row]}' is in {samples.place_word}s "
                f"{samples.places[first[key]]} and {samples.places[row]}. Keep one of them; or, "
                "if they are different people, give this and every other file an FID column."
            )


def _lookalikes(genotyped: SampleIds, other: SampleIds, rows: np.ndarray) -> str:
    """Describe unmatched IDs that a spreadsheet, or a change of case, would explain."""
    ours = {genotyped.ids[row] for row in np.flatnonzero(rows < 0)}
    theirs = set(other.ids) - set(genotyped.ids) if ours else set()
    loose = {_loosely(name): name for name in sorted(ours)} if theirs else {}
    pairs = [(name, loose[key]) for name in sorted(theirs) if (key := _loosely(name)) in loose]
    if not pairs:
        return ""
    return (
        f"{len(pairs):,} IDs differ from genotyped ones only in zeros, case or number format, such "
        f"as '{pairs[0][0]}' and '{pairs[0][1]}'. IDs are compared as text: a spreadsheet may have "
        "rewritten them, so export that column as text."
    )


def _loosely(name: str) -> str | float:
    try:
        return float(name.replace(",", "."))
    except ValueError:
        return name.casefold()
