"""Merging the shards into the tables users read. No dense data moves."""

import csv
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from manygwas.analyses.convert.steps import CONVERT
from manygwas.analyses.prepare.records import CohortRecord, Prepared
from manygwas.analyses.prepare.steps import ANALYSIS as PREPARE
from manygwas.analyses.scan.contrast import contrast
from manygwas.analyses.scan.cutting import extents
from manygwas.analyses.scan.gathering import (
    shard_record,
    write_constants,
    write_plots,
    write_store_index,
)
from manygwas.analyses.scan.hits import MergedHits
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.summary import (
    fitted_panels,
    model_columns,
    model_report,
    model_warnings,
)
from manygwas.analyses.scan.plan import Plan, Planned, Scanned, planned_shards
from manygwas.analyses.scan.steps import FIT_NULL, PLAN, SCAN
from manygwas.analyses.scan.study_wide import study_wide
from manygwas.analyses.scan.trait_tables import fitted_only, trait_constants, trait_table
from manygwas.compute.residuals import TESTED
from manygwas.errors import InputError
from manygwas.steps.job import Job
from manygwas.steps.provenance import run_record
from manygwas.steps.tasks import Schedule
from manygwas.store.tiles import STORE_FORMAT, Store
from manygwas.system.files import from_json, read_json, write_json
from manygwas.tables.tsv import write_tsv


def merge_shards(job: Job[ScanLayout]) -> None:
    layout, out, config = job.layout, job.out, job.config
    plan, prep, index = Plan.load(layout), layout.prepared(), layout.files()
    planned, shards = read_json(layout.planned, Planned), planned_shards(layout)
    scanned = {name: from_json(Scanned, one.result) for name, one in job.gather(SCAN).items()}
    fitted, outcomes = fitted_panels(layout, plan, job.gather(FIT_NULL)), Counter[str]()
    for shard in scanned.values():
        outcomes.update(shard.outcomes)
    tested = outcomes.pop("tested")
    if not tested:
        causes = ", ".join(f"{count:,} {reason}" for reason, count in outcomes.items() if count)
        raise InputError(
            f"No variant passed the filters ({causes}). Relax the settings under `variants`."
        )

    store, names = Store(out.store, plan.key), prep.traits
    in_use, cohorts = sorted({shard.cohort for shard in shards}), prep.cohorts
    merged = MergedHits(job, plan.keep, shards, names)
    constants = trait_constants(layout, plan, prep, in_use, fitted)
    write_constants(store, fitted_only(constants), merged)
    has_info = any(index[shard.file].has_dosages for shard in shards)
    tests, inflation = write_plots(
        job, store, shards, constants, names, extents(index), plan.bin_width
    )
    has_windows = "plan_windows" in job.after
    trans = merged.trans(pq.read_table(layout.windows), tests) if has_windows else None
    write_tsv(out.hits, merged.tables(has_info, trans))
    largest = max(in_use, key=lambda number: cohorts[number].samples)
    there = np.flatnonzero((tests > 0) & (np.array(cohorts[largest].status) == TESTED))
    threshold = study_wide(layout.cohort(largest), there, int(np.count_nonzero(tests)))
    joint = {}
    if config.scan.multivariate:
        write_tsv(out.multivariate, merged.joint_tables(cohorts))
        joint["multivariate"] = (
            cohorts[largest].multivariate | threshold | {"hits": merged.joint_count}
        )
    term = config.scan.interaction
    named = {"interaction": contrast(layout, term, largest)} if term else {}
    hits = merged.counts
    traits = trait_table(prep, config.phenotypes, constants, hits, tests, inflation)
    for name, column in model_columns(plan, prep, fitted).items():
        traits = traits.append_column(name, column)
    if trans:
        traits = traits.append_column("trans_q", [trans.trait_rates])
    write_tsv(out.traits, [traits])

    statuses = Counter(traits["status"].to_pylist())
    qc = {
        "warnings": [*prep.warnings, *planned.warnings, *model_warnings(traits)],
        "relatives": layout.related().summary,
        "inflation": read_json(layout.inflation),
        "samples": [
            {"source": one.account.source, "total": one.account.genotyped, "kept": one.samples}
            | {"dropped": one.account.dropped, "tables": one.account.tables}
            for one in cohorts
        ],
        "traits": {
            "total": len(names) + prep.traits_not_selected,
            "kept": statuses.pop(TESTED, 0),
            "dropped": {"not selected": prep.traits_not_selected, **statuses},
        },
        "covariates": [_covariate_report(cohort, prep) for cohort in cohorts],
        **prep.components,
        "variants": {
            "total": sum(entry.variants + sum(entry.skipped.values()) for entry in index),
            "kept": tested,
            "dropped": planned.dropped | dict(outcomes),
        },
        "tests": int(traits["variants"].to_numpy().sum()),
        "hits": int(hits.sum()),
        "traits_with_hits": int(np.count_nonzero(hits)),
        **threshold,
        **({"trans": trans.summary()} if trans else {}),
        **joint,
        **named,
        **model_report(layout, plan, traits),
    }
    write_json(out.qc, qc)

    digests = {path: digest for entry in index for path, digest in entry.digests.items()}
    run = {
        "format_version": STORE_FORMAT,
        "run_key": plan.key,
        "index_key": write_store_index(job, shards),
        "config": config.study(),
        "inputs": digests | prep.digests | planned.digests,
        "methods": plan.keep.methods,
        **named,
        "devices": sorted({one.machine.device for one in scanned.values()}),
        "timings": _timings(job) | {SCAN.name: round(sum(s.seconds for s in scanned.values()), 3)},
        "shards": [
            shard_record(shard)
            | {"peak_mb": own.peak_mb, "seconds": own.seconds}
            | vars(own.machine)
            for shard, own in zip(shards, scanned.values(), strict=True)
        ],
    }
    write_json(out.run, run_record(config) | run)


def _covariate_report(cohort: CohortRecord, prep: Prepared) -> dict[str, Any]:
    statuses = Counter(column["status"] for column in cohort.covariates)
    return {
        "source": cohort.account.source,
        "total": len(cohort.covariates) + prep.covariates_not_selected,
        "kept": statuses.pop("kept", 0),
        "dropped": {"not selected": prep.covariates_not_selected, **statuses},
        "columns": cohort.covariates,
    }


def _timings(job: Job[ScanLayout]) -> dict[str, float]:
    """Wall seconds of each earlier step, from its jobs' benchmark files."""
    timings, layout = defaultdict[str, float](float), job.layout
    steps = (CONVERT, *PREPARE.steps, PLAN, FIT_NULL)
    for step in (step for step in steps if step.name in job.worker.attempt):
        jobs = Schedule.load(layout, step).jobs if step.planner else [""]
        for path in filter(Path.exists, (step.benchmark(layout, name) for name in jobs)):
            for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
                timings[step.name] += float(row["s"])
    return timings
