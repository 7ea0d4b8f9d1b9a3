"""Sex from chromosome X itself, for samples that have no record of it."""

from collections.abc import Sequence

import numpy as np

from manygwas.cohort.thinning import read_runs, variants_on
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


class Calls:
    """Sums over variants, by sample. What is due is that of two copies in equilibrium."""

    def __init__(self, samples: int) -> None:
        self.heterozygous, self.due_heterozygous = np.zeros((2, samples))
        self.double, self.due_double = np.zeros((2, samples))
        self.excess = np.zeros(samples)  # of the dosages over their means
        self.haploid = np.zeros(samples)  # how often the file marks it so
        self.variance = np.zeros(0)  # by variant: 2 p (1 - p)

    def add(self, block: Block) -> None:
        called = block.codes >= 0
        dosages = np.where(called, block.codes, 0).astype(np.float32) / block.unit
        frequency = dosages.sum(axis=1, dtype=float) / (2 * called.sum(axis=1)).clip(1)
        variance = 2 * frequency * (1 - frequency)
        due = np.stack([variance, frequency**2, 2 * frequency]) @ called
        self.variance = np.append(self.variance, variance)
        self.heterozygous += (np.abs(dosages - 1) < 0.5).sum(axis=0)
        self.due_heterozygous += due[0]
        self.double += (dosages > 1.5).sum(axis=0)
        self.due_double += due[1]
        self.excess += dosages.sum(axis=0, dtype=float) - due[2]
        if block.haploid is not None:
            self.haploid += block.haploid.mean(axis=0) * len(block)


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
    """Over variants that are spread evenly over X."""
    stride = -(-sum(file.chromosomes["X"] for file in files) // VARIANTS)
    calls, height = Calls(len(positions)), max(1, BLOCK_CALLS // len(positions))
    for file in files:
        table = variants_on(file, ["X"])[::stride]
        for _, block in read_runs(file, positions, table.to_batches(height)):
            calls.add(block)
    return calls
