"""Trait QC and residualisation for each cohort, one panel of traits at a time."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.binary import as_cases
from manygwas.cohort.condition import conditioning_variants
from manygwas.cohort.covariates import Covariate, design_matrix, exposure
from manygwas.cohort.projection import Covariates
from manygwas.cohort.sexes import OneSex
from manygwas.cohort.traits import CACHE_VALUES, TESTED
from manygwas.cohort.transforms import rank_normalise, remove_outliers
from manygwas.config import Config, Phenotypes
from manygwas.errors import Causes, InputError
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import read_index
from manygwas.layout import Layout
from manygwas.pipeline import prefetched
from manygwas.progress import Progress
from manygwas.results.tsv import write_tsv
from manygwas.scan.cohorts import SEX_LINKED, Cohort, Kind, SexOnX, find_cohorts, require_sex
from manygwas.scan.components import add_components
from manygwas.scan.findings import Findings
from manygwas.scan.panel import Dither, panel_traits
from manygwas.scan.panel_writer import PanelWriter, panel_widths
from manygwas.scan.prepared import PreparedCohort, start_matrix
from manygwas.scan.selection import VariantSelection
from manygwas.tables.spool import Spool

logger = logging.getLogger(__name__)

TOO_FEW = "too few cases or controls"


@dataclass(frozen=True)
class Block:
    """A few traits of one table and one type, on a cohort's samples."""

    path: str
    names: list[str]
    is_binary: bool
    values: np.ndarray


def prepare_traits(layout: Layout, config: Config) -> None:
    aligned = read_json(layout.aligned)
    relatives = read_json(layout.relatives) if config.samples.unrelated else {}
    with Causes() as causes:  # all that can stop the run, before any trait is worked on
        found = find_cohorts(layout, config)
        with causes.gather():
            require_sex(layout, config, found, VariantSelection(layout, config.variants, []))
        designs = []
        for number, cohort in enumerate(found):
            prepared = PreparedCohort(layout.cohort(number))
            with causes.gather():
                designs.append((prepared, *_covariates(layout, config, aligned, cohort, prepared)))
    findings = Findings()
    cohorts = [
        _prepare(layout, config, aligned, cohort, *design, findings)
        for cohort, design in zip(found, designs, strict=True)
    ]
    if not any(cohort["panels"] for cohort in cohorts):
        statuses = Counter(cohorts[0]["status"] if cohorts else ["without samples"])
        reasons = ", ".join(f"{count:,} {why}" for why, count in statuses.items())
        raise InputError(
            f"{', '.join(config.phenotypes.path)}: no trait can be tested ({reasons}). A trait "
            "must vary, have more samples than there are covariates, and not be a covariate "
            "itself: check phenotypes.traits and covariates.columns."
            + " To test a trait with fewer cases, lower phenotypes.min_cases."
            * (TOO_FEW in statuses)
        )
    content = {
        "seed": config.seed,
        "traits": [name for table in aligned["trait_tables"] for name in table["names"]],
        "traits_not_selected": aligned["traits_not_selected"],
        "covariates_not_selected": aligned["covariates_not_selected"],
        "cohorts": cohorts,
        "warnings": findings.messages(),
        "digests": aligned["digests"] | relatives.get("digests", {}),
    }
    write_json(layout.prep, content)


def _prepare(
    layout: Layout,
    config: Config,
    aligned: dict[str, Any],
    cohort: Cohort,
    prepared: PreparedCohort,
    covariates: Covariates,
    columns: list[dict[str, str]],
    findings: Findings,
) -> dict[str, Any]:
    samples, settings = cohort.samples, config.phenotypes
    findings.one_sex.start(samples, aligned["covariates"])
    prepared.save(samples.positions, samples.sexes == "male", covariates)
    table = pa.table({"FID": samples.families, "IID": samples.ids})
    write_tsv(prepared.folder / "samples.tsv", [table], for_programs=True)

    count, traits = len(samples.ids), sum(len(table["names"]) for table in aligned["trait_tables"])
    complete = bool((samples.values_held == traits).all()) and settings.outlier_sd is None
    exact = config.is_mixed and count <= config.mixed.exact_samples
    dither = Dither.of(config.seed, samples.positions)
    progress = Progress("traits prepared", traits)
    names = ("status", "n", "outliers", "coding", "cases", "panels")
    found: dict[str, list] = {name: [] for name in names}
    one_sex: dict[str, dict[str, Any]] = defaultdict(dict)  # by table
    width = panel_traits(count, len(covariates.basis), complete)
    absent = count - samples.values_held.sum() / traits
    widths = panel_widths(width, count, len(covariates.basis), absent if exact else None)
    panels = PanelWriter(
        prepared, covariates, dither, found["panels"], widths, config.is_mixed, config.scans
    )
    # Other threads read the next traits and write the last ones while these are worked on.
    with prepared.residuals.open("wb") as stream, ThreadPoolExecutor(1) as writer:
        start_matrix(stream, count, traits)
        writing = writer.submit(stream.write, memoryview(b""))
        for block in prefetched(_blocks(layout, aligned, samples.trait_rows, widths)):
            if block.is_binary:
                one_sex[block.path] |= _as_cases(block, found, findings.one_sex)
            too_few = _clean(block, settings, found)
            checks = panels.add(block.values, len(found["status"]), block.is_binary)
            checks.status[too_few] = TOO_FEW
            writing.result()
            writing = writer.submit(stream.write, block.values.data)
            found["status"] += checks.status.tolist()
            if not block.is_binary:
                findings.note_checks(block.names, checks)
            progress.advance(len(block.names))
        panels.finish()
        writing.result()
    logger.info(f"{found['status'].count(TESTED):,} of {traits:,} traits can be tested")
    joint = None
    if config.scan.multivariate and found["panels"]:
        tested = np.flatnonzero(np.array(found["status"]) == TESTED)
        joint = add_components(prepared, covariates, dither, tested, traits, found["panels"])
        findings.note_rank(joint)
    return cohort.report | {
        "multivariate": joint,
        "folder": str(prepared.folder.relative_to(layout.prep.parent)),
        "samples": count,
        "exact": exact,
        "key": hashlib.sha256(
            samples.positions.tobytes() + covariates.design.tobytes()
        ).hexdigest()[:16],
        "chromosomes": [
            (file, chrom)
            for file, chrom in cohort.chromosomes
            if chrom not in SEX_LINKED or cohort.sex != SexOnX.UNKNOWN
        ],
        "tables": [
            table | ({"one_sex": own} if (own := one_sex[table["path"]]) else {})
            for table in cohort.report["tables"]
        ],
        "covariates": columns,
        **{name: np.array(values).tolist() for name, values in found.items()},
    }


