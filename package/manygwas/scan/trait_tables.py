"""The two tables with a row for each trait: the store's constants, and traits.tsv."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.cohort.traits import TESTED
from manygwas.errors import InputError
from manygwas.layout import Layout
from manygwas.mixed.failures import explained, failed_fits
from manygwas.results.store import TRAIT_SCHEMA
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort

NO_VARIANT = "no variant passed the filters"
UNITS = {"none": "as given", "rank-normal": "standard deviations after rank-normal transform"}


def trait_constants(layout: Layout, plan: Plan, prep: dict[str, Any]) -> pa.Table:
    names, tables = pa.array(prep["traits"], pa.string()), []
    for cohort in sorted({shard.cohort for shard in plan.shards}):
        for number in range(sum(not one["joint"] for one in prep["cohorts"][cohort]["panels"])):
            panel = Panel.load(PreparedCohort(layout.cohort(cohort)).panel(number))
            same, pattern = np.ones(len(panel.traits), int), panel.pattern
            columns = [
                names.take(panel.traits),
                panel.traits,
                cohort * same,
                number * same,
                pattern,
            ]
            columns += [panel.samples[pattern], panel.df[pattern], panel.scale]
            tables.append(pa.table(columns, schema=TRAIT_SCHEMA))
    table, cohorts = pa.concat_tables(tables), prep["cohorts"]
    rows = list(zip(table["cohort"].to_pylist(), table["number"].to_pylist(), strict=True))
    if failed := failed_fits(layout, plan):
        failures = [failed.get(row, "") for row in rows]
        if all(failures):
            causes = explained(zip(table["trait"].to_pylist(), failures, strict=True))
            raise InputError(
                " ".join(["No trait can be tested: every null model failed.", *causes])
            )
        table = table.append_column("failure", [failures])
    if not any(cohorts[0]["coding"]):
        return table
    return table.append_column("cases", [[cohorts[c]["cases"][trait] or 0 for c, trait in rows]])


def fitted_only(constants: pa.Table) -> pa.Table:
    """So that readers and exports know nothing of a trait whose null model failed."""
    if "failure" not in constants.column_names:
        return constants
    return constants.filter(pc.field("failure") == "").drop_columns("failure")


def trait_table(
    prep: dict[str, Any],
    transform: str,
    constants: pa.Table,
    hits: np.ndarray,
    variants: np.ndarray,
    inflation: np.ndarray,
) -> pa.Table:
    traits, cohorts = len(prep["traits"]), prep["cohorts"]
    # Where sample lists differ, a trait is described on the list that has most of it.
    samples = np.array([cohort["n"] for cohort in cohorts])
    status = np.array([cohort["status"] for cohort in cohorts], object)
    status = status[samples.argmax(axis=0), np.arange(traits)]
    status[constants["number"].to_numpy()] = NO_VARIANT
    if "failure" in constants.column_names:
        failed = constants.filter(pc.field("failure") != "")
        status[failed["number"].to_numpy()] = failed["failure"].to_pylist()
    status[variants > 0] = TESTED
    outliers = np.array([cohort["outliers"] for cohort in cohorts])
    return pa.table(
        {
            "trait": prep["traits"],
            "status": status,
            "n": samples.max(axis=0),
            "lambda_gc": inflation.round(4),
            "hits": hits,
            "variants": variants,
        }
        | ({"outliers": outliers.max(axis=0)} if outliers.size else {})
        | {"unit": ["log odds" if coding else UNITS[transform] for coding in cohorts[0]["coding"]]}
    )
