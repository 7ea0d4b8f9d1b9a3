"""Joining the tasks' pieces into the tables users read, with false discovery rates."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.cross_trait import tables
from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.inputs import reference_files
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.plan import EstimatesPlan
from manygwas.analyses.cross_trait.regression import OK, two_sided
from manygwas.analyses.cross_trait.steps import H2, LOCAL, PAIRS, PARTITION, TILE
from manygwas.compute.statistics import false_discovery_rates
from manygwas.errors import a_few
from manygwas.steps.job import Job
from manygwas.steps.provenance import run_record
from manygwas.sumstats.harmonise import REASONS
from manygwas.sumstats.studies import DESCRIBING
from manygwas.system.files import read_json, write_json
from manygwas.system.progress import Progress
from manygwas.tables.tsv import write_tsv

ENOUGH_SNPS = 200_000  # ldsc's own advice
NO_ERROR = "no standard error: h2 is too near zero"
# Those that give each table's pieces. The others are LOCAL's.
STEPS = {"heritability": [H2, PARTITION], "correlation": [H2, TILE, PAIRS]}


def merge_estimates(job: Job[CrossTraitLayout]) -> None:
    layout, config, settings = job.layout, job.config, job.config.section(CrossTrait)
    plan, folder = read_json(layout.estimates_plan, EstimatesPlan), job.out.results
    tasks = {step: job.gather(step) for step in (H2, PARTITION, PAIRS, TILE, LOCAL)}

    def read(name: str) -> Iterator[pa.Table]:
        for step in STEPS.get(name, [LOCAL]):
            yield from (_with_p(tables.piece(layout, step, task, name)) for task in tasks[step])

    own = pa.concat_tables(read("heritability")).sort_by("trait")
    write_tsv(folder / "heritability.tsv", [_named(own, plan)])
    counts = {"pairs": 0, "pairs_at_5%_fdr": 0}
    write_tsv(folder / "correlation.tsv", _pairs(read, "correlation", plan, counts))
    write_tsv(folder / "harmonisation.tsv", [_harmonisation(plan, settings.populations)])
    if settings.uses("lava"):
        local = (_named(table, plan) for table in read("local_heritability"))
        write_tsv(folder / "local_heritability.tsv.gz", local)
        pairs = _pairs(read, "local_correlation", plan, defaultdict(int))
        write_tsv(folder / "local_correlation.tsv.gz", pairs)
    enriched = ""
    if settings.uses("partitioned"):
        pieces = (tables.piece(layout, PARTITION, task, "partitioned") for task in tasks[PARTITION])
        write_tsv(folder / "partitioned.tsv", [_named(rows := _with_q(pieces), plan)])
        counts["annotations"] = len(pc.unique(rows["annotation"]))
        counts["enrichments_at_5%_fdr"] = int(np.sum(rows["enrichment_q"].to_numpy() <= 0.05))
        enriched = f", with {counts['enrichments_at_5%_fdr']:,} enrichments"

    references = [layout.about(n) for n in range(len(settings.populations))]
    inputs = [one.inputs for one in references] + [one.record.inputs for one in plan.traits]
    notes = [*reference_files(config)[1], *plan.warnings, *_warnings(plan, own)]
    for about in references:
        if about.chromosomes < config.genotypes.autosomes:
            notes.append(f"h2 is that of chromosome {', '.join(about.sizes)} alone.")
    details = {
        "summary": f"{len(plan.traits):,} traits and {counts['pairs']:,} correlations, "
        f"{counts['pairs_at_5%_fdr']:,} of them at q <= 0.05{enriched}, in {layout.results}",
        "warnings": list(dict.fromkeys(notes)),
        "traits": len(plan.traits),
        **counts,
        "references": {
            name: {key: value for key, value in vars(about).items() if key != "inputs"}
            for name, about in zip(settings.populations, references, strict=True)
        },
        "inputs": {path: digest for some in inputs for path, digest in some.items()},
    }
    write_json(folder / "run.json", run_record(config) | details)


def _with_p(table: pa.Table) -> pa.Table:
    log_p = table["neg_log10_p"].to_numpy()
    if "se" in table.column_names:
        estimate = table["rg" if "rg" in table.column_names else "h2"].to_numpy()
        log_p = two_sided(estimate, se := table["se"].to_numpy())
        bare = np.isfinite(estimate) & np.isnan(se) & ("rg" in table.column_names)
        table = _set(table, "status", pc.if_else(bare, NO_ERROR, table["status"]))
    return _set(_set(table, "neg_log10_p", log_p), "p", 10**-log_p)


def _with_q(pieces: Iterator[pa.Table]) -> pa.Table:
    partitioned = pa.concat_tables(pieces)
    p = pc.if_else(pc.equal(partitioned["status"], OK), partitioned["enrichment_p"], None)
    return _set(partitioned, "enrichment_q", false_discovery_rates(p.to_numpy())).sort_by("trait")


def _pairs(
    read: Callable[[str], Iterator[pa.Table]],
    name: str,
    plan: EstimatesPlan,
    counts: dict[str, int],
) -> Iterator[pa.Table]:
    """Read twice, so that only the p values are held. A method's tests share one FDR."""

    def method(table: pa.Table) -> str:
        return table["method"][0].as_py() if "method" in table.column_names else "lava"

    p = defaultdict(list)
    for table in filter(len, read(name)):
        p[method(table)].append(table["p"].to_numpy())
    q = {
        key: iter(np.split(false_discovery_rates(np.hstack(some)), np.cumsum([*map(len, some)])))
        for key, some in p.items()
    }
    progress = Progress("pairs", sum(len(one) for some in p.values() for one in some))
    yield _named(tables.schema(name).empty_table(), plan)
    for table in filter(len, read(name)):
        rates = next(q[method(table)])
        counts["pairs"] += len(table)
        counts["pairs_at_5%_fdr"] += int(np.count_nonzero(rates <= 0.05))
        table = _in_config_order(_set(table, "q", rates), plan)
        if name == "correlation":
            table = table.sort_by([("trait1", "ascending"), ("trait2", "ascending")])
        yield _named(table, plan)
        progress.advance(len(table))


