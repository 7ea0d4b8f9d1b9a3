"""The null models' columns of traits.tsv, and the warnings that they give."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.traits import TESTED
from manygwas.errors import a_few
from manygwas.files import read_json
from manygwas.layout import Layout
from manygwas.mixed.stored import StoredNull
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort

MAX_RATIO_CV = 0.03


def model_columns(layout: Layout, plan: Plan, prep: dict[str, Any]) -> dict[str, pa.Array]:
    """Where sample lists differ, a trait is described on the list that has most of it."""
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
    for block in sorted(plan.nulls, key=lambda block: cohorts[block.cohort]["samples"]):
        columns = StoredNull(layout, block).manifest()["traits"]
        columns |= {"tau": columns.get("genetic", [])} if block.kind == "binary" else {}
        traits = Panel.load(PreparedCohort(layout.cohort(block.cohort)).panel(block.panel)).traits
        for name in found.keys() & columns.keys():
            for trait, value in zip(traits.tolist(), columns[name], strict=True):
                described = found["convergence"][trait] is not None and name != "convergence"
                if best[trait] == block.cohort or not described:
                    found[name][trait] = value if isinstance(value, str) else round(value, 6)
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


def model_warnings(names: list[str], columns: dict[str, pa.Array]) -> list[str]:
    def having(column: str, test: Any) -> list[str]:
        values = columns[column].to_pylist() if column in columns else []
        return [name for name, value in zip(names, values, strict=False) if value and test(value)]

    problems = {
        "did not converge, and were tested with the last estimates": having(
            "convergence", "not converged".__eq__
        ),
        "reached the upper bound of the genetic variance, and were tested there. Look for "
        "duplicate samples, a trait derived from the genotypes, or very few cases": having(
            "convergence", "at upper bound".__eq__
        ),
        f"have a variance ratio that varies by over {MAX_RATIO_CV:.0%} between variants (ratio_cv "
        "in traits.tsv), so a typical t is off by half of that, and some by several times more. "
        "Add principal components if ancestry differs. Among close relatives, raise "
        "mixed.exact_samples to the number of samples, for exact tests": having(
            "ratio_cv", MAX_RATIO_CV.__lt__
        ),
    }
    return [
        f"The null models of {len(traits):,} trait(s) ({a_few(traits)}) {problem}."
        for problem, traits in problems.items()
        if traits
    ]
