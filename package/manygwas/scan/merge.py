"""Merging the shards into the tables users read. No dense data moves."""

import csv
import datetime
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.traits import TESTED
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import read_index
from manygwas.layout import FORMAT_VERSION, Layout
from manygwas.provenance import versions
from manygwas.results.statistics import HISTOGRAM_BINS, lambda_gc
from manygwas.results.store import TRAIT_SCHEMA, Store
from manygwas.results.tsv import write_tsv
from manygwas.scan.checkpoints import checked_manifest
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort
from manygwas.scan.summaries import read_histogram

NO_VARIANT = "no variant passed the filters"


def merge_shards(layout: Layout, config: Config, warnings: Sequence[str]) -> None:
    plan, prep, index = Plan.load(layout), read_json(layout.prep), read_index(layout)
    manifests = _verified(layout, plan)
    outcomes = Counter[str]()
    for manifest in manifests.values():
        outcomes.update(manifest["outcomes"])
    tested = outcomes.pop("tested")
    if not tested:
        causes = ", ".join(f"{count:,} {reason}" for reason, count in outcomes.items() if count)
        raise InputError(
            f"No variant passed the filters ({causes}). Relax the settings under `variants`."
        )
    _remove_strays(layout, manifests)

    store, names = Store(layout.store, plan.key), pa.array(prep["traits"], pa.string())
    constants = _trait_constants(layout, plan, prep)
    store.write(store.traits, constants)
    hits = np.zeros(len(names), np.int64)
    has_info = any(index[shard.file].has_dosages for shard in plan.shards)
    write_tsv(layout.hits, _hit_tables(layout, plan, manifests, prep, hits, has_info))
    traits = _trait_table(layout, plan, prep, manifests, constants, hits)
    unit = {"none": "as given", "rank-normal": "standard deviations after rank-normal transform"}
    traits = traits.append_column("unit", [[unit[config.phenotypes.transform]] * len(names)])
    write_tsv(layout.traits, [traits])

    statuses = Counter(traits["status"].to_pylist())
    cohorts, relatives = prep["cohorts"], read_json(layout.relatives)
    qc = {
        "warnings": [*warnings, *prep["warnings"], *relatives["warnings"], *plan.warnings],
        "relatives": relatives["summary"],
        "samples": [
            {"source": cohort["source"], "total": cohort["genotyped"], "kept": cohort["samples"]}
            | {"dropped": cohort["dropped"], "tables": cohort["tables"]}
            for cohort in cohorts
        ],
        "traits": {
            "total": len(names) + prep["traits_not_selected"],
            "kept": statuses.pop(TESTED, 0),
            "dropped": {"not selected": prep["traits_not_selected"], **statuses},
        },
        "covariates": [_covariate_report(cohort, prep) for cohort in cohorts],
        "variants": {
            "total": sum(entry.variants for entry in index),
            "kept": tested,
            "dropped": plan.dropped | dict(outcomes),
        },
        "tests": int(traits["variants"].to_numpy().sum()),
        "hits": int(hits.sum()),
        "traits_with_hits": int(np.count_nonzero(hits)),
    }
    write_json(layout.qc, qc)

    digests = {path: digest for entry in index for path, digest in entry.digests.items()}
    about_shards = ("key", "parts", "peak_mb", "seconds")
    run = {
        "format_version": FORMAT_VERSION,
        "run_key": plan.key,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": config.model_dump(),
        "inputs": digests | prep["digests"] | plan.digests,
        "versions": versions(),
        "devices": sorted({manifest["machine"]["device"] for manifest in manifests.values()}),
        "timings": _timings(layout, manifests),
        "shards": [
            {"name": shard.name, "chrom": shard.chrom, "cohort": shard.cohort}
            | {"variants": shard.variants}
            | {key: manifests[shard.name][key] for key in about_shards}
            | manifests[shard.name]["machine"]
            for shard in plan.shards
        ],
    }
    write_json(layout.run, run)


def _verified(layout: Layout, plan: Plan) -> dict[str, dict[str, Any]]:
    checked = {shard.name: checked_manifest(layout, plan, shard) for shard in plan.shards}
    if refused := [f"{name} ({problem})" for name, (_, problem) in checked.items() if problem]:
        more = f" and {len(refused) - 10:,} more" if len(refused) > 10 else ""
        raise InputError(
            f"These shards cannot be merged: {', '.join(refused[:10])}{more}. Run the same command "
            "again, which redoes just those."
        )
    return {name: manifest for name, (manifest, _) in checked.items()}


