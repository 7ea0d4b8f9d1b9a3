"""The steps that bring the outside traits into the catalogue."""

import logging
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait.config import CrossTrait, reference_build
from manygwas.analyses.cross_trait.coverage import require_chromosomes
from manygwas.analyses.cross_trait.fits import Fitter
from manygwas.analyses.cross_trait.inputs import studies
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.reference import Reference, builds_of, matcher_of
from manygwas.analyses.cross_trait.steps import OUTSIDE
from manygwas.errors import Causes, InputError
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.sumstats import catalogue
from manygwas.sumstats.catalogue import Record, Trait
from manygwas.sumstats.config import Sumstats, is_remote
from manygwas.sumstats.downloads import UnreachableError
from manygwas.sumstats.harmonise import Harmonised, harmonise
from manygwas.sumstats.locating import fetched
from manygwas.sumstats.reading import Rows, read_sumstats
from manygwas.sumstats.studies import (
    DESCRIBING,
    record_name,
    require_parts,
    study_files,
    study_key,
    study_paths,
)
from manygwas.system.files import digest_of, sampled_digest

logger = logging.getLogger(__name__)

IN_MANIFEST = " In a manifest, what follows the trait's name in such a key is a column's heading."
BYTES_A_SECOND, DOWNLOAD_SECONDS = 5e6, 200


@dataclass(frozen=True)
class Study:
    """A task."""

    name: str
    key: str  # in the catalogue
    entry: dict[str, Any]  # as `Sumstats`


@dataclass(frozen=True)
class Outcome:
    name: str
    record: Record | None
    fault: str = ""  # for which it was skipped


def plan_outside(job: Job[CrossTraitLayout]) -> None:
    config, settings, digests, tasks = job.config, job.config.section(CrossTrait), job.digests, []
    for name, study in studies(config).items():
        key = study_key(study, digests, settings, reference_build(config))
        spec = Study(name, key, study.model_dump())
        about = job.layout.about(settings.populations.index(str(study.population)))
        seconds = sum(Path(path).stat().st_size for path in study_files(study)) / BYTES_A_SECOND
        seconds += DOWNLOAD_SECONDS * sum(map(is_remote, study.path))
        label = re.sub(r"(?a)\W", "_", name[:40]) + f"-{digest_of(name)[:8]}"
        key = digest_of([spec, about, settings.skip_faulty, settings.mirrors])
        tasks.append(Task(label, key, spec, Cost(seconds, disk_bytes=8 * about.variants)))
    job.plan(OUTSIDE, tasks)


def harmonise_outside(job: Job[CrossTraitLayout]) -> Outcome:
    settings, task = job.config.section(CrossTrait), job.spec(Study)
    name, study = task.name, Sumstats.model_validate(task.entry)
    population = settings.populations.index(str(study.population))
    folder = job.layout.catalogue(settings, population)
    if (
        (trait := catalogue.find(folder, name))
        and trait.record.key == task.key
        and trait.is_whole()
    ):
        logger.info(f"{name} is in the catalogue already")
        if (record := _described(trait.record, study)) != trait.record:
            record.write(folder)
    else:
        builds_of(job)  # a faulty chain is no fault of the study's, and is never skipped
        try:
            arrays, record = harmonise_study(job, name, study, population)
        except InputError as error:
            if settings.skip_faulty and not isinstance(error, UnreachableError):
                return Outcome(name, None, str(error))
            with Causes() as causes:
                for cause in error.causes or [str(error)]:
                    is_listed = name not in settings.sumstats and f"sumstats.{name}." in cause
                    causes.add(f"{name}: {cause}" + IN_MANIFEST * is_listed)
        record = _described(replace(record, key=task.key), study)
        record = catalogue.save(folder, name, arrays, record)
        logger.info(f"{name}: kept {record.kept:,} of {record.rows:,} rows")
    if settings.uses("ldsc"):
        record = _with_fit(job, Trait(str(folder), record, population))
    job.watch(folder / record.file, folder / record_name(name))
    # The reference's fault, so never skipped.
    require_chromosomes([record], job.layout.about(population), job.config)
    return Outcome(name, record)


def harmonise_study(
    job: Job[CrossTraitLayout], name: str, study: Sumstats, population: int, **sizes: float
) -> Harmonised:
    """`sizes` stand in for metadata that the files lack."""
    settings, matcher = job.config.section(CrossTrait), matcher_of(job, population)
    rows, paths, inputs = Rows(f"cross_trait.sumstats.{name}", sizes=sizes), study_paths(study), {}
    require_parts(study, rows.entry, np.unique(matcher.chromosomes).tolist())
    downloads = job.layout.catalogue(settings, population).with_name("downloads")
    with ExitStack() as stack:
        for path in paths:
            fetching = fetched(path, downloads, settings.mirrors, settings.max_download_mb)
            local, file = stack.enter_context(fetching)
            rows.sizes |= file.sizes
            stated = study.genome_build or file.build or rows.builds.stated
            rows.builds = replace(builds_of(job), stated=stated, key=f"{rows.entry}.genome_build")
            read_sumstats(rows, local, file.name, study, matcher)
            inputs[file.name] = sampled_digest(local)
        rows.name = next(iter(inputs)) + " and its others" * (len(inputs) > 1)
        with Causes() as causes:
            arrays, record = harmonise(rows, study, matcher, settings, causes)
    # So that a later version can read them again. An address may hold a token, and is left out.
    files = [str(Path(path).resolve()) for path in paths if not is_remote(path)]
    entry = study.model_dump(exclude_defaults=True) | {"path": files}
    return arrays, replace(record, inputs=inputs, source=entry)


def _with_fit(job: Job[CrossTraitLayout], trait: Trait) -> Record:
    shared, key = job.worker.shared, (Fitter, trait.population)
    if key not in shared:
        free = job.config.section(CrossTrait).ldsc.free_intercept
        shared[key] = Fitter(Reference(job.layout, trait.population), free)
    if (record := shared[key].with_fit(trait)) != trait.record:
        with suppress(OSError):  # a catalogue that cannot be written still serves
            record.write(Path(trait.folder))
    return record


def _described(record: Record, study: Sumstats) -> Record:
    said = study.model_dump(include={"prevalence", "population", *DESCRIBING})
    return replace(record, **said)
