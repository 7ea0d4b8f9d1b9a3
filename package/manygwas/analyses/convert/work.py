"""A task for each file, keyed by that file alone."""

import logging
from collections.abc import Callable
from pathlib import Path

from manygwas.analyses.convert.steps import CONVERT, files_to_convert, located, task_name
from manygwas.config import Config
from manygwas.errors import Causes, InputError, config_line
from manygwas.genotypes.converted.folder import Folder, Part
from manygwas.genotypes.converted.heads import read_head
from manygwas.genotypes.converted.parts import Parts
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.source import open_source
from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of, from_json

logger = logging.getLogger(__name__)

# On the slow side, since only the start of a file is looked at.
CALL_SECONDS, DOSAGE_SECONDS, RECORD_SECONDS = 1e-7, 3e-7, 2e-5


def plan(job: Job[Layout]) -> None:
    """Refuses a file that is plainly unfit, before any is converted."""
    tasks, inputs = [], job.origin.result().inputs
    with Causes() as causes:
        for file in files_to_convert(job.config):
            with causes.gather():
                _require_field(file, job.config.genotypes.field)
                key = " ".join(inputs[str(path)].digest for path in file.parts)
                tasks.append(Task(task_name(file), key, file, _cost(file)))
    job.plan(CONVERT, tasks)


class _JobParts(Parts):
    def __init__(self, job: Job[Layout], file: GenotypeFile) -> None:
        self.job, self.file = job, file
        # Parts may hold damage that only the file's end shows, and a second download may have the
        # first one's size, time and sampled digest. No program can set the status time back.
        self.key = digest_of([job.key, *(path.stat().st_ctime_ns for path in file.parts)])
        super().__init__(self._folder(job.out).root)

    def finished(self, number: int) -> Part | None:
        record = self.job.finished(f"{self.key}-{number}")
        return from_json(Part, record and record.result)

    def make(self, number: int, work: Callable[[Folder], Part]) -> Part:
        record = self.job.make(f"{self.key}-{number}", lambda out: work(self._folder(out)))
        return from_json(Part, record.result)

    def arrays(self, number: int) -> Path:
        return self.job.locate(self._folder(self.job.layout).arrays(number))

    def _folder(self, layout: Layout) -> Folder:
        return Folder(Path(located(self.file, layout.private).converted))


def convert(job: Job[Layout]) -> None:
    from manygwas.genotypes.converted.bimbam import BimbamConverter
    from manygwas.genotypes.converted.vcf import VcfConverter

    file, settings = job.spec(GenotypeFile), job.config.genotypes
    parts = _JobParts(job, file)
    if file.is_vcf:
        found = VcfConverter(Path(file.path), parts, settings.field, settings.accept_filters).run()
    else:
        found = BimbamConverter(file, parts).run()
    if found.filters and not found.variants:
        accepted = config_line("genotypes.accept_filters", found.filters)
        raise InputError(f"{file.path}: every variant fails FILTER. To use them, set {accepted}")
    logger.info(f"{file.path}: {found.variants:,} variants of {found.samples:,} samples converted")


def gather(job: Job[Layout]) -> None:
    """So that the copies of files that the config no longer names are deleted."""
    job.gather(CONVERT)


def estimate(config: Config) -> dict[str, list[Cost]]:
    return {CONVERT.name: list(map(_cost, files_to_convert(config)))}


def _require_field(file: GenotypeFile, field: str) -> None:
    if not file.is_vcf:
        return
    fields = read_head(Path(file.path)).fields
    if not (usable := sorted(fields & {"GT", "DS"})):
        raise InputError(
            f"{file.path} has neither GT nor DS for its samples. Export it with one of them. "
            "`bcftools +tag2tag` can make GT from GP."
        )
    if field not in ("auto", *usable):
        raise InputError(
            f"{file.path} has no {field}, which genotypes.field asks for. It has {usable[0]}: "
            "set genotypes.field: auto."
        )


def _cost(file: GenotypeFile) -> Cost:
    source = open_source(file)
    samples, records = len(source.samples().ids), source.records()
    seconds, size = (DOSAGE_SECONDS, 1.0) if source.has_dosages() else (CALL_SECONDS, 0.25)
    return Cost(
        records * (RECORD_SECONDS + seconds * samples),
        mem_mb=samples // 500 + records // (50_000 if file.is_vcf else 4000),
        disk_bytes=min(int(records * samples * size), 4 * Path(file.path).stat().st_size),
    )
