"""The tables of hits, streamed from the shards a part at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.genotypes.source import LABELS
from manygwas.layout import Layout
from manygwas.results.statistics import neg_log10_p_of_f
from manygwas.results.store import Store, in_column_order, is_reported, joint_column
from manygwas.scan.plan import Plan

CHI_SQUARE_DF = 10**8  # F with so many is a chi-square over its degrees of freedom
# Says of each hit, from the numbers of their traits and their variants, whether it is cis.
Label = Callable[[np.ndarray, pa.Table], pa.Array]


class MergedHits:
    def __init__(
        self, layout: Layout, plan: Plan, parts: dict[str, int], traits: list[str]
    ) -> None:
        self.layout, self.plan, self.names = layout, plan, pa.array(traits, pa.string())
        self._parts = [(shard, n) for shard in plan.shards for n in range(parts[shard.name])]
        self.counts, self.joint_count = np.zeros(len(traits), np.int64), 0
        self.last_kept = self._kth_best()

    def tables(self, has_info: bool, label: Label | None = None) -> Iterator[pa.Table]:
        """For results.tsv.gz. Fills in `counts`."""
        for table in self._stored():
            traits, hit = table["trait"].to_numpy(), table["hit"].to_numpy()
            np.add.at(self.counts, traits[hit], 1)
            table = table.filter(is_reported(table, *(last[traits] for last in self.last_kept)))
            if has_info and "info" not in table.column_names:
                table = table.append_column("info", pa.nulls(len(table), pa.float64()))
            rows = in_column_order(table).add_column(0, "trait", self.names.take(table["trait"]))
            yield (
                rows.append_column("cis_trans", label(table["trait"].to_numpy(), table))
                if label
                else rows
            )

    def joint_tables(self, cohorts: list[dict[str, Any]]) -> Iterator[pa.Table]:
        """For multivariate.tsv.gz. Fills in `joint_count`."""
        for shard, part in self._parts:
            store, cohort = Store(self.layout.store, shard.key), cohorts[shard.cohort]
            table = store.read(store.variants(shard.name, part))
            columns = {name: table[name] for name in LABELS} | {"eaf": table["joint_eaf"]}
            columns |= _joint_tests(table, cohort["multivariate"])
            found = pa.table(columns).filter(
                columns["neg_log10_p"] >= -np.log10(self.plan.keep.hit_p)
            )
            self.joint_count += len(found)
            yield found

    def _stored(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for shard, part in self._parts:
            path = self.layout.part_hits(shard.name, part)
            yield Store(self.layout.store, shard.key).read(path, columns)

    def _kth_best(self) -> tuple[np.ndarray, np.ndarray]:
        """For each trait, p and number of its last top_k variant. Ties go to the earlier."""
        p, variant = np.full(len(self.names), np.inf), np.zeros(len(self.names), np.int64)
        if not self.plan.keep.top_k:
            return p, variant
        order = [("trait", "ascending"), ("neg_log10_p", "descending"), ("variant", "ascending")]
        best = pa.table({})
        for table in self._stored([name for name, _ in order]):
            best = pa.concat_tables([best, table] if best.num_columns else [table]).sort_by(order)
            traits = best["trait"].to_numpy()
            best = best.filter(
                np.arange(len(best)) - np.searchsorted(traits, traits) < self.plan.keep.top_k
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
