"""The step that indexes each genotype file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.steps import genotype_files
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.index import IndexedFile, index_file, read_index, write_index
from manygwas.steps.job import Job, L
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress


def index_variants(job: Job[PrepareLayout]) -> None:
    files, others, _ = genotype_files(job.config)
    index_files(job, files, lambda layout: layout.index.parent)
    if others:
        index_files(job, others, lambda layout: layout.matrix_index)


def index_files(
    job: Job[L], files: list[GenotypeFile], folder: Callable[[L], Path]
) -> list[IndexedFile]:
    """Each as a part. The step must have them among its inputs."""
    indexed, progress = [], Progress("genotype files indexed", len(files))
    autosomes = job.config.genotypes.autosomes
    method = digest_of([job.step.version, autosomes])

    def work(number: int, out: L) -> IndexedFile:
        return replace(index_file(folder(out), number, files[number], autosomes), method=method)

    for number, file in enumerate(files):
        seen = [job.origin.result().inputs[str(path)].digest for path in file.parts]
        key = digest_of([method, folder(job.layout).name, number, file, seen])
        indexed.append(job.part(key, partial(work, number), IndexedFile))
        progress.advance(1)
    write_index(folder(job.out), indexed)
    return [replace(file, folder=str(folder(job.layout))) for file in read_index(folder(job.out))]
