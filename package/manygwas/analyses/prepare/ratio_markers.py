"""The variants that give the variance ratio.

They come from the scanned files, since a variant's ratio depends on whether K holds it. For the
same reason, and since they run in fewer families, rare variants have a ratio of their own.
"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.prepare.stored_matrix import RARE
from manygwas.genotypes.index import IndexedFile

MARKERS, CANDIDATES = 32, 16  # of each frequency; and how many are read for each that is kept
MIN_COPIES = 10  # of a rare marker


def ratio_markers(
    chromosomes: list[tuple[IndexedFile, str]], positions: np.ndarray, count: int
) -> np.ndarray:
    """(2, count, samples): common and rare variants at unit length, and rows of 0 if too few."""
    markers, found = np.zeros((2, count, len(positions)), np.float32), [0, 0]
    for dosages in _candidates(chromosomes, positions, count * CANDIDATES):
        if not len(called := dosages[~np.isnan(dosages)]) or called.min() == called.max():
            continue
        minor = min(called.mean(), 2 - called.mean()) / 2
        is_rare = int(minor < RARE)
        if found[is_rare] < count and not (is_rare and 2 * minor * len(called) < MIN_COPIES):
            centred = np.nan_to_num(dosages - called.mean())
            markers[is_rare, found[is_rare]] = centred / np.sqrt(np.square(centred).sum())
            found[is_rare] += 1
        if min(found) == count:
            break
    return markers


def _candidates(
    chromosomes: list[tuple[IndexedFile, str]], positions: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    """In rounds that are each spread over all of a file's chromosomes."""
    total = sum(file.chromosomes[chrom] for file, chrom in chromosomes)
    files = {file.number: file for file, _ in chromosomes}
    for number, file in files.items():
        names = [chrom for other, chrom in chromosomes if other.number == number]
        columns, wanted = ["record", "allele"], pc.field("chrom").isin(names)
        table = pq.read_table(file.table, columns=columns, filters=wanted)
        share = min(len(table), -(-count * len(table) // total))
        rows = (2 * np.arange(share) + 1) * len(table) // (2 * share)
        with closing(file.reader(positions)) as reader:
            for start in range(min(share, CANDIDATES)):
                chosen = table.take(rows[start::CANDIDATES])
                block = reader.read(*(chosen[name].to_numpy() for name in columns))
                yield from (block.dosages(np.array([row]))[0] for row in range(len(block)))
