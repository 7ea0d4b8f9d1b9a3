"""The step that indexes each genotype file."""

from collections.abc import Callable
from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.steps import genotype_files
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.index import IndexedFile, index_file, write_index
from manygwas.steps.job import Job


def index_variants(job: Job[PrepareLayout]) -> None:
    files, others, _ = genotype_files(job.config)
    _index(job, files, lambda layout: layout.index.parent)
    if others:
        _index(job, others, lambda layout: layout.matrix_index)


def _index(
    job: Job[PrepareLayout], files: list[GenotypeFile], folder: Callable[[PrepareLayout], Path]
) -> None:
    def indexed(number: int, file: GenotypeFile) -> IndexedFile:
        seen = [job.origin.result().inputs[str(path)].digest for path in file.parts]
        key = job.step.key(job.config, folder(job.layout).name, number, file, seen)
        autosomes = job.config.genotypes.autosomes
        return job.part(
            key, lambda out: index_file(folder(out), number, file, autosomes), IndexedFile
        )

    write_index(folder(job.out), [indexed(*numbered) for numbered in enumerate(files)])
