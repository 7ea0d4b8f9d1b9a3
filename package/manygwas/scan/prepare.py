"""Trait QC and residualisation for each cohort, one panel of traits at a time."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.condition import conditioning_variants
from manygwas.cohort.covariates import Covariate, design_matrix, exposure
from manygwas.cohort.projection import Covariates
from manygwas.cohort.sentinels import check_sentinels
from manygwas.cohort.traits import TESTED
from manygwas.cohort.transforms import rank_normalise, remove_outliers
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import read_index
from manygwas.layout import Layout
from manygwas.progress import Progress
from manygwas.results.tsv import write_tsv
from manygwas.scan.cohorts import Cohort, find_cohorts
from manygwas.scan.components import Components
from manygwas.scan.panel import Dither, build_panel, panel_traits
from manygwas.scan.prepared import PreparedCohort, start_matrix
from manygwas.tables.spool import Spool

logger = logging.getLogger(__name__)

# An exponential distribution has this skewness. Beyond it, rare variants give false positives.
MAX_SKEWNESS = 2


@dataclass
class Findings:
    """Gathered over all cohorts, to be reported once."""

    warnings: list[str]
    two_valued: dict[str, None] = field(default_factory=dict)
    skewed: dict[str, None] = field(default_factory=dict)

    def note_rank(self, joint: dict[str, Any]) -> None:
        if joint["rank"] < joint["traits"]:
            few = joint["rank"] < joint["independent"]
            reason = "there are too few samples for more" if few else "some are collinear"
            self.warnings.append(
                f"The joint test uses {joint['rank']:,} principal components of "
                f"{joint['traits']:,} traits, since {reason}."
            )

    def messages(self) -> list[str]:
        messages = list(dict.fromkeys(self.warnings))
        if self.two_valued:
            messages.append(
                f"{len(self.two_valued):,} trait(s) take only two values "
                f"({a_few([*self.two_valued])}) and were tested as quantitative: beta is a "
                "difference, not a log odds ratio, and p is unreliable where one value and the "
                "variant are both rare."
            )
        if self.skewed:
            messages.append(
                f"{len(self.skewed):,} trait(s) are very skewed ({a_few([*self.skewed])}), which "
                "gives false positives at rare variants. Consider "
                "phenotypes.transform: rank-normal."
            )
        return messages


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
    findings.warnings += _sex_warning(cohort, covariates, columns)
    prepared.save(samples.positions, samples.sexes == "male", covariates)
    table = pa.table({"FID": samples.families, "IID": samples.ids})
    write_tsv(prepared.folder / "samples.tsv", [table])

    count, traits = len(samples.ids), sum(len(table["names"]) for table in aligned["trait_tables"])
    complete = bool((samples.values_held == traits).all()) and settings.outlier_sd is None
    width = panel_traits(count, len(covariates.basis), complete)
    dither = Dither.of(config.seed, samples.positions)
    progress = Progress("traits prepared", traits)
    found: dict[str, list] = {"status": [], "n": [], "outliers": [], "panels": []}
    with prepared.residuals.open("wb") as stream:
        start_matrix(stream, count, traits)
        for path, names, values in _blocks(layout, aligned, samples.trait_rows, width):
            findings.warnings += check_sentinels(
                values,
                "phenotypes",
                settings.real_values,
                lambda row, sample, path=path, names=names: (  # type: ignore[misc]
                    f"{path}, trait '{names[row]}', sample '{samples.ids[sample]}'"
                ),
            )
            if settings.outlier_sd is not None:
                found["outliers"] += remove_outliers(values, settings.outlier_sd).tolist()
            if settings.transform == "rank-normal":
                rank_normalise(values)
            found["n"] += [count - np.count_nonzero(np.isnan(row)) for row in values]
            panel, checks = build_panel(values, len(found["status"]), covariates, dither)
            stream.write(values.data)
            if panel is not None:
                panel.save(prepared.panel(len(found["panels"])))
                found["panels"].append(panel.sizes(count))
            found["status"] += checks.status.tolist()
            tested = checks.status == TESTED
            skewed = (np.abs(checks.skewness) > MAX_SKEWNESS) & (settings.transform == "none")
            findings.two_valued |= {
                names[n]: None for n in np.flatnonzero(tested & checks.two_valued)
            }
            skewed &= tested & ~checks.two_valued
            findings.skewed |= {names[n]: None for n in np.flatnonzero(skewed)}
            progress.advance(len(values))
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
            panel = build_panel(values, first, covariates, dither)[0]
            stream.write(values.data)
            first += len(values)
            if panel is not None:
                panel = replace(panel, joint=True)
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


def _sex_warning(
    cohort: Cohort, covariates: Covariates, columns: list[dict[str, str]]
) -> list[str]:
    sexes = cohort.samples.sexes
    known = sexes != ""
    if all(chrom != "X" for _, chrom in cohort.chromosomes):
        return []
    if 2 * known.sum() > len(known):
        projection = covariates.on(known)
        male = projection.centre((sexes == "male")[None].astype(float))
        carried = np.square(projection.residuals(male)).sum() <= 0.2 * np.square(male).sum()
    else:
        carried = any(re.search("sex|gender|male", c["covariate"], re.I) for c in columns)
    advice = "so a trait that differs between the sexes can give false associations there"
    return [] if carried else [f"Chromosome X is scanned, but no covariate carries sex, {advice}."]


def _blocks(
    layout: Layout, aligned: dict[str, Any], trait_rows: np.ndarray, width: int
) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """A table's path, some of its traits' names, and their values on the cohort's samples."""
    for table, rows in zip(aligned["trait_tables"], trait_rows, strict=True):
        spool = Spool(layout.aligned.with_name(table["spool"]), table["pieces"])
        for start in range(0, len(table["names"]), width):
            names = table["names"][start : start + width]
            yield table["path"], names, spool.read(start, start + len(names), rows)
