"""Trait QC and residualisation for each cohort, one panel of traits at a time."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.condition import conditioning_variants
from manygwas.cohort.covariates import Covariate, design_matrix, exposure
from manygwas.cohort.projection import Covariates
from manygwas.cohort.sentinels import check_sentinels
from manygwas.cohort.traits import CACHE_VALUES, TESTED
from manygwas.cohort.transforms import rank_normalise, remove_outliers
from manygwas.config import Config, Phenotypes
from manygwas.errors import InputError
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import read_index
from manygwas.layout import Layout
from manygwas.pipeline import prefetched
from manygwas.progress import Progress
from manygwas.results.tsv import write_tsv
from manygwas.scan.cohorts import Cohort, find_cohorts
from manygwas.scan.components import Components
from manygwas.scan.findings import Findings, sex_warning
from manygwas.scan.panel import Dither, PanelBuilder, build_panel, panel_traits
from manygwas.scan.prepared import PreparedCohort, start_matrix
from manygwas.tables.spool import Spool

logger = logging.getLogger(__name__)


def prepare_traits(layout: Layout, config: Config) -> None:
    aligned = read_json(layout.aligned)
    relatives = read_json(layout.relatives) if config.samples.unrelated else {}
    findings = Findings(list(aligned["warnings"]))
    cohorts = [
        _prepare(layout, config, aligned, cohort, PreparedCohort(layout.cohort(number)), findings)
        for number, cohort in enumerate(
            find_cohorts(layout, read_index(layout), relatives.get("drop", []))
        )
    ]
    if not any(cohort["panels"] for cohort in cohorts):
        statuses = Counter(cohorts[0]["status"] if cohorts else ["without samples"])
        reasons = ", ".join(f"{count:,} {why}" for why, count in statuses.items())
        raise InputError(
            f"{', '.join(config.phenotypes.path)}: no trait can be tested ({reasons}). A trait "
            "must vary, have more samples than there are covariates, and not be a covariate "
            "itself: check phenotypes.traits and covariates.columns."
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
    findings: Findings,
) -> dict[str, Any]:
    samples, settings = cohort.samples, config.phenotypes
    covariates, columns = _covariates(layout, config, aligned, cohort, prepared)
    findings.warnings += sex_warning(cohort, covariates, columns)
    prepared.save(samples.positions, samples.sexes == "male", covariates)
    table = pa.table({"FID": samples.families, "IID": samples.ids})
    write_tsv(prepared.folder / "samples.tsv", [table])

    count, traits = len(samples.ids), sum(len(table["names"]) for table in aligned["trait_tables"])
    complete = bool((samples.values_held == traits).all()) and settings.outlier_sd is None
    width = panel_traits(count, len(covariates.basis), complete)
    dither = Dither.of(config.seed, samples.positions)
    progress = Progress("traits prepared", traits)
    found: dict[str, list] = {"status": [], "n": [], "outliers": [], "panels": []}
    builder, room = PanelBuilder(covariates, dither), width
    # Other threads read the next traits and write the last ones while these are worked on.
    with prepared.residuals.open("wb") as stream, ThreadPoolExecutor(1) as writer:
        start_matrix(stream, count, traits)
        writing = writer.submit(stream.write, memoryview(b""))
        for path, names, values in prefetched(_blocks(layout, aligned, samples.trait_rows, width)):
            _clean(values, settings, path, names, samples.ids, found, findings)
            checks = builder.add(values, len(found["status"]))
            writing.result()
            writing = writer.submit(stream.write, values.data)
            found["status"] += checks.status.tolist()
            findings.note_checks(names, checks, settings.transform != "none")
            room -= len(values)
            if not room or len(found["status"]) == traits:
                if (panel := builder.finish()) is not None:
                    panel.save(prepared.panel(len(found["panels"])))
                    found["panels"].append(panel.sizes(count))
                builder, room = PanelBuilder(covariates, dither), width
            progress.advance(len(values))
        writing.result()
    logger.info(f"{found['status'].count(TESTED):,} of {traits:,} traits can be tested")
    joint = None
    if config.scan.multivariate and found["panels"]:
        joint = _add_components(prepared, covariates, dither, found)
        findings.note_rank(joint)
    return cohort.report | {
        "multivariate": joint,
        "folder": str(prepared.folder.relative_to(layout.prep.parent)),
        "samples": count,
        "key": hashlib.sha256(
            samples.positions.tobytes() + covariates.design.tobytes()
        ).hexdigest()[:16],
        "chromosomes": cohort.chromosomes,
        "covariates": columns,
        **{name: np.array(values).tolist() for name, values in found.items()},
    }


def _clean(
    values: np.ndarray,
    settings: Phenotypes,
    path: str,
    names: list[str],
    ids: np.ndarray,
    found: dict[str, list],
    findings: Findings,
) -> None:
    """Check and transform some traits in place, and count what is left of each."""

    def place(row: int, sample: int) -> str:
        return f"{path}, trait '{names[row]}', sample '{ids[sample]}'"

    findings.warnings += check_sentinels(values, "phenotypes", settings.real_values, place)
    if settings.outlier_sd is not None:
        found["outliers"] += remove_outliers(values, settings.outlier_sd).tolist()
    if settings.transform == "rank-normal":
        rank_normalise(values)
    found["n"] += [len(ids) - np.count_nonzero(np.isnan(row)) for row in values]


def _add_components(
    prepared: PreparedCohort, covariates: Covariates, dither: Dither, found: dict[str, list]
) -> dict[str, Any]:
    """Append the panels of the joint test."""
    size, samples = covariates.basis.shape
    tested, df = np.flatnonzero(np.array(found["status"]) == TESTED), samples - size - 2
    components, first, rank = Components(prepared, tested, samples, df), len(found["status"]), 0
    with prepared.components.open("wb") as stream:
        start_matrix(stream, samples, components.rank)
        for values in components.blocks(panel_traits(samples, size, complete=True)):
            panel = build_panel(values, first, covariates, dither, joint=True)
            stream.write(values.data)
            first += len(values)
            if panel is not None:
                panel.save(prepared.panel(len(found["panels"])))
                found["panels"].append(panel.sizes(samples))
                rank += len(panel.traits)
    return components.report() | {"rank": rank, "df": df}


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
    layout: Layout, aligned: dict[str, Any], trait_rows: np.ndarray, width: int
) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """A table's path, a few of its traits' names, and their values on the cohort's samples.

    No block spans two panels of this width.
    """
    room, height = width, max(1, CACHE_VALUES // trait_rows.shape[1])
    for table, rows in zip(aligned["trait_tables"], trait_rows, strict=True):
        spool, start = Spool(layout.aligned.with_name(table["spool"]), table["pieces"]), 0
        while names := table["names"][start : start + min(room, height)]:
            yield table["path"], names, spool.read(start, start + len(names), rows)
            start, room = start + len(names), (room - len(names)) or width
