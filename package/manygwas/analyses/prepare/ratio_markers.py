"""The variants that give the variance ratio.

They come from the scanned files, since a variant's ratio depends on whether K holds it. For the
same reason, and since they run in fewer families, rare variants have a ratio of their own.
"""

from collections.abc import Iterator

import numpy as np

from manygwas.analyses.prepare.stored_matrix import RARE
from manygwas.cohort.thinning import Chromosomes, read_runs, variants_on

MARKERS, CANDIDATES = 32, 16  # of each frequency; and how many are read for each that is kept
MIN_COPIES = 10  # of a rare marker


def ratio_markers(files: Chromosomes, positions: np.ndarray, count: int) -> np.ndarray:
    """(2, count, samples): common and rare variants at unit length, and rows of 0 if too few."""
    markers, found = np.zeros((2, count, len(positions)), np.float32), [0, 0]
    for dosages in _candidates(files, positions, count * CANDIDATES):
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


def _candidates(files: Chromosomes, positions: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """In rounds that are each spread over all of a file's chromosomes."""
    total = sum(file.chromosomes[chrom] for file, names in files for chrom in names)
    for file, names in files:
        table = variants_on(file, names)
        share = min(len(table), -(-count * len(table) // total))
        rows = (2 * np.arange(share) + 1) * len(table) // (2 * share)
        rounds = (table.take(rows[start::CANDIDATES]) for start in range(min(share, CANDIDATES)))
        for _, block in read_runs(file, positions, rounds):
            yield from (block.dosages(np.array([row]))[0] for row in range(len(block)))