def _in_config_order(table: pa.Table, plan: EstimatesPlan) -> pa.Table:
    """The first trait is one of `against`, or else the earlier one."""
    ranks = np.arange(len(plan.traits))
    ranks[plan.against] -= len(ranks)
    swapped = ranks[table["trait1"].to_numpy()] > ranks[table["trait2"].to_numpy()]
    for stem in ("trait", "h2_", "intercept_"):
        if f"{stem}1" in table.column_names:
            first, second = table[f"{stem}1"], table[f"{stem}2"]
            table = _set(table, f"{stem}1", pc.if_else(swapped, second, first))
            table = _set(table, f"{stem}2", pc.if_else(swapped, first, second))
    return table


def _named(table: pa.Table, plan: EstimatesPlan) -> pa.Table:
    names = pa.array([trait.name for trait in plan.traits], pa.string())
    for key in {"trait", "trait1", "trait2"}.intersection(table.column_names):
        table = _set(table, key, names.take(table[key]))
    return table


def _set(table: pa.Table, name: str, values: object) -> pa.Table:
    column = pa.array(values) if isinstance(values, np.ndarray) else values
    return table.set_column(table.schema.get_field_index(name), name, column)


def _harmonisation(plan: EstimatesPlan, populations: list[str]) -> pa.Table:
    rows = []
    for trait in plan.traits:
        record, outvoted = trait.record, len(trait.disputed)
        row: dict = {"trait": trait.name, "status": OK, "population": populations[trait.population]}
        row |= {"format": record.format, "matched_by": record.matched_by}
        row |= {"columns": record.columns or None, "not_found": record.not_found or None}
        row |= {"n": record.n, "case_share": record.case_share, "rows": record.rows}
        row["kept"] = record.kept - outvoted
        row |= {key: record.dropped.get(key, 0) for key in REASONS}
        row["allele_mismatch"] += outvoted
        row["reversed_strand"] = record.reversed_strand
        row["lifted_from"] = record.lifted_from or None
        rows.append(row | {key: getattr(record, key) or None for key in DESCRIBING})
    table = pa.Table.from_pylist(
        rows + [{"trait": k, "status": v} for k, v in plan.skipped.items()]
    )
    for key in ("columns", "not_found", "lifted_from", *DESCRIBING):
        table = _set(table, key, table[key].cast(pa.string()))
    return table


def _warnings(plan: EstimatesPlan, heritabilities: pa.Table) -> list[str]:
    found = [text for trait in plan.traits for text in trait.record.warnings]
    again = "To try it again unchanged, add --forcerun harmonise_outside."
    found += [f"'{name}' was left out. {why} {again}" for name, why in plan.skipped.items()]
    weak = heritabilities.filter(pc.invert(pc.greater(pc.field("h2"), pc.field("se") * 4)))
    groups = {
        f"have fewer than {ENOUGH_SNPS:,} regression variants, so their estimates are rough": [
            trait.name for trait in plan.traits if trait.record.kept < ENOUGH_SNPS
        ],
        "have an h2 below 4 standard errors, so their correlations are unreliable": [
            plan.traits[number].name for number in pc.unique(weak["trait"]).to_pylist()
        ],
    }
    return found + [
        f"{len(names):,} trait(s) ({a_few(names)}) {text}."
        for text, names in groups.items()
        if names
    ]
