"""A table of folds, in place of the seeded ones."""

from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.tables.header import ID_NAMES
from manygwas.tables.ids import read_id_list
from manygwas.tables.reader import Reader


def read_folds(path: Path, samples: Path) -> np.ndarray:
    """(splits, donors), from the columns whose names start with `inner`."""
    reader, ids = Reader(path, ID_NAMES), read_id_list(samples).ids
    columns = [number for number, name in enumerate(reader.names) if name.startswith("inner")]
    label = reader.find(*ID_NAMES) or 0
    cells = reader.read([label, *columns])
    splits = [cells.numbers(column) for column in columns]
    for column, split in zip(columns, splits, strict=True):
        cells.require((split % 1 == 0) & (split >= 0), column, "Give a whole number.")
    rows = list(range(len(cells)))
    by_id = dict(zip(cells.text[label].to_pylist(), rows, strict=True))
    if reader.names[label] in ID_NAMES:
        if lacking := [name for name in ids if name not in by_id]:
            raise InputError(f"{path} has no row for the donor '{lacking[0]}'. Add one.")
        rows = [by_id[name] for name in ids]
    if len(rows) != len(ids):
        raise InputError(
            f"{path} has {len(rows):,} rows for {len(ids):,} donors. Add a column IID, or give a "
            f"row for each donor in {samples}."
        )
    folds = np.array([split[rows] for split in splits], int)
    whole = len(folds) and (folds == 0).any(axis=0).all()
    if not (whole and all(0 in split and len(set(split)) > 3 for split in folds)):
        raise InputError(
            f"{path} needs a column inner... for each outer split, with 0 for its held-out donors "
            "and at least three inner folds for the rest. Every donor must be held out somewhere."
        )
    return folds
