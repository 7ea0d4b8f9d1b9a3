"""Whom `samples.max_missing` drops."""

import logging

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.cohort.thinning import count_variants, quotas, thinned_runs
from manygwas.errors import InputError
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block
from manygwas.steps.job import Job
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress
from manygwas.tables.ids import SampleIds

logger = logging.getLogger(__name__)

MOST_VARIANTS = 2_000_000  # which give a share of 0.05 to within 0.0003
OF_ONE_SEX = ("Y", "W")


def poorly_called(job: Job[PrepareLayout], everyone: SampleIds) -> np.ndarray:
    """By sample. Each is judged on all the files that hold it."""
    layout, limit = job.layout, job.config.samples.max_missing
    if limit is None:
        return np.zeros(len(everyone.ids), bool)
    lists, list_of_file = layout.lists(), layout.alignment().list_of_file
    files = [(f, [c for c in f.chromosomes if c not in OF_ONE_SEX]) for f in layout.files()]
    rate = min(1, MOST_VARIANTS / max(1, count_variants(files)))
    missing, counted = np.zeros((2, len(everyone.ids)), int)
    progress = Progress("variants' missing calls counted", round(rate * count_variants(files)))
    for number, samples in enumerate(lists):
        own = [pair for pair in files if list_of_file[pair[0].number] == number]
        places, wanted = samples.numbers_among(everyone), round(rate * count_variants(own))
        counted[places] += wanted
        for (file, chromosomes), quota in zip(own, quotas(own, wanted), strict=True):
            if quota:
                missing[places] += _missing(job, file, chromosomes, samples.positions, quota)
                progress.advance(quota)
    shares = missing / counted.clip(1)
    if (poor := shares > limit).all():
        raise InputError(
            f"samples.max_missing: every sample lacks more than {limit:g} of its calls, and the "
            f"median one lacks {np.median(shares):.3g}. Raise it, or take the poorly called "
            "variants out of the genotype files."
        )
    logger.info(f"{poor.sum():,} samples lack more than {limit:g} of their calls")
    return poor


def _missing(
    job: Job[PrepareLayout],
    file: IndexedFile,
    chromosomes: list[str],
    positions: np.ndarray,
    wanted: int,
) -> np.ndarray:
    """By sample, as a part."""
    name = f"missing{file.number}.npy"

    def gaps(block: Block) -> tuple[np.ndarray, np.ndarray]:
        return block.codes < 0, np.ones(len(block), bool)

    def count(out: PrepareLayout) -> None:
        runs = thinned_runs([(file, chromosomes)], positions, wanted, gaps)
        job.step.home(out).mkdir(parents=True)
        np.save(job.step.home(out) / name, sum(gap.sum(0, np.int32) for _, gap in runs))

    job.part(digest_of([job.step.version, name, file.identity, positions.tolist(), wanted]), count)
    return np.load(job.step.home(job.layout) / name)
