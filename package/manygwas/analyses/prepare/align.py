"""Aligning samples by ID: who is analysed, and where each one is in every file."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.parsed import ParsedTables
from manygwas.analyses.prepare.records import Aligned, SampleAccount, SpooledTable
from manygwas.analyses.prepare.steps import genotype_files
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.by_value import left_out_by_values
from manygwas.cohort.matching import match_table, split_joined_ids, withdrawn
from manygwas.cohort.reading import Tables, read_covariate_tables, read_trait_tables
from manygwas.cohort.sample_lists import check_pairs, left_out_by_lists
from manygwas.cohort.value_checks import check_covariates, check_design, check_traits
from manygwas.config import Config
from manygwas.errors import Causes, InputError, a_few
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.listed import (
    is_quick_to_list,
    read_variant_lists,
    require_listed,
    unindexed_ids,
)
from manygwas.genotypes.source import open_source
from manygwas.steps.job import Job
from manygwas.system.files import write_json
from manygwas.tables.ids import SampleIds

logger = logging.getLogger(__name__)

MAX_SAMPLES = 2_000_000
IF_LAB_IDS = "If the people have other IDs there, phenotypes.link takes a table of both."


def align_samples(job: Job[PrepareLayout]) -> None:
    """Parse the tables, and align them to each distinct list of genotyped samples."""
    config, folder, files = job.config, job.out.aligned.parent, genotype_files(job.config)[0]
    folder.mkdir(parents=True, exist_ok=True)
    with Causes() as causes:
        lists, list_of_file = _sample_lists(files, causes)
        tables = Tables({name for genotyped in lists for name in genotyped.ids})
        unselected_covariates = read_covariate_tables(config, tables, causes)
        parsed = ParsedTables(job, tables.genotyped)
        unselected_traits = read_trait_tables(config, tables, parsed.read, causes)
        named_in = [table.samples for table in tables.traits]
        if any(table.covers_everyone for table in tables.traits):  # which lists no control
            named_in = tables.samples
        lists = [split_joined_ids(one, named_in) for one in lists]
        unlisted = left_out_by_lists(lists, config.samples, causes)
        for own, more in zip(unlisted, left_out_by_values(lists, config, causes), strict=True):
            own |= more
        with causes.gather():
            check_pairs(lists, config.samples)
        aligned, reports = [], []
        for genotyped, left_out in zip(lists, unlisted, strict=True):
            if found := _align(genotyped, tables, left_out, config.samples.lookalike_ids, causes):
                aligned.append(found[0])
                reports.append(found[1])
        _check_values(tables, aligned, config, causes)
        # The variants' turn comes later, but a run that stops here can say so now.
        if causes.messages and is_quick_to_list(files):
            named = read_variant_lists(config.variants)
            require_listed(config.variants, named, unindexed_ids(files))
    for number, samples in enumerate(aligned):
        samples.save(job.out.sample_list(number))
    spooled = []
    for number, table in enumerate(tables.traits):
        path, binary = str(table.samples.path), table.binary.tolist()
        spool = replace(table.spool, path=table.spool.path.rename(folder / table.spool.path.name))
        spool.keep_only(np.hstack([samples.trait_rows[number] for samples in aligned]))
        held = spool.path.name, spool.pieces
        spooled.append(SpooledTable(path, table.names, binary, *held, table.sexes, table.notes))
    parsed.forget()
    covariates = [{"name": c.name, "path": c.path, "levels": c.levels} for c in tables.columns]
    digests = {str(path): job.digests[str(path)] for path in job.step.tables(config)}
    unselected = unselected_traits, unselected_covariates
    write_json(
        job.out.aligned, Aligned(spooled, covariates, reports, list_of_file, *unselected, digests)
    )


def _sample_lists(
    files: Sequence[GenotypeFile], causes: Causes
) -> tuple[list[SampleIds], list[int]]:
    lists: list[SampleIds] = []
    numbers = []
    for file in files:
        with causes.gather():
            found = _genotyped(file)
            known = [(other.ids, other.families, other.sexes) for other in lists]
            if (key := (found.ids, found.families, found.sexes)) not in known:
                lists.append(found)
                known.append(key)
            numbers.append(known.index(key))
    return lists, numbers


def _genotyped(file: GenotypeFile) -> SampleIds:
    found = open_source(file).samples()
    if found.by_position:
        raise InputError(
            f"{file.path} has {len(found.ids):,} rows and no list of their sample IDs, so nothing "
            "says whose genotypes they are. Write the IDs one a line, in the order of the rows, "
            f"and set genotypes.sample: {file.path.removesuffix('.npy')}.samples.txt"
        )
    if not 0 < len(found.ids) <= MAX_SAMPLES:
        raise InputError(
            f"{found.path} lists {len(found.ids):,} samples. A genotype file must hold "
            f"between 1 and {MAX_SAMPLES:,}."
        )
    return found


def _check_values(
    tables: Tables, aligned: list[AlignedSamples], config: Config, causes: Causes
) -> None:
    """On the analysed samples, or on all if they could not be aligned."""
    rows = [np.arange(len(table.samples.ids)) for table in tables.traits]
    covariates, traits = tables.columns, np.zeros((0, 0))
    if aligned:
        rows = [np.setdiff1d(own, -1) for own in np.hstack([one.trait_rows for one in aligned])]
        largest = max(aligned, key=lambda samples: len(samples.ids))
        pairs = zip(covariates, largest.covariates, strict=True)
        covariates = [replace(covariate, values=values) for covariate, values in pairs]
        traits = tables.traits[0].some_traits(largest.trait_rows[0])
    check_traits(tables.traits, rows, config.phenotypes, causes)
    check_covariates(covariates, traits, config, causes)
    if causes.messages and aligned:
        check_design(covariates, config, causes)


def _align(
    genotyped: SampleIds,
    tables: Tables,
    unlisted: dict[str, np.ndarray],
    lookalikes: str,
    causes: Causes,
) -> tuple[AlignedSamples, SampleAccount] | None:
    """One list's analysed samples, and an account of the rest. None if a cause prevents it."""
    matches = []
    for number, ids in enumerate(tables.samples):
        advice = IF_LAB_IDS * (number < len(tables.traits))
        with causes.gather():
            matches.append(match_table(genotyped, ids, lookalikes, causes, advice))
    if not any(table.names for table in tables.traits) or len(matches) < len(tables.samples):
        return None
    pairs = zip(tables.traits, matches, strict=False)
    trait_rows = np.stack([table.rows_of(rows) for table, rows in pairs])
    covariate_rows = matches[len(tables.traits) :]
    covariates = [
        covariate.take(rows)
        for rows, found in zip([*covariate_rows, *trait_rows], tables.covariates_of, strict=True)
        for covariate in found
    ]
    values_held = sum(
        np.append(table.values_held, 0)[rows]
        for rows, table in zip(trait_rows, tables.traits, strict=True)
    )

    nobody = np.zeros(len(genotyped.ids), bool)
    reasons = {
        "withdrawn": withdrawn(genotyped),
        **unlisted,
        "not_in_phenotypes": (trait_rows < 0).all(axis=0),
        "not_in_covariates": np.any([nobody, *(rows < 0 for rows in covariate_rows)], axis=0),
        "missing_covariate": np.any([nobody, *(np.isnan(c.values) for c in covariates)], axis=0),
        "no_trait_value": values_held == 0,
    }
    blank = [""] * len(nobody)
    samples, dropped = AlignedSamples(
        source=str(genotyped.path),
        positions=np.arange(len(nobody)),
        ids=np.array(genotyped.ids),
        families=np.array(genotyped.families or blank),
        sexes=np.array(genotyped.sexes or blank),
        trait_rows=trait_rows,
        values_held=np.asarray(values_held),
        covariates=np.array([c.values for c in covariates]).reshape(-1, len(nobody)),
    ).without(reasons)
    if not len(samples.ids):
        why = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
        empty = [c.name for c in covariates if np.isnan(c.values).all()]
        causes.add(
            f"None of the samples in {genotyped.path} is left: {why.replace('_', ' ')}. "
            + (f"Leave out the empty covariate {a_few(empty)}." if empty else "")
            + ("" if empty else "Check that the tables and lists describe the same people.")
        )
        return None
    logger.info(f"{genotyped.path}: {len(samples.ids):,} of {len(nobody):,} samples are analysed")
    rows_in_tables: list[dict[str, Any]] = [
        {
            "path": str(ids.path),
            "id_columns": tables.id_columns[ids.path],
            "rows": len(ids.ids),
            "genotyped": int((rows >= 0).sum()),
            "withdrawn": (gone := int(withdrawn(ids).sum())),
            "not_genotyped": len(ids.ids) - gone - int((rows >= 0).sum()),
        }
        for rows, ids in zip(matches, tables.samples, strict=True)
    ]
    for entry, table in zip(rows_in_tables, tables.traits, strict=False):
        entry["not_genotyped"] -= table.about.get("not_in_link", 0)
        entry |= table.about
    return samples, SampleAccount(str(genotyped.path), len(nobody), dropped, rows_in_tables)
