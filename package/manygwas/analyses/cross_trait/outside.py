"""The job that brings a batch of outside traits into the catalogue."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait.config import Sumstats, is_remote
from manygwas.analyses.cross_trait.coverage import require_chromosomes
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.tasks import NAME, record_name, settings_of
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.layout import Layout
from manygwas.sumstats import catalogue
from manygwas.sumstats.downloads import UnreachableError, downloaded, local
from manygwas.sumstats.harmonise import harmonise
from manygwas.sumstats.matching import Matcher
from manygwas.sumstats.reading import Rows, read_sumstats
from manygwas.sumstats.sources import HARMONISING, require_parts, source_key
from manygwas.system.files import sampled_digest, write_json
from manygwas.system.sealed import write_record

logger = logging.getLogger(__name__)

IN_MANIFEST = " In a manifest, what follows the trait's name in such a key is a column's heading."


def catalogue_folder(layout: Layout, config: Config, population: int) -> Path:
    """Each set of regression variants has its own."""
    root = Path(settings_of(config).catalogue or layout.cross_trait / "catalogue")
    return root / Reference(layout, population).about["digest"]


def harmonise_batch(
    layout: Layout, config: Config, batch: str, sources: Mapping[str, Sumstats]
) -> None:
    """A file that fails stops no other."""
    settings, task = settings_of(config), layout.task(NAME, "outside", batch)
    task.mkdir(parents=True, exist_ok=True)
    failures: dict[str, InputError] = {}
    records: list[dict[str, Any]] = [{} for _ in settings.populations]

    @cache
    def matcher(population: int) -> Matcher:
        return Matcher(Reference(layout, population).table(), config.genotypes.autosomes)

    for name, source in sources.items():
        population = settings.populations.index(str(source.population))
        folder = catalogue_folder(layout, config, population)
        key, trait = source_key(source, settings, config.genome_build), catalogue.find(folder, name)
        described = {"prevalence": source.prevalence, "population": source.population}
        if trait and trait.record["key"] == key and trait.is_whole():
            logger.info(f"{name} is in the catalogue already")
            if trait.record | described != trait.record:
                write_record(folder / record_name(name), trait.record | described)
        else:
            try:
                arrays, about = read_and_harmonise(
                    name, source, matcher(population), config, folder.parent
                )
            except InputError as error:
                failures[name] = error
                continue
            about |= {"key": key, "harmonising": HARMONISING, **described}
            trait = catalogue.save(folder, name, arrays, about)
            logger.info(f"{name}: kept {trait.record['kept']:,} of {about['rows']:,} rows")
        records[population][name] = trait.record
        for path in (trait.path, folder / record_name(name)):  # so that the stamp vouches for them
            (task / path.name).unlink(missing_ok=True)
            (task / path.name).symlink_to(os.path.relpath(path.resolve(), task.resolve()))
    lasting = not any(isinstance(error, UnreachableError) for error in failures.values())
    with Causes() as causes:
        for name, failure in () if settings.skip_faulty and lasting else failures.items():
            for cause in failure.causes or [str(failure)]:
                is_listed = name not in settings.sumstats and f"sumstats.{name}." in cause
                causes.add(f"{name}: {cause}" + IN_MANIFEST * is_listed)
        for population, some in enumerate(records):  # the reference's fault, so never skipped
            with causes.gather():
                require_chromosomes(some.items(), Reference(layout, population).about, config)
    write_json(task / "skipped.json", {name: str(error) for name, error in failures.items()})


def read_and_harmonise(
    trait: str, source: Sumstats, matcher: Matcher, config: Config, root: Path, **sizes: float
) -> tuple[dict, dict[str, Any]]:
    """`sizes` stand in for metadata that the files lack."""
    settings, rows, inputs = (
        settings_of(config),
        Rows(f"cross_trait.sumstats.{trait}", sizes=sizes),
        {},
    )
    require_parts(source, rows.entry, np.unique(matcher.chromosomes).tolist())
    with ExitStack() as stack:
        for path in source.path:
            file = stack.enter_context(
                downloaded(path, root / "downloads", settings.mirrors.gwas_catalog)
                if is_remote(path)
                else nullcontext(local(Path(path)))
            )
            rows.sizes |= _sizes(file.metadata)
            read_sumstats(rows, file.path, file.name, source, matcher)
            inputs[file.name] = sampled_digest(file.path)
        rows.name = name = next(iter(inputs)) + " and its others" * (len(inputs) > 1)
        found = harmonise(rows, source, matcher, settings)
        build = source.genome_build or file.metadata.get("genome_assembly")
        if (
            found.about["matched_by"] == "position"
            and len({build, config.genome_build} - {None}) > 1
        ):
            raise InputError(
                f"{name} is on {build} and genome_build is {config.genome_build}, so their "
                "positions cannot be matched. Give both rsIDs, or lift one over."
            )
    # So that a later version can read them again. An address may hold a token, and is left out.
    files = [str(Path(path).resolve()) for path in source.path if not is_remote(path)]
    given = source.model_dump(exclude_defaults=True) | {"path": files}
    return found.arrays, found.about | {"inputs": inputs, "source": given}


def _sizes(metadata: Mapping[str, Any]) -> dict[str, float]:
    listed = metadata.get("samples")
    samples = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    keys = {"n": "sample_size", "cases": "case_count", "controls": "control_count"}
    return {
        role: float(sum(one[key] for one in samples))
        for role, key in keys.items()
        if samples and all(isinstance(one.get(key), int | float) for one in samples)
    }
