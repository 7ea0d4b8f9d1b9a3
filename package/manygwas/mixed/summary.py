"""The null models' columns of traits.tsv, and the warnings that they give."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.traits import TESTED
from manygwas.files import read_json
from manygwas.layout import Layout
from manygwas.mixed.failures import NOT_CONVERGED, explained, failed_fits
from manygwas.mixed.stored import StoredNull
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort


def model_columns(layout: Layout, plan: Plan, prep: dict[str, Any]) -> dict[str, pa.Array]:
    """Where sample lists differ, the largest describes a trait, but any can flag it."""
    cohorts, count = prep["cohorts"], len(prep["traits"])
    best = np.argmax([cohort["n"] for cohort in cohorts], axis=0).tolist()
    found: dict[str, list] = {}
    if any(cohort["cases"].count(None) < count for cohort in cohorts):
        for name in ("coding", "cases"):
            found[name] = [cohorts[number][name][trait] for trait, number in enumerate(best)]
        found["controls"] = [
            None if cases is None else cohorts[best[trait]]["n"][trait] - cases
            for trait, cases in enumerate(found["cases"])
        ]
    names = ["h2", "tau", "variance_ratio", "ratio_cv"] if plan.is_mixed else []
    found |= {name: [None] * count for name in [*names, "convergence"] if plan.nulls}
    # Of equal cohorts the first has the last word, since a later one may be that of X.
    for block in sorted(plan.nulls, key=lambda one: (cohorts[one.cohort]["samples"], -one.cohort)):
        columns = StoredNull(layout, block).manifest()["traits"]
        columns |= {"tau": columns.get("genetic", [])} if block.kind == "binary" else {}
        traits = Panel.load(PreparedCohort(layout.cohort(block.cohort)).panel(block.panel)).traits
        for row, trait in enumerate(traits.tolist()):
            for name in found.keys() & columns.keys() - {"convergence"}:
                is_known = columns["failure"][row] != NOT_CONVERGED
                found[name][trait] = round(columns[name][row], 6) if is_known else None
            if found["convergence"][trait] not in ("not converged", "at upper bound"):
                found["convergence"][trait] = columns["convergence"][row]
    if failures := {trait: status for (_, trait), status in failed_fits(layout, plan).items()}:
        found["failure"] = [failures.get(trait) for trait in range(count)]
    kinds = dict.fromkeys(names, pa.float64())
    return {name: pa.array(values, kinds.get(name)) for name, values in found.items()}


def model_report(layout: Layout, plan: Plan, traits: pa.Table) -> dict[str, Any]:
    """For qc.json, from the rows of traits.tsv."""
    report: dict[str, Any] = {}
    if "coding" in traits.column_names:
        rows = traits.select(["coding", "status"]).to_pylist()
        tested = [row["coding"] for row in rows if row["coding"] and row["status"] == TESTED]
        report["binary_traits"] = dict(Counter(tested))
    if plan.is_mixed:
        cohorts = read_json(layout.relationship)["cohorts"]
        about = max((cohorts[one.cohort] for one in plan.nulls), key=lambda k: len(k["left_out"]))
        report["mixed"] = {name: about[name] for name in ("variants", "left_out", "exact")}
    return report


def model_warnings(traits: pa.Table) -> list[str]:
    """From the rows of traits.tsv."""
    if "failure" not in traits.column_names:
        return []
    failures = zip(traits["trait"].to_pylist(), traits["failure"].to_pylist(), strict=True)
    return [f"No test comes from a null model that failed. {text}" for text in explained(failures)]
