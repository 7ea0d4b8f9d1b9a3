"""The tables of hits, streamed from the shards a part at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.prepare.records import CohortRecord
from manygwas.analyses.scan.plan import Shard
from manygwas.analyses.scan.trans import Trans, cis_or_trans
from manygwas.compute.filters import Keep
from manygwas.compute.statistics import CHI_SQUARE_DF, neg_log10_p_of_f
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.store.tiles import Store, in_column_order, is_reported, joint_column
from manygwas.system.progress import Progress


def each_part(shards: list[Shard], purpose: str) -> Iterator[tuple[Shard, int]]:
    """One pass of a merge, with its progress."""
    progress = Progress(f"parts read for {purpose}", sum(shard.parts for shard in shards))
    for shard in shards:
        for part in range(shard.parts):
            yield shard, part
            progress.advance(1)


def variants_by_part(
    job: Job, shards: list[Shard], purpose: str, columns: list[str] | None = None
) -> Iterator[tuple[Shard, pa.Table]]:
    for shard, part in each_part(shards, purpose):
        store = Store(job.layout.store, shard.key)
        yield shard, store.read(job.locate(store.variants(shard.name, part)), columns)


class MergedHits:
    def __init__(self, job: Job, keep: Keep, shards: list[Shard], traits: list[str]) -> None:
        self.job, self.keep, self.shards = job, keep, shards
        self.names = pa.array(traits, pa.string())
        self.counts, self.joint_count = np.zeros(len(traits), np.int64), 0
        self.last_kept = self._kth_best()

    def tables(self, has_info: bool, trans: Trans | None) -> Iterator[pa.Table]:
        """For results.tsv.gz. Fills in `counts`."""
        for table in self._stored("the table of hits"):
            traits, hit = table["trait"].to_numpy(), table["hit"].to_numpy()
            np.add.at(self.counts, traits[hit], 1)
            table = table.filter(is_reported(table, *(last[traits] for last in self.last_kept)))
            if has_info and "info" not in table.column_names:
                table = table.append_column("info", pa.nulls(len(table), pa.float64()))
            rows = in_column_order(table).add_column(0, "trait", self.names.take(table["trait"]))
            if trans:
                rows = rows.append_column("cis_trans", cis_or_trans(trans.windows, table))
                rows = rows.append_column("trans_q", [trans.rates(table)])
            yield rows

    def trans(self, windows: pa.Table, tests: np.ndarray) -> Trans:
        """`tests` counts each trait's."""
        parts = variants_by_part(self.job, self.shards, "cis windows", ["chrom", "pos", "status"])
        variants = (table.filter(pc.field("status") == "tested") for _, table in parts)
        hits = self._stored("trans rates", ["trait", "chrom", "pos", "neg_log10_p"])
        return Trans(windows, tests, variants, hits, self.keep.hit_p)

    def joint_tables(self, cohorts: list[CohortRecord]) -> Iterator[pa.Table]:
        """For multivariate.tsv.gz. Fills in `joint_count`."""
        for shard, table in variants_by_part(self.job, self.shards, "the joint test"):
            table = table.take(np.argsort(shard.contigs_of(table), kind="stable"))
            columns = {name: table[name] for name in LABELS} | {"eaf": table["joint_eaf"]}
            columns |= _joint_tests(table, cohorts[shard.cohort].multivariate)
            found = pa.table(columns).filter(columns["neg_log10_p"] >= -np.log10(self.keep.hit_p))
            self.joint_count += len(found)
            yield found

    def _stored(self, purpose: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for shard, part in each_part(self.shards, purpose):
            path = self.job.locate(self.job.layout.part_hits(shard.name, part))
            yield Store(path.parent, shard.hits_key).read(path, columns)

    def _kth_best(self) -> tuple[np.ndarray, np.ndarray]:
        """For each trait, p and number of its last top_k variant. Ties go to the earlier."""
        p, variant = np.full(len(self.names), np.inf), np.zeros(len(self.names), np.int64)
        if not self.keep.top_k:
            return p, variant
        order = [("trait", "ascending"), ("neg_log10_p", "descending"), ("variant", "ascending")]
        best = pa.table({})
        for table in self._stored("top_k", [name for name, _ in order]):
            best = pa.concat_tables([best, table] if best.num_columns else [table]).sort_by(order)
            traits = best["trait"].to_numpy()
            best = best.filter(
                np.arange(len(best)) - np.searchsorted(traits, traits) < self.keep.top_k
            )
        traits = best["trait"].to_numpy()
        last = np.flatnonzero(np.diff(traits, append=-1))
        p[traits[last]] = best["neg_log10_p"].to_numpy()[last]
        variant[traits[last]] = best["variant"].to_numpy()[last]
        return p, variant


def _joint_tests(variants: pa.Table, joint: dict[str, Any]) -> dict[str, np.ndarray]:
    """One tier gives an F test. Several are independent, so their chi-squares add up, over those
    on whose samples the variant passed the filters."""
    ranks, df = (np.array([[tier[key]] for tier in joint["tiers"]]) for key in ("rank", "df"))
    shares = np.stack([variants[joint_column(n + 1)].to_numpy() for n in range(len(ranks))])
    shares, left = shares.clip(max=1 - 1e-15), df + 1 - ranks
    n = np.array([tier["samples"] for tier in joint["tiers"]])[np.isnan(shares).argmin(0)]
    if len(ranks) == 1:
        f = shares[0] / (1 - shares[0]) * left[0] / ranks[0]
        p, rank = neg_log10_p_of_f(f, ranks.item(), left.item()), np.full(len(f), ranks.item())
        return {"n": n, "rank": rank, "r2": shares[0], "f": f, "neg_log10_p": p}
    # Wilks's statistic, scaled so that its mean is the rank.
    squares = np.nansum(ranks * np.log1p(-shares) / np.log1p(-ranks / df.clip(ranks + 0.5)), 0)
    rank, p = (ranks * ~np.isnan(shares)).sum(0), np.full(len(variants), np.nan)
    f = squares / rank.clip(1)
    for each in np.unique(rank[rank > 0]).tolist():
        p[rank == each] = neg_log10_p_of_f(f[rank == each], each, CHI_SQUARE_DF)
    return {"n": n, "rank": rank, "r2": squares / (squares + joint["df"]), "f": f, "neg_log10_p": p}
