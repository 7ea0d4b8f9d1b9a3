"""The two tables with a row for each trait: the store's constants, and traits.tsv."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.prepare.records import Prepared
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.summary import Fitted, failed_fits
from manygwas.analyses.scan.plan import Plan
from manygwas.cohort.fit_failures import explained
from manygwas.compute.panel import Panel
from manygwas.compute.residuals import TESTED
from manygwas.config import Phenotypes
from manygwas.errors import InputError
from manygwas.store.tiles import TRAIT_SCHEMA

NO_VARIANT = "no variant passed the filters"
UNITS = {"none": "as given", "rank-normal": "standard deviations after rank-normal transform"}


def trait_constants(
    layout: ScanLayout, plan: Plan, prep: Prepared, scanned: list[int], fitted: list[Fitted]
) -> pa.Table:
    """Of the cohorts that are `scanned`."""
    names, numbers, tables = pa.array(prep.traits, pa.string()), np.load(layout.trait_numbers), []
    for cohort in scanned:
        for number in prep.cohorts[cohort].trait_panels:
            panel = Panel.load(layout.cohort(cohort).panel(number))
            places, pattern = panel.traits, panel.pattern
            same = (plan.cohorts[cohort].keys[number], cohort, number)
            columns = [names.take(places), numbers[places], places]
            columns += [*([value] * len(places) for value in same), pattern]
            columns += [panel.samples[pattern], panel.df[pattern], panel.scale]
            tables.append(pa.table(columns, schema=TRAIT_SCHEMA))
    table, cohorts = pa.concat_tables(tables), prep.cohorts
    rows = list(zip(table["cohort"].to_pylist(), table["place"].to_pylist(), strict=True))
    if failed := failed_fits(fitted):
        failures = [failed.get(row, "") for row in rows]
        if all(failures):
            causes = explained(zip(table["trait"].to_pylist(), failures, strict=True))
            raise InputError(
                " ".join(["No trait can be tested: every null model failed.", *causes])
            )
        table = table.append_column("failure", [failures])
    if not any(cohorts[0].coding):
        return table
    table = table.append_column("cases", [[cohorts[c].cases[place] or 0 for c, place in rows]])
    if not plan.is_mixed:
        return table
    gains = {
        (one.task.cohort, place): [
            (n, fit.gain[row]) for n, fit in one.estimates.fits.items() if fit.gain
        ]
        for one in fitted
        for row, place in enumerate(one.places if one.task.kind == "binary" else [])
    }
    by_left_out = pa.map_(pa.int32(), pa.float64())
    return table.append_column("gains", pa.array([gains.get(row, []) for row in rows], by_left_out))


def fitted_only(constants: pa.Table) -> pa.Table:
    """So that readers and exports know nothing of a trait whose null model failed."""
    if "failure" not in constants.column_names:
        return constants
    return constants.filter(pc.field("failure") == "").drop_columns("failure")


def trait_table(
    prep: Prepared,
    settings: Phenotypes,
    constants: pa.Table,
    hits: np.ndarray,
    variants: np.ndarray,
    inflation: np.ndarray,
) -> pa.Table:
    traits, cohorts = len(prep.traits), prep.cohorts
    # Where sample lists differ, a trait is described on the list that has most of it.
    samples = np.array([cohort.n for cohort in cohorts])
    status = np.array([cohort.status for cohort in cohorts], object)
    status = status[samples.argmax(axis=0), np.arange(traits)]
    status[constants["place"].to_numpy()] = NO_VARIANT
    if "failure" in constants.column_names:
        failed = constants.filter(pc.field("failure") != "")
        status[failed["place"].to_numpy()] = failed["failure"].to_pylist()
    status[variants > 0] = TESTED
    outliers = np.array([cohort.outliers for cohort in cohorts])
    return pa.table(
        {
            "trait": prep.traits,
            "status": status,
            "n": samples.max(axis=0),
            "lambda_gc": inflation.round(4),
            "hits": hits,
            "variants": variants,
        }
        | ({"outliers": outliers.max(axis=0)} if settings.outlier_sd else {})
        | {
            "unit": [
                "log odds" if coding else UNITS[settings.transform] for coding in cohorts[0].coding
            ]
        }
    )
