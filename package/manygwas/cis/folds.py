"""A table of folds, in place of the seeded ones."""

import re
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.scan.prepared import PreparedCohort
from manygwas.tables.ids import read_id_list, word_rows


def read_folds(path: Path, cohort: PreparedCohort) -> np.ndarray:
    """(splits, donors), from the columns whose names start with `inner`."""
    (_, header), *rows = word_rows(path) or [(1, [])]
    columns = [number for number, name in enumerate(header) if name.startswith("inner")]
    ids = read_id_list(cohort.folder / "samples.tsv").ids
    for line, cells in rows:
        if len(cells) != len(header) or not all(re.fullmatch(r"\d+", cells[n]) for n in columns):
            raise InputError(f"{path}, line {line}: give a whole number for each split.")
    if "IID" in header:
        by_id = {cells[header.index("IID")]: (line, cells) for line, cells in rows}
        if lacking := [name for name in ids if name not in by_id]:
            raise InputError(f"{path} has no row for the donor '{lacking[0]}'. Add one.")
        rows = [by_id[name] for name in ids]
    if len(rows) != len(ids):
        raise InputError(
            f"{path} has {len(rows):,} rows for {len(ids):,} donors. Add a column IID, or give a "
            "row for each donor in prepared/samples.tsv."
        )
    folds = np.array([[cells[number] for _, cells in rows] for number in columns], int)
    whole = len(folds) and (folds == 0).any(axis=0).all()
    if not (whole and all(0 in split and len(set(split)) > 3 for split in folds)):
        raise InputError(
            f"{path} needs a column inner... for each outer split, with 0 for its held-out donors "
            "and at least three inner folds for the rest. Every donor must be held out somewhere."
        )
    return folds