def _as_cases(block: Block, found: dict[str, list], one_sex: OneSex) -> dict[str, Any]:
    """Recode binary traits in place. Gives who was left out of those that are of one sex."""
    left_out = {}
    for name, values in zip(block.names, block.values, strict=True):
        found["coding"].append(as_cases(values, str))
        if entry := one_sex.restrict(name, values):
            left_out[name] = entry
    return left_out


def _clean(block: Block, settings: Phenotypes, found: dict[str, list]) -> np.ndarray:
    """Transform some traits in place and count what is left. Gives those with too few cases."""
    values, count = block.values, len(block.values)
    if (limit := settings.outlier_sd) is not None:
        found["outliers"] += (
            [0] * count if block.is_binary else remove_outliers(values, limit).tolist()
        )
    if settings.transform == "rank-normal" and not block.is_binary:
        rank_normalise(values)
    found["n"] += [len(row) - np.count_nonzero(np.isnan(row)) for row in values]
    if not block.is_binary:
        found["coding"] += [None] * count
        found["cases"] += [None] * count
        return np.zeros(count, bool)
    cases, controls = (values == 1).sum(axis=1), (values == 0).sum(axis=1)
    found["cases"] += cases.tolist()
    fewest = np.minimum(cases, controls)
    too_few = (fewest > 0) & (fewest < settings.min_cases)  # with none, it is constant
    values[too_few] = np.nan
    return too_few


def _covariates(
    layout: Layout,
    config: Config,
    aligned: dict[str, Any],
    cohort: Cohort,
    prepared: PreparedCohort,
) -> tuple[Covariates, list[dict[str, str]]]:
    given = [
        Covariate(values=values, **about)
        for about, values in zip(aligned["covariates"], cohort.samples.covariates, strict=True)
    ]
    if config.scan.interaction is not None:
        prepared.folder.mkdir(parents=True, exist_ok=True)
        np.save(prepared.exposure, exposure(given, config.scan.interaction))
    if cohort.kind == Kind.WITH_SEX:
        name = f"{cohort.sex.name.lower()} sex (on X)"
        male = (cohort.samples.sexes == "male").astype(float)
        given.append(Covariate(name, cohort.samples.source, male, None))
    given += conditioning_variants(
        layout, read_index(layout), config.scan.condition, cohort.samples
    )
    design, names = design_matrix(given, len(cohort.samples.ids))
    covariates, verdicts = Covariates.of(design, [column for _, column in names])
    columns = [
        {"covariate": name, "column": column, "status": verdict}
        for (name, column), verdict in zip(names, verdicts, strict=True)
    ]
    return covariates, columns


def _blocks(
    layout: Layout, aligned: dict[str, Any], trait_rows: np.ndarray, widths: list[int]
) -> Iterator[Block]:
    """No block spans two panels. `widths` are those of quantitative and of binary traits."""
    room, height = list(widths), max(1, CACHE_VALUES // trait_rows.shape[1])
    for table, rows in zip(aligned["trait_tables"], trait_rows, strict=True):
        spool, start = Spool(layout.aligned.with_name(table["spool"]), table["pieces"]), 0
        for is_binary, run in groupby(table["binary"]):
            end = start + len(list(run))
            while names := table["names"][start : min(end, start + min(room[is_binary], height))]:
                values = spool.read(start, start + len(names), rows)
                yield Block(table["path"], names, is_binary, values)
                start += len(names)
                room[is_binary] = (room[is_binary] - len(names)) or widths[is_binary]
