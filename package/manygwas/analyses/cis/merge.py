"""Joining the shards into the tables of cis/, with false discovery rates and BSLMM's results."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.bslmm import Posterior, stored
from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.discoveries import Discoveries, window_p_values
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.pairs import join_pairs
from manygwas.analyses.cis.parts import gathered_stems, table_of
from manygwas.analyses.cis.plan import CisPlan
from manygwas.analyses.cis.steps import BSLMM, PAIRS, SIGNALS, WINDOWS
from manygwas.analyses.cis.tables import INDEPENDENT, OK, TOO_FEW_VARIANTS, UNITS
from manygwas.analyses.cis.weights import place_of, write_weights
from manygwas.compute.statistics import false_discovery_rates
from manygwas.errors import InputError, a_few
from manygwas.steps.job import Job, discard
from manygwas.steps.provenance import run_record
from manygwas.system.files import read_json, write_json
from manygwas.system.progress import Progress
from manygwas.tables.tsv import write_tsv


def merge_units(job: Job[CisLayout]) -> None:
    layout, out, settings = job.layout, job.out, job.config.section(Cis)
    stems = gathered_stems(job, WINDOWS)

    def read(name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (pq.read_table(table_of(stem, name), columns=columns) for stem in stems)

    job.gather(BSLMM)
    if "bslmm" in settings.features:
        _require_chains(job, read("units", ["trait", "bslmm_digest"]))
    p = window_p_values(stems)
    q, statuses, chains = false_discovery_rates(p), Counter[str](), Counter[str]()
    discoveries = Discoveries.of(p, settings.fdr)

    def finished() -> Iterator[pa.Table]:
        places, progress = map(place_of, count()), Progress("traits", len(p))
        for table in read("units"):
            has_weights = table["en_nonzero"].to_numpy() > 0
            own = [next(places) if has else (None, None) for has in has_weights]
            found: dict[str, Any] = {"q": q[statuses.total() :][: len(table)]}
            found["storey_q"] = discoveries.null_share * found["q"]
            found["nominal_threshold"] = discoveries.nominal_thresholds(table)
            found["en_weights"], found["en_column"] = zip(*own, strict=True)
            if "bslmm" in settings.features:
                found |= _posteriors(layout, table)
                chains.update(filter(None, found["bslmm_status"]))
            statuses.update(table["status"].to_pylist())
            yield pa.table({name: table[name] for name in UNITS.names} | found, schema=UNITS)
            progress.advance(len(table))

    write_tsv(out.units, finished())
    write_weights(out.cis, read("weights"))
    plan, found = read_json(layout.cis_plan, CisPlan), int(np.sum(q <= 0.05))
    if failed := {why: n for why, n in statuses.items() if why != OK}:
        reasons = ", ".join(f"{n:,} {why}" for why, n in failed.items())
        plan.warnings.append(
            f"{sum(failed.values()):,} trait(s) have no cis features: {reasons}."
            + " A window of too few variants is still tested, if it has any."
            * (TOO_FEW_VARIANTS in failed)
        )
    if broken := chains.total() - chains[OK]:
        plan.warnings.append(
            f"GEMMA failed for {broken:,} trait(s); bslmm_status says how. "
            "To try them again, add --forcerun bslmm."
        )
    tested = " groups" * bool(settings.groups)
    significant = f", {found:,}{tested} with a cis variant at q <= 0.05"
    significant *= bool(settings.permutations)
    summary = f"{statuses[OK]:,} of {statuses.total():,} traits{significant}, in {layout.cis}"
    details = {"summary": summary, "statuses": statuses, "at_5%_fdr": found}
    details |= {"storey": discoveries} | _further_tables(job)
    write_json(out.cis_run, run_record(job.config) | details | vars(plan))


def _further_tables(job: Job[CisLayout]) -> dict[str, Any]:
    """The pairs and the independent signals, and what run.json says of them."""
    settings, about = job.config.section(Cis), dict[str, Any]()
    pairs = [
        (chrom, PAIRS.home(job.layout, shard) / f"{stem}.parquet")
        for shard, own in job.gather(PAIRS).items()
        for chrom, stem in own.result
    ]
    if settings.pairs:
        about["pairs"] = join_pairs(job, pairs)
    signals = [pq.read_table(one.with_suffix(".parquet")) for one in gathered_stems(job, SIGNALS)]
    if settings.independent:
        write_tsv(job.out.independent, [INDEPENDENT.empty_table(), *signals])
        about["independent_signals"] = sum(map(len, signals))
    return about


def _require_chains(job: Job[CisLayout], tables: Iterator[pa.Table]) -> None:
    problems: dict[str, list[str]] = {"is missing": [], "comes from other inputs": []}
    for table in tables:
        for trait, digest in zip(*table.to_pydict().values(), strict=True):
            if digest and (found := stored(job.layout, trait)[0]) != digest:
                problems["comes from other inputs" if found else "is missing"].append(trait)
    rows = [{"trait": name, "result": why} for why, names in problems.items() for name in names]
    if not rows:
        return
    # As a part that no whole merge uses, the list goes when one succeeds.
    listing = [pa.Table.from_pylist(rows)]
    job.make("unfinished", lambda out: write_tsv(out.unfinished_chains, listing))
    discard(job.layout, BSLMM)  # so that its tasks are due again. Their chains stay.
    causes = [
        f"{why} for {len(names):,} trait(s) ({a_few(names)})"
        for why, names in problems.items()
        if names
    ]
    advice = "Run the same command again, which redoes just those."
    if job.config.section(Cis).bslmm.elsewhere:
        advice = "Run `snakemake bslmm_chains` where GEMMA is, copy cis/bslmm/ here, and run again."
    listed = job.layout.unfinished_chains
    raise InputError(f"BSLMM's result {' and '.join(causes)}; {listed} names all. {advice}")


def _posteriors(layout: CisLayout, units: pa.Table) -> dict[str, list]:
    rows = zip(units["trait"].to_pylist(), units["bslmm_digest"].to_pylist(), strict=True)
    found = [stored(layout, trait)[1] if digest else Posterior() for trait, digest in rows]
    names = (field.name for field in fields(Posterior))
    return {f"bslmm_{name}": [getattr(one, name) for one in found] for name in names}
