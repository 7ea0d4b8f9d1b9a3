"""Joining the shards into cis/units.tsv.gz, with false discovery rates and BSLMM's results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.bslmm import result_path
from manygwas.analyses.cis.plan import OK
from manygwas.analyses.cis.tables import UNITS
from manygwas.analyses.cis.tasks import NAME, settings_of
from manygwas.analyses.cis.weights import place_of, write_weights
from manygwas.analysis import write_analysis_record
from manygwas.compute.statistics import false_discovery_rates
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.layout import Layout
from manygwas.system.files import read_json
from manygwas.system.sealed import read_record
from manygwas.tables.tsv import write_tsv


def merge_units(layout: Layout, config: Config, warnings: Sequence[str] = ()) -> None:
    settings, planned = settings_of(config), layout.task(NAME, "plan")
    shards, about = read_json(planned / "jobs.json")["windows"], read_json(planned / "about.json")

    def read(name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for shard in shards:
            with pq.ParquetFile(layout.task(NAME, "windows", shard) / f"{name}.parquet") as file:
                yield from (file.read_row_group(n, columns) for n in range(file.num_row_groups))

    if "bslmm" in settings.features:
        _require_chains(layout, config, read("units", ["trait", "bslmm_digest"]))
    q = false_discovery_rates(
        np.hstack([one[0].to_numpy() for one in read("units", ["permutation_p"])])
    )
    statuses, chains = Counter[str](), Counter[str]()

    def finished() -> Iterator[pa.Table]:
        weighted = 0
        for table in read("units"):
            has_weights = table["en_nonzero"].to_numpy() > 0
            numbers = weighted + has_weights.cumsum() - 1
            places = [
                place_of(n) if has else (None, None)
                for n, has in zip(numbers.tolist(), has_weights, strict=True)
            ]
            found: dict[str, Any] = dict(
                zip(("en_weights", "en_column"), zip(*places, strict=True), strict=True)
            )
            found["q"], weighted = q[statuses.total() :][: len(table)], numbers[-1] + 1
            if "bslmm" in settings.features:
                found |= _chains(layout, table)
                chains.update(found["bslmm_status"])
            statuses.update(table["status"].to_pylist())
            for name, values in found.items():
                field = UNITS.field(name)
                table = table.set_column(
                    UNITS.get_field_index(name), field, pa.array(values, field.type)
                )
            yield table

    write_tsv(layout.cis / "units.tsv.gz", finished())
    write_weights(layout.cis, read("weights"))
    failed, found = (
        {why: count for why, count in statuses.items() if why != OK},
        int(np.sum(q <= 0.05)),
    )
    notes = [*warnings, *about.pop("warnings")]
    if config.is_mixed:
        relationship = read_json(layout.relationship)
        about["inputs"] |= relationship["digests"]
        notes += relationship["warnings"] * (not config.scans)
    if failed:
        reasons = ", ".join(f"{count:,} {why}" for why, count in failed.items())
        notes.append(f"{sum(failed.values()):,} trait(s) have no cis features: {reasons}.")
    if broken := sum(count for status, count in chains.items() if status not in (OK, None)):
        notes.append(
            f"GEMMA failed for {broken:,} trait(s); bslmm_status says how. "
            "To try them again, add --forcerun bslmm."
        )
    significant = f", {found:,} with a cis variant at q <= 0.05" * bool(settings.permutations)
    summary = f"{statuses[OK]:,} of {statuses.total():,} traits{significant}, in {layout.cis}"
    details = {"summary": summary, "warnings": notes, "statuses": statuses, "at_5%_fdr": found}
    write_analysis_record(layout, config, NAME, details | about)


def _require_chains(layout: Layout, config: Config, tables: Iterator[pa.Table]) -> None:
    problems: dict[str, list[str]] = {"is missing": [], "comes from other inputs": []}
    for table in tables:
        for trait, digest in zip(*table.to_pydict().values(), strict=True):
            found = digest and read_record(result_path(layout, trait)).get("digest")
            if found != digest:
                problems["comes from other inputs" if found else "is missing"].append(trait)
    listed = layout.cis / "bslmm_unfinished.tsv"
    listed.unlink(missing_ok=True)
    if not (
        rows := [
            {"trait": name, "result": why} for why, names in problems.items() for name in names
        ]
    ):
        return
    write_tsv(listed, [pa.Table.from_pylist(rows)])
    for stamp in layout.stamps.glob(f"{NAME}-bslmm-*"):
        stamp.unlink()
    causes = [
        f"{why} for {len(names):,} trait(s) ({a_few(names)})"
        for why, names in problems.items()
        if names
    ]
    advice = "Run the same command again, which redoes just those."
    if settings_of(config).bslmm.elsewhere:
        advice = "Run `snakemake bslmm_chains` where GEMMA is, copy cis/bslmm/ here, and run again."
    raise InputError(f"BSLMM's result {' and '.join(causes)}; {listed} names all. {advice}")


def _chains(layout: Layout, units: pa.Table) -> dict[str, list]:
    results: list[dict] = [
        read_record(result_path(layout, trait))["result"] if digest else {}
        for trait, digest in zip(
            units["trait"].to_pylist(), units["bslmm_digest"].to_pylist(), strict=True
        )
    ]
    names = [name for name in UNITS.names if name.startswith("bslmm_") and name != "bslmm_digest"]
    return {name: [one.get(name.removeprefix("bslmm_")) for one in results] for name in names}
