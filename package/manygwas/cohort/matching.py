"""Finding the genotyped samples in another file, by ID."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    return np.array([name < "." and bool(_NEGATIVE.fullmatch(name)) for name in samples.ids], bool)


def split_joined_ids(genotyped: SampleIds, tables: Sequence[SampleIds]) -> SampleIds:
    """plink2 and REGENIE put FID_IID within a BGEN. Only the tables can show where to split it."""
    if genotyped.families or any(not set(table.ids).isdisjoint(genotyped.ids) for table in tables):
        return genotyped
    known = {
        f"{prefix}_{name}": (family, name)
        for table in tables
        for family, name in zip(table.families or table.ids, table.ids, strict=True)
        for prefix in (name, "0", family)
    }
    pairs = [known.get(name, (name, name)) for name in genotyped.ids]
    return replace(genotyped, families=[pair[0] for pair in pairs], ids=[pair[1] for pair in pairs])


def match_table(genotyped: SampleIds, table: SampleIds) -> Match:
    """Match on IID, and on FID too where an IID repeats."""
    needed = _needing_family(genotyped, table, _repeated(genotyped) | _repeated(table))
    ours, theirs = _keys(genotyped, needed), _keys(table, needed)
    _require_distinct(table, theirs, set(theirs))
    _require_distinct(genotyped, ours, set(theirs))
    rows = _rows(ours, theirs)
    if (rows < 0).all():
        raise nothing_in_common(genotyped, table)
    return _with_warning(genotyped, table, rows)


def in_list(genotyped: SampleIds, listed: SampleIds) -> Match:
    """As `match_table`, but a list may name a sample twice, and need not name any."""
    repeated = _needing_family(genotyped, listed, _repeated(genotyped))
    return _with_warning(
        genotyped, listed, _rows(_keys(genotyped, repeated), _keys(listed, repeated))
    )


def find_listed(genotyped: SampleIds, listed: SampleIds) -> np.ndarray:
    """The other way round: for each entry of a list, its genotyped sample, or -1."""
    repeated = _needing_family(genotyped, listed, _repeated(genotyped))
    return _rows(_keys(listed, repeated), _keys(genotyped, repeated))


def nothing_in_common(genotyped: SampleIds, other: SampleIds) -> InputError:
    cause = _lookalikes(genotyped, other, np.full(len(genotyped.ids), -1))
    if not cause and set(genotyped.families) & set(other.ids):
        cause = f"Those are family IDs in {genotyped.path}; matching needs the individual ID."
    elif not cause and set(other.families) & set(genotyped.ids):
        cause = f"The FID and IID columns of {other.path} seem to be swapped."
    return InputError(
        f"{other.path} has no sample in common with {genotyped.path}. Its IDs look like "
        f"{a_few(other.ids)}, the genotyped ones like {a_few(genotyped.ids)}. "
        + (cause or "Check that both come from one study, and check id_column and layout.")
    )


def _needing_family(genotyped: SampleIds, other: SampleIds, repeated: set[str]) -> set[str]:
    """The IIDs that identify someone only with their FID."""
    if not (repeated and genotyped.families and other.families):
        return set()
    # Where the files agree on families, IIDs number their members, even an IID that occurs once.
    known = set(genotyped.families)
    agree = 2 * sum(name in known for name in other.families) >= min(
        len(genotyped.ids), len(other.ids)
    )
    return {*genotyped.ids, *other.ids} if agree else repeated


def _rows(wanted: list[str | None], among: list[str | None]) -> np.ndarray:
    row_of = {key: row for row, key in enumerate(among) if key is not None}
    return np.array([-1 if key is None else row_of.get(key, -1) for key in wanted], int)


def _with_warning(genotyped: SampleIds, other: SampleIds, rows: np.ndarray) -> Match:
    lookalikes = _lookalikes(genotyped, other, rows)
    return Match(rows, [f"{other.path}: {lookalikes} They were not matched."] if lookalikes else [])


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
