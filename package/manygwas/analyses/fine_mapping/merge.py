"""Joining the tasks' tables."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cis.parts import gathered_stems, row_groups, table_of
from manygwas.analyses.cis.positions import whole
from manygwas.analyses.fine_mapping.config import CIS, LOCI, FineMapping, kind_of, signal_p
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.fine_mapping.steps import FIT
from manygwas.analyses.fine_mapping.tables import (
    GENES,
    NO_SIGNAL,
    NO_VARIANTS,
    OK,
    SCHEMAS,
    SHADOW,
    SPLIT,
    TOP_REGIONS,
)
from manygwas.analyses.loci.config import Loci
from manygwas.analyses.loci.genes import Genes
from manygwas.errors import a_few
from manygwas.steps.job import Job
from manygwas.steps.provenance import run_record
from manygwas.system.files import write_json
from manygwas.system.progress import Progress
from manygwas.tables.tsv import write_tsv


def merge_regions(job: Job[FineMappingLayout]) -> None:
    layout, out, settings = job.layout, job.out, job.config.section(FineMapping)
    stems, counts = gathered_stems(job, FIT), Counter[str]()

    def read(name: str) -> Iterator[pa.Table]:
        yield SCHEMAS[name].empty_table()
        progress = Progress(f"parts of {name}", len(stems))
        for stem in stems:
            for table in row_groups(table_of(stem, name)):
                counts[name] += len(table)
                yield table
            progress.advance(1)

    for name in ("regions", "fits", "sets", "variants", *("coloc", "signals") * settings.coloc):
        write_tsv(out.fine_mapped(name), read(name))
    totals, plots = dict(counts), SCHEMAS["plots"].empty_table()
    for table in read("plots"):
        plots = _strongest(pa.concat_tables([plots, table]))
    pq.write_table(plots, out.regional)

    statuses = Counter(one for table in read("fits") for one in table["status"].to_pylist())
    fitted = (table.filter(pc.equal(table["status"], OK)) for table in read("fits"))
    methods = {one for table in fitted for one in table["method"].to_pylist()}
    regions = pa.concat_tables(read("regions")).to_pylist()
    names = set(plots["region"].to_pylist())
    drawn = [one for one in regions if one["region"] in names]
    pq.write_table(_genes(job, drawn), out.regional_genes)
    summary = f"{counts['sets']:,} credible sets from {statuses[OK]:,} fits in {len(regions):,} "
    summary += "regions" + f", {counts['coloc']:,} pairs colocalised" * settings.coloc
    details = {
        "summary": f"{summary}, in {layout.fine_mapping}",
        "warnings": list(_warnings(regions, statuses, kind_of(job.config))),
        "regions": kind_of(job.config),
        "p": signal_p(job.config),
        "rows": {name: totals.get(name, 0) for name in SCHEMAS if name != "plots"},
        "statuses": statuses,
        "methods": sorted(methods),
    }
    write_json(out.fine_mapping_run, run_record(job.config) | details)


def _genes(job: Job[FineMappingLayout], regions: list[dict]) -> pa.Table:
    rows = []
    if regions and (path := job.config.section(Loci).genes):
        known = [chrom for file in job.layout.files() for chrom in file.chromosomes]
        genes = Genes(Path(path), known, job.config.genotypes.autosomes).table()
        for one in regions:
            inside = pc.field("chrom") == whole(one["chrom"])
            inside &= (pc.field("start") <= one["end"]) & (pc.field("end") >= one["start"])
            rows += [gene | {"region": one["region"]} for gene in genes.filter(inside).to_pylist()]
    return pa.Table.from_pylist(rows, GENES)


def _strongest(plots: pa.Table) -> pa.Table:
    best = plots.group_by("region", use_threads=False).aggregate([("neg_log10_p", "max")])
    names = best.sort_by([("neg_log10_p_max", "descending")])["region"][:TOP_REGIONS]
    ranks = pc.index_in(plots["region"], names.combine_chunks())
    return plots.take(pc.sort_indices(ranks)[: len(ranks) - ranks.null_count])


def _warnings(regions: list[dict], statuses: Counter[str], kind: str) -> Iterator[str]:
    if failed := {why: n for why, n in statuses.items() if why not in (OK, NO_SIGNAL, SHADOW)}:
        reasons = ", ".join(f"{n:,} {why}" for why, n in failed.items())
        yield f"{sum(failed.values()):,} fit(s) in fine_mapping/fits.tsv have no result: {reasons}."
    if capped := [one["region"] for one in regions if one["capped"]]:
        yield (
            f"fine_mapping.max_variants capped {len(capped):,} region(s) ({a_few(capped)}), and "
            "fine_mapping/regions.tsv says how. A set there may only tag a variant outside it."
        )
    for status in (NO_VARIANTS, SPLIT) if kind not in (LOCI, CIS) else ():
        if names := [one["region"] for one in regions if one["status"] == status]:
            yield f"{len(names):,} region(s) were not fine-mapped ({status}): {a_few(names)}."
