"""Sex from chromosome X itself, for samples that have no record of it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block

VARIANTS, BLOCK_CALLS = 3000, 2**22
# Two copies should give so many heterozygous calls, and calls of 2, for their lack to mean one.
MIN_HETEROZYGOUS, MIN_DOUBLE = 30, 8
# Shares of the heterozygous calls that two copies give. Samples in between stay unknown.
MALE_BELOW, FEMALE_ABOVE = 0.2, 0.5
MAX_UNCLEAR = 0.05
# Above this, the homozygous samples are so by the linkage of a short region, whatever their sex.
MAX_FEMALE_MEDIAN = 1.3


@dataclass(frozen=True)
class Calls:
    """Sums over variants, by sample. What is due is that of two copies in equilibrium."""

    heterozygous: np.ndarray
    due_heterozygous: np.ndarray
    double: np.ndarray
    due_double: np.ndarray
    excess: np.ndarray  # of the dosages over their means
    haploid: np.ndarray  # how often the file marks it so
    variance: np.ndarray  # by variant: 2 p (1 - p)


def infer_sexes(files: Sequence[IndexedFile], positions: np.ndarray) -> np.ndarray | None:
    """By sample, "male", "female" or "". All "" if X shows one sex only; None if it cannot tell."""
    calls = _count(files, positions)
    if calls.haploid.any():
        male = calls.haploid > 0.5 * calls.haploid.max()
        female = ~male
    elif (
        np.median(calls.due_heterozygous) >= MIN_HETEROZYGOUS
        and np.median(calls.due_double) >= MIN_DOUBLE
    ):
        share = calls.heterozygous / calls.due_heterozygous.clip(1e-9)
        called = calls.due_heterozygous >= MIN_HETEROZYGOUS / 2
        # A file gives a male's one copy as 0 or 2, or else as 0 or 1.
        male = called & ((share < MALE_BELOW) | (calls.double <= 0.03 * calls.due_double))
        female = called & ~male & (share > FEMALE_ABOVE)
        if (~male & ~female).mean() > MAX_UNCLEAR:
            return None
        if female.any() and np.median(share[female]) > MAX_FEMALE_MEDIAN:
            return None
    else:
        return np.full(len(positions), "") if _is_plainly_diploid(calls) else None
    if not (male.any() and female.any()):
        return np.full(len(positions), "")
    return np.select([male, female], ["male", "female"], "")


def _is_plainly_diploid(calls: Calls) -> bool:
    """Too few variants tell no one's sex, but all samples together still show males among them."""
    if not (due := calls.due_heterozygous.sum()):
        return True
    samples = len(calls.excess)
    variants = calls.variance.sum() ** 2 / np.square(calls.variance).sum()
    lacking = 1 - calls.heterozygous.sum() / due
    spread = np.square(calls.excess).sum() / due
    return bool(lacking < 3 / np.sqrt(samples * variants) and spread < 1 + 3 * np.sqrt(2 / samples))


def _count(files: Sequence[IndexedFile], positions: np.ndarray) -> Calls:
    sums, variances = np.zeros((6, len(positions))), []
    for block in _blocks(files, positions):
        called = block.codes >= 0
        dosages = np.where(called, block.codes, 0).astype(np.float32) / block.unit
        frequency = dosages.sum(axis=1, dtype=float) / (2 * called.sum(axis=1)).clip(1)
        variances.append(2 * frequency * (1 - frequency))
        due = np.stack([variances[-1], frequency**2, 2 * frequency]) @ called
        sums[0] += (np.abs(dosages - 1) < 0.5).sum(axis=0)
        sums[1] += due[0]
        sums[2] += (dosages > 1.5).sum(axis=0)
        sums[3] += due[1]
        sums[4] += dosages.sum(axis=0, dtype=float) - due[2]
        if block.haploid is not None:
            sums[5] += block.haploid.mean(axis=0) * len(block)
    heterozygous, due_heterozygous, double, due_double, excess, haploid = sums
    return Calls(
        heterozygous, due_heterozygous, double, due_double, excess, haploid, np.hstack(variances)
    )


def _blocks(files: Sequence[IndexedFile], positions: np.ndarray) -> Iterator[Block]:
    """Variants spread evenly over X."""
    stride = -(-sum(file.chromosomes["X"] for file in files) // VARIANTS)
    height = max(1, BLOCK_CALLS // len(positions))
    for file in files:
        table = pq.read_table(file.table, columns=["chrom", "record", "allele"])
        table = table.take(np.flatnonzero(pc.equal(table["chrom"], "X"))[::stride])
        with closing(file.reader(positions)) as reader:
            for start in range(0, len(table), height):
                rows = table[start : start + height]
                yield reader.read(rows["record"].to_numpy(), rows["allele"].to_numpy())
