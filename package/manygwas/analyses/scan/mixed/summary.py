"""The null models' columns of traits.tsv, and the warnings that they give."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.records import Prepared
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.stored import Estimates
from manygwas.analyses.scan.plan import NullTask, Plan
from manygwas.cohort.fit_failures import NOT_CONVERGED, explained
from manygwas.compute.panel import Panel
from manygwas.compute.residuals import TESTED
from manygwas.steps.journal import Record
from manygwas.system.files import from_json


@dataclass(frozen=True)
class Fitted:
    task: NullTask
    places: list[int]  # of its traits
    estimates: Estimates


def fitted_panels(layout: ScanLayout, plan: Plan, results: dict[str, Record]) -> list[Fitted]:
    return [
        Fitted(
            task,
            Panel.load(layout.cohort(task.cohort).panel(task.panel)).traits.tolist(),
            from_json(Estimates, results[task.name].result),
        )
        for cohort in plan.cohorts
        for task in cohort.nulls.values()
    ]


def failed_fits(fitted: list[Fitted]) -> dict[tuple[int, int], str]:
    """The status of each, by cohort and trait."""
    return {
        (one.task.cohort, place): status
        for one in fitted
        for place, status in zip(one.places, one.estimates.traits["failure"], strict=True)
        if status
    }


def model_columns(plan: Plan, prep: Prepared, fitted: list[Fitted]) -> dict[str, pa.Array]:
    """Where sample lists differ, the largest describes a trait, but any can flag it."""
    cohorts, count = prep.cohorts, len(prep.traits)
    best = np.argmax([cohort.n for cohort in cohorts], axis=0).tolist()
    found: dict[str, list] = {}
    if any(cohort.cases.count(None) < count for cohort in cohorts):
        for name in ("coding", "cases"):
            found[name] = [
                getattr(cohorts[number], name)[trait] for trait, number in enumerate(best)
            ]
        found["controls"] = [
            None if cases is None else cohorts[best[trait]].n[trait] - cases
            for trait, cases in enumerate(found["cases"])
        ]
    names = ["h2", "tau", "variance_ratio", "ratio_cv"] if plan.is_mixed else []
    found |= {name: [None] * count for name in [*names, "convergence"] if fitted}
    # Of equal cohorts the first has the last word, since a later one may be that of X.
    for one in sorted(fitted, key=lambda at: (cohorts[at.task.cohort].samples, -at.task.cohort)):
        columns = one.estimates.traits
        columns |= {"tau": columns.get("genetic", [])} if one.task.kind == "binary" else {}
        for row, trait in enumerate(one.places):
            for name in found.keys() & columns.keys() - {"convergence"}:
                is_known = columns["failure"][row] != NOT_CONVERGED
                found[name][trait] = round(columns[name][row], 6) if is_known else None
            if found["convergence"][trait] not in ("not converged", "at upper bound"):
                found["convergence"][trait] = columns["convergence"][row]
    if failures := {trait: status for (_, trait), status in failed_fits(fitted).items()}:
        found["failure"] = [failures.get(trait) for trait in range(count)]
    kinds = dict.fromkeys(names, pa.float64())
    return {name: pa.array(values, kinds.get(name)) for name, values in found.items()}


def model_report(layout: ScanLayout, plan: Plan, traits: pa.Table) -> dict[str, Any]:
    """For qc.json, from the rows of traits.tsv."""
    report: dict[str, Any] = {}
    if "coding" in traits.column_names:
        rows = traits.select(["coding", "status"]).to_pylist()
        tested = [row["coding"] for row in rows if row["coding"] and row["status"] == TESTED]
        report["binary_traits"] = dict(Counter(tested))
    if plan.is_mixed:
        matrices = layout.matrices().cohorts
        scanned = (matrices[number] for number, one in enumerate(plan.cohorts) if one.nulls)
        about = max(scanned, key=lambda matrix: len(matrix.left_out))
        names = "kind", "variants", "left_out", "exact"
        report["mixed"] = {name: getattr(about, name) for name in names} | {"refit": plan.refit}
    return report


def model_warnings(traits: pa.Table) -> list[str]:
    """From the rows of traits.tsv."""
    if "failure" not in traits.column_names:
        return []
    failures = zip(traits["trait"].to_pylist(), traits["failure"].to_pylist(), strict=True)
    return [f"No test comes from a null model that failed. {text}" for text in explained(failures)]
