"""The discovery study's loci, looked up in the other studies together."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.discovery import discovery_leads
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.plan import MetaPlan
from manygwas.analyses.meta.pooling import Tests, pool
from manygwas.analyses.meta.tile import SLACK, cut
from manygwas.analyses.scan.plan import Shard
from manygwas.compute.residuals import TESTED
from manygwas.compute.statistics import NORMAL, neg_log10_p
from manygwas.figures.tables import INTEGER, REAL, TEXT
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.store.combined import combined_columns
from manygwas.store.tiles import Store
from manygwas.system.files import read_json
from manygwas.tables.tsv import write_tsv

LEVEL = 0.05
SCHEMA = pa.schema(
    [("locus", INTEGER), ("place", INTEGER)]
    + [(name, INTEGER if name == "pos" else TEXT) for name in LABELS]
    + [(f"discovery_{name}", REAL) for name in ("beta", "se", "neg_log10_p")]
    + [("n", INTEGER), ("beta", REAL), ("se", REAL), ("neg_log10_p", REAL)]
    + [("studies", INTEGER), ("direction", TEXT), ("same_direction", pa.bool_()), ("status", TEXT)]
)
STRONGEST = [("locus", "ascending"), ("discovery_neg_log10_p", "descending")]
STRONGEST += [("place", "ascending"), ("pos", "ascending")]


def looked_up(
    tests: Tests, trait: Mapping[str, Any], variants: pa.Table, settings: Meta, p: float
) -> list[pa.Table]:
    """A table of the trait's hits in the discovery study, if it has any here."""
    is_first = np.array(settings.order) == settings.discovery
    t, df = tests.t[is_first][0], int(tests.df[is_first][0])
    if not len(rows := np.flatnonzero(np.abs(t) >= SLACK * cut(p, df))):
        return []
    first, others = (
        pool(tests.of(np.flatnonzero(chosen), rows), settings.method, trait["binary"])
        for chosen in (is_first, ~is_first)
    )
    columns = {name: variants[name].take(rows) for name in ("variant", *LABELS)}
    columns |= {"place": np.full(len(rows), trait["place"]), "n": others["n"].astype(np.int64)}
    for prefix, pooled in (("discovery_", first), ("", others)):
        se = pooled["se"].astype(np.float64) * trait["scale"]
        columns |= {f"{prefix}beta": pooled["t"] * se, f"{prefix}se": se}
    columns["discovery_neg_log10_p"] = neg_log10_p(t[rows], df)
    columns["neg_log10_p"] = neg_log10_p(others["t"], NORMAL)
    about = combined_columns(others, len(is_first) - 1)
    columns |= {name: about[name] for name in ("studies", "direction")}
    return [pa.table(columns | {"same_direction": t[rows] * others["t"] > 0})]


def replicate_loci(job: Job[MetaLayout]) -> None:
    layout, plan = job.layout, MetaPlan.load(job.layout)
    traits = Store(layout.root, plan.key).read(layout.meta_traits)
    leads = discovery_leads(job, plan, traits["trait"])
    found = pa.concat_tables([SCHEMA.empty_table(), *_at_leads(layout, leads)])
    # Each trait's best in each locus, of the tests that were looked up if it has any there.
    both = (found, _left_out(leads, traits["status"]))
    table = pa.concat_tables([one.sort_by(STRONGEST) for one in both], promote_options="default")
    is_first = ~table.select(["locus", "place"]).to_pandas().duplicated().to_numpy()
    table = table.filter(is_first).sort_by(STRONGEST)

    is_tested = np.asarray(pc.equal(table["status"], TESTED), bool)
    agrees = np.asarray(table["same_direction"].fill_null(False), bool)
    least = -np.log10(2 * LEVEL / max(1, is_tested.sum()))  # one-sided
    replicated = agrees & (table["neg_log10_p"].to_numpy() >= least)
    columns = {"locus": table["locus"], "trait": traits["trait"].take(table["place"])}
    columns |= {name: table[name] for name in SCHEMA.names[2:-2]}
    columns["same_direction"] = pa.array(agrees, mask=~is_tested)
    columns["replicated"] = pa.array(replicated, mask=~is_tested)
    write_tsv(job.out.replication, [pa.table(columns | {"status": table["status"]})])


def _at_leads(layout: MetaLayout, leads: pa.Table) -> Iterator[pa.Table]:
    """What the shards looked up there. Its alleles may be another study's, in any order, so it goes
    by position. Of a trait's hits at one position the strongest is the lead, and is listed."""
    keys = ["place", "chrom", "pos"]
    for shard in read_json(layout.merged_shards, list[Shard]):
        if paths := list(layout.part_hits(shard.name, 0).parent.glob("*.replication.parquet")):
            hits = pa.concat_tables(map(Store(layout.root, shard.key).read, sorted(paths)))
            near = leads.select([*keys, "locus"]).filter(pc.field("chrom").isin(shard.chromosomes))
            hits = hits.join(near, keys, join_type="inner", use_threads=False)
            status = pc.if_else(pc.greater(hits["studies"], 0), TESTED, "in no other study")
            yield hits.append_column("status", status).select(SCHEMA.names).cast(SCHEMA)


def _left_out(leads: pa.Table, statuses: pa.ChunkedArray) -> pa.Table:
    """Each lead's row, for the case that it was not looked up."""
    status = statuses.take(leads["place"]).to_numpy()
    reasons = [
        (status != TESTED, status),
        (np.isin(leads["test"].to_numpy(), ["interaction", "joint"]), "not a main effect"),
        ((leads["pos"].to_numpy() <= 0) | (leads["chrom"].to_numpy() == "0"), "no position"),
    ]
    conditions, texts = zip(*reasons, strict=True)
    why = pa.array(np.select(conditions, texts, "ambiguous or repeated"), TEXT)
    return leads.drop_columns("test").append_column("status", why)
