"""Merging the shards of a meta-analysis into a results folder like a scan's."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.meta import heterogeneity
from manygwas.analyses.meta.config import Meta, section_name
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.overlap import require_independence
from manygwas.analyses.meta.plan import MetaPlan, Window
from manygwas.analyses.meta.shard import Combined
from manygwas.analyses.meta.sharing import unmatched
from manygwas.analyses.meta.steps import COMBINE
from manygwas.analyses.scan.gathering import (
    shard_record,
    write_constants,
    write_plots,
    write_store_index,
)
from manygwas.analyses.scan.hits import MergedHits
from manygwas.analyses.scan.plan import Shard
from manygwas.analyses.scan.trait_tables import NO_VARIANT
from manygwas.compute.residuals import TESTED
from manygwas.errors import Causes
from manygwas.steps.job import Job
from manygwas.steps.provenance import run_record
from manygwas.steps.tasks import Task
from manygwas.store.tiles import STORE_FORMAT, TRAIT_SCHEMA, Store, in_column_order
from manygwas.system.files import from_json, write_json
from manygwas.tables.tsv import write_tsv

DROPPED = ("repeated", "ambiguous")


def merge_meta(job: Job[MetaLayout]) -> None:
    layout, out, config, plan = job.layout, job.out, job.config, MetaPlan.load(job.layout)
    settings, store = config.section(Meta), Store(out.store, plan.key)
    combined = {name: from_json(Combined, one.result) for name, one in job.gather(COMBINE).items()}
    shards = [
        replace(
            from_json(Window, Task.load(layout, COMBINE, name).spec).shard, variants=one.variants
        )
        for name, one in combined.items()
    ]
    traits, studies = store.read(layout.meta_traits), _studies(plan, list(combined.values()))
    agreement = np.sum([one.agreement for one in combined.values()], axis=0)
    q, df = agreement[: len(traits)].sum(axis=0)[:2]
    names = traits["trait"].to_pylist()
    with Causes() as causes:
        for cause in unmatched(
            [one.shared for one in combined.values()], settings.order, plan.sources
        ):
            causes.add(cause)
        if settings.check_overlap:
            key = f"{section_name(config)}.check_overlap"
            require_independence(agreement, names, settings.order, plan.may_be_related, key)

    constants = _constants(traits)
    merged = MergedHits(job, plan.keep, shards, names)
    write_constants(store, constants, merged)
    write_tsv(out.hits, merged.tables(False, None))
    tests, inflation = write_plots(
        job, store, shards, constants, names, plan.extents, plan.bin_width
    )
    status = np.array(traits["status"].to_pylist(), object)
    status[(status == TESTED) & (tests == 0)] = NO_VARIANT
    columns = {"trait": names, "status": status, "n": traits["n"], "lambda_gc": inflation.round(4)}
    columns |= {
        "hits": merged.counts,
        "variants": tests,
        "unit": traits["unit"],
        "studies": traits["studies"],
    }
    if (cases := traits["cases"].to_numpy()).any():
        columns["cases"] = pa.array(cases, mask=cases == 0)
    write_tsv(out.traits, [pa.table(columns)])
    _write_heterogeneity(job, plan, shards, traits)

    statuses, samples = Counter(status.tolist()), int(constants["n"].to_numpy().max())
    variants, tested = (
        sum(getattr(one, key) for one in combined.values()) for key in ("variants", "tested")
    )
    qc = {
        "warnings": plan.warnings,
        "studies": studies,
        "q_over_df": round(q / df, 4) if df else None,
        "standardised": int(traits["standardised"].to_numpy().sum()),
        "samples": [{"source": "", "total": samples, "kept": samples, "dropped": {}, "tables": []}],
        "traits": {"total": len(names), "kept": statuses.pop(TESTED, 0), "dropped": statuses},
        "covariates": [],
        "variants": {
            "total": variants,
            "kept": tested,
            "dropped": {"not_tested": variants - tested},
        },
        "tests": int(tests.sum()),
        "hits": int(merged.counts.sum()),
        "traits_with_hits": int(np.count_nonzero(merged.counts)),
    }
    write_json(out.qc, qc)

    given: dict[str, Any] = config.study() | {
        "meta": settings.model_dump(),
        "genome_build": plan.build,
    }
    given["genotypes"]["autosomes"] = plan.autosomes
    run = {
        "format_version": STORE_FORMAT,
        "run_key": plan.key,
        "index_key": write_store_index(job, shards),
        "config": given,
        "inputs": plan.inputs,
        "methods": False,
        "studies": settings.order,
        "contents": plan.contents,
        "mixed_studies": plan.mixed,
        "devices": ["cpu"],
        "timings": {COMBINE.name: round(sum(one.seconds for one in combined.values()), 3)},
        "shards": [
            shard_record(shard)
            | {key: getattr(one, key) for key in ("peak_mb", "seconds", "hardware")}
            for shard, one in zip(shards, combined.values(), strict=True)
        ],
    }
    write_json(out.merged_shards, shards)
    write_json(out.run, run_record(config) | run)


def _studies(plan: MetaPlan, combined: list[Combined]) -> list[dict[str, Any]]:
    found = []
    for number, about in enumerate(plan.studies):
        counts = sum((Counter(one.counts[number]) for one in combined), Counter[str]())
        dropped = about.dropped | {why: counts[why] for why in DROPPED}
        kept = {key: counts[key] for key in ("shared", "other_strand")}
        found.append(vars(about) | kept | {"dropped": dropped})
    return found


def _constants(traits: pa.Table) -> pa.Table:
    """The store's table of traits."""
    places = np.flatnonzero(traits["panel"].to_numpy() >= 0)
    own, zeros = traits.take(places), np.zeros(len(places), int)
    columns = {"number": places, "place": places, "key": [""] * len(places)}
    columns |= dict.fromkeys(("cohort", "pattern", "df"), zeros)
    columns |= {name: own[name] for name in ("trait", "panel", "n", "scale")}
    table = pa.table(columns, schema=TRAIT_SCHEMA)
    for name in ("cases", "gain", "binary", "sd", "unit"):
        table = table.append_column(name, own[name])
    return table


def _write_heterogeneity(
    job: Job[MetaLayout], plan: MetaPlan, shards: list[Shard], traits: pa.Table
) -> None:
    tables = (
        Store(job.layout.root, shard.key).read(
            job.locate(job.layout.beside_tile(shard.name, part, panel, "het.parquet"))
        )
        for shard in shards
        for part in range(shard.parts)
        for panel in range(traits["panel"].to_numpy().max() + 1)
    )
    listed, by_bin = (
        in_column_order(table).add_column(0, "trait", traits["trait"].take(table["trait"]))
        for table in heterogeneity.merged(tables, plan.bin_width)
    )
    write_tsv(job.out.heterogeneity, [listed])
    Store(job.out.store, plan.key).write(job.out.heterogeneity_bins, by_bin)
