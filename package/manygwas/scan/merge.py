"""Merging the shards into the tables users read. No dense data moves."""

import csv
import datetime
import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cis.positions import read_positions
from manygwas.cohort.traits import TESTED
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.files import read_json, write_json
from manygwas.genotypes.index import read_index
from manygwas.layout import ANALYSES, Layout
from manygwas.mixed.stored import StoredNull
from manygwas.mixed.summary import model_columns, model_report, model_warnings
from manygwas.provenance import versions
from manygwas.results.store import PLOT_SCHEMA, STORE_FORMAT, Store
from manygwas.results.tsv import write_tsv
from manygwas.scan.checkpoints import checked_manifest
from manygwas.scan.distributions import distributions, genome_bins
from manygwas.scan.hits import MergedHits
from manygwas.scan.plan import Plan
from manygwas.scan.trait_tables import fitted_only, trait_constants, trait_table


def merge_shards(layout: Layout, config: Config, warnings: Sequence[str]) -> None:
    plan, prep, index = Plan.load(layout), read_json(layout.prep), read_index(layout)
    layout.withdraw_results()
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
    _remove_unused_models(layout, plan)

    store, names = Store(layout.store, plan.key), prep["traits"]
    parts = {name: manifest["parts"] for name, manifest in manifests.items()}
    merged, constants = MergedHits(layout, plan, parts, names), trait_constants(layout, plan, prep)
    for name, values in zip(("last_p", "last_variant"), merged.last_kept, strict=True):
        constants = constants.append_column(name, [values[constants["number"].to_numpy()]])
    store.write(store.traits, fitted_only(constants))
    has_info = any(index[shard.file].has_dosages for shard in plan.shards)
    label = None
    if cis := config.cis:
        places = read_positions(Path(cis.positions), names, config.genotypes.autosomes)
        label = partial(places.labels, window_bp=cis.window_bp)
    write_tsv(layout.hits, merged.tables(has_info, label))
    joint = {}
    if config.scan.multivariate:
        write_tsv(layout.multivariate, merged.joint_tables(prep["cohorts"]))
        scanned = [prep["cohorts"][n] for n in sorted({shard.cohort for shard in plan.shards})]
        largest = max(scanned, key=lambda cohort: cohort["samples"])
        joint["multivariate"] = largest["multivariate"] | {"hits": merged.joint_count}
    hits = merged.counts
    tests, inflation = _write_plots(layout, plan, parts, constants, names)
    traits = trait_table(prep, config.phenotypes.transform, constants, hits, tests, inflation)
    for name, column in model_columns(layout, plan, prep).items():
        traits = traits.append_column(name, column)
    write_tsv(layout.traits, [traits])

    statuses = Counter(traits["status"].to_pylist())
    cohorts, relatives = prep["cohorts"], read_json(layout.relatives)
    qc = {
        "warnings": [
            *warnings,
            *prep["warnings"],
            *plan.warnings,
            *model_warnings(traits),
        ],
        "relatives": relatives["summary"],
        "inflation": read_json(layout.inflation),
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
        **joint,
        **model_report(layout, plan, traits),
    }
    write_json(layout.qc, qc)

    digests = {path: digest for entry in index for path, digest in entry.digests.items()}
    about_shards = ("key", "parts", "peak_mb", "seconds")
    run = {
        "format_version": STORE_FORMAT,
        "run_key": plan.key,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": config.model_dump(exclude=set(ANALYSES)),  # each has a run.json of its own
        "inputs": digests | prep["digests"] | plan.digests,
        "methods": plan.keep.methods,
        "versions": versions(),
        "devices": sorted({manifest["machine"]["device"] for manifest in manifests.values()}),
        "timings": _timings(layout, plan, manifests),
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
                for path in filter(Path.is_file, set(entry.iterdir()) - wanted):
                    path.unlink(missing_ok=True)


def _remove_unused_models(layout: Layout, plan: Plan) -> None:
    used = {block.name for block in plan.nulls}
    unused = [entry for entry in layout.nulls.glob("cohort*-*") if entry.stem not in used]
    if not plan.is_mixed:
        unused += [*layout.stamps.glob("relationship.*"), layout.relationship.parent]
    for entry in unused:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)


def _write_plots(
    layout: Layout, plan: Plan, parts: dict[str, int], constants: pa.Table, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each trait's number of tests, and its lambda."""
    store, tests, inflation = (
        Store(layout.store, plan.key),
        np.zeros(len(names), int),
        np.full(len(names), np.nan),
    )
    store.write(layout.genome_bins, genome_bins(plan))
    with store.writer(layout.trait_plots, PLOT_SCHEMA) as write:
        for found in distributions(layout, plan, parts, constants):
            tests[found.numbers], inflation[found.numbers] = found.tests, found.inflation
            plots = [
                pa.FixedSizeListArray.from_arrays(rows.astype(np.float32).ravel(), rows.shape[1])
                for rows in found.plots.values()
            ]
            labels = [[names[number] for number in found.numbers], found.numbers]
            write(pa.table([*labels, *plots], names=PLOT_SCHEMA.names))
    return tests, inflation


def _covariate_report(cohort: dict[str, Any], prep: dict[str, Any]) -> dict[str, Any]:
    statuses = Counter(column["status"] for column in cohort["covariates"])
    return {
        "source": cohort["source"],
        "total": len(cohort["covariates"]) + prep["covariates_not_selected"],
        "kept": statuses.pop("kept", 0),
        "dropped": {"not selected": prep["covariates_not_selected"], **statuses},
        "columns": cohort["covariates"],
    }


def _timings(layout: Layout, plan: Plan, manifests: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Wall seconds of each earlier rule, from its benchmark file; the shards' are added up."""
    timings = {}
    for path in sorted(Path(layout.logs, "benchmarks").glob("*.tsv")):
        with path.open() as stream:
            for row in csv.DictReader(stream, delimiter="\t"):
                timings[path.stem] = float(row["s"])
    for later in ("merge_shards", "find_loci", "write_report"):  # those are of an earlier run
        timings.pop(later, None)
    if not plan.is_mixed:
        timings.pop("build_relationship", None)
    if plan.nulls:
        seconds = (StoredNull(layout, block).manifest()["seconds"] for block in plan.nulls)
        timings["fit_null"] = round(sum(seconds), 3)
    return timings | {"scan_shard": round(sum(m["seconds"] for m in manifests.values()), 3)}