def _remove_strays(layout: Layout, manifests: dict[str, dict[str, Any]]) -> None:
    """Files of an earlier plan would be counted twice by a query over the whole store."""
    wanted = {layout.root / name for manifest in manifests.values() for name in manifest["files"]}
    for name, manifest in manifests.items():
        wanted |= {layout.part_record(name, part) for part in range(manifest["parts"])}
    for parent in (layout.store, layout.shards):
        for entry in [*parent.glob("chr*-*"), *parent.glob(".*.chr*.partial")]:
            if entry.stem not in manifests:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            elif entry.is_dir():
                for path in set(entry.iterdir()) - wanted:
                    path.unlink(missing_ok=True)


def _trait_constants(layout: Layout, plan: Plan, prep: dict[str, Any]) -> pa.Table:
    names, tables = pa.array(prep["traits"], pa.string()), []
    for cohort in sorted({shard.cohort for shard in plan.shards}):
        for number in range(len(prep["cohorts"][cohort]["panels"])):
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
    return pa.concat_tables(tables)


def _hit_tables(
    layout: Layout,
    plan: Plan,
    manifests: dict[str, dict[str, Any]],
    prep: dict[str, Any],
    counts: np.ndarray,
    has_info: bool,
) -> Iterator[pa.Table]:
    """A part at a time, adding each trait's hits to `counts`."""
    names = pa.array(prep["traits"], pa.string())
    for shard in plan.shards:
        for part in range(manifests[shard.name]["parts"]):
            table = Store(layout.store, shard.key).read(layout.part_hits(shard.name, part))
            np.add.at(counts, table["trait"].to_numpy(), 1)
            table = table.set_column(1, "trait", names.take(table["trait"]))
            if has_info and "info" not in table.column_names:
                table = table.append_column("info", pa.nulls(len(table), pa.float64()))
            yield table.drop_columns("variant")


def _trait_table(
    layout: Layout,
    plan: Plan,
    prep: dict[str, Any],
    manifests: dict[str, dict[str, Any]],
    constants: pa.Table,
    hits: np.ndarray,
) -> pa.Table:
    traits, cohorts = len(prep["traits"]), prep["cohorts"]
    columns = {name: constants[name].to_numpy() for name in ("number", "cohort", "panel", "df")}
    variants, inflation = np.zeros(traits, np.int64), np.full(traits, np.nan)
    # A run of traits at a time, since 200,000 histograms would take gigabytes.
    for start in range(0, traits, 4096):
        stop = min(traits, start + 4096)
        counts, df = np.zeros((stop - start, HISTOGRAM_BINS), np.int64), np.ones(stop - start)
        inside = (columns["number"] >= start) & (columns["number"] < stop)
        for cohort, panel in set(
            zip(columns["cohort"][inside], columns["panel"][inside], strict=True)
        ):
            members = (columns["cohort"] == cohort) & (columns["panel"] == panel)
            total = np.zeros((members.sum(), HISTOGRAM_BINS), np.int64)
            for shard in plan.shards:
                for part in range(manifests[shard.name]["parts"] if shard.cohort == cohort else 0):
                    total += read_histogram(layout.histogram(shard.name, part, panel), len(total))
            rows = columns["number"][members & inside] - start
            counts[rows] += total[inside[members]]
            df[rows] = np.maximum(df[rows], columns["df"][members & inside])
        variants[start:stop], inflation[start:stop] = counts.sum(axis=1), lambda_gc(counts, df)

    # Where sample lists differ, a trait is described on the list that has most of it.
    samples = np.array([cohort["n"] for cohort in cohorts])
    status = np.array([cohort["status"] for cohort in cohorts], object)
    status = status[samples.argmax(axis=0), np.arange(traits)]
    status[columns["number"]] = NO_VARIANT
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
    )


def _covariate_report(cohort: dict[str, Any], prep: dict[str, Any]) -> dict[str, Any]:
    statuses = Counter(column["status"] for column in cohort["covariates"])
    return {
        "source": cohort["source"],
        "total": len(cohort["covariates"]) + prep["covariates_not_selected"],
        "kept": statuses.pop("kept", 0),
        "dropped": {"not selected": prep["covariates_not_selected"], **statuses},
        "columns": cohort["covariates"],
    }


def _timings(layout: Layout, manifests: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Wall seconds of each earlier rule, from its benchmark file; the shards' are added up."""
    timings = {}
    for path in sorted(Path(layout.logs, "benchmarks").glob("*.tsv")):
        with path.open() as stream:
            for row in csv.DictReader(stream, delimiter="\t"):
                timings[path.stem] = float(row["s"])
    timings.pop("merge_shards", None)
    return timings | {"scan_shard": round(sum(m["seconds"] for m in manifests.values()), 3)}
