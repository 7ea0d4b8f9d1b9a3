"""The final fits' weights, as files of many traits that `plink2 --score` reads."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.cis.tables import ids_of
from manygwas.tables.tsv import write_tsv

FILE_TRAITS = 100
LABELS = ["id", "effect_allele", "other_allele", "chrom", "pos"]


def place_of(number: int) -> tuple[str, int]:
    """The file and the column, from 1, of the weights of the `number`th trait that has any."""
    return f"weights/{number // FILE_TRAITS + 1:05d}.tsv.gz", len(LABELS) + 1 + number % FILE_TRAITS


def write_weights(folder: Path, tables: Iterator[pa.Table]) -> None:
    """Each table has whole traits, one after the other."""
    traits = (one for table in tables for one in _by_trait(table))
    for name, some in groupby(enumerate(traits), lambda item: place_of(item[0])[0]):
        write_tsv(folder / name, [_wide([table for _, table in some])], for_programs=True)


def _by_trait(table: pa.Table) -> Iterator[pa.Table]:
    ends = pc.run_end_encode(table["trait"].combine_chunks()).run_ends.to_pylist()
    return (table[start:end] for start, end in zip([0, *ends], ends, strict=False))


def _wide(traits: list[pa.Table]) -> pa.Table:
    long = pa.concat_tables(traits)
    keys = np.column_stack([long[name].to_numpy() for name in ("file", "record", "allele")])
    _, first, rows = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    matrix = np.zeros((len(traits), len(first)))
    matrix[np.repeat(np.arange(len(traits)), [*map(len, traits)]), rows.ravel()] = long["weight"]
    labels = long.select(LABELS).take(first)
    names = [re.sub(r"\s", "_", one["trait"][0].as_py()) for one in traits]
    return pa.Table.from_arrays([ids_of(labels), *labels.columns[1:], *matrix], [*LABELS, *names])
