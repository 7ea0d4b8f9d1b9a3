"""The tables of hits, streamed from the shards a part at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.genotypes.source import LABELS
from manygwas.layout import Layout
from manygwas.results.statistics import neg_log10_p_of_f
from manygwas.results.store import Store, in_column_order, is_reported
from manygwas.scan.plan import Plan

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
            rank = cohort["multivariate"]["rank"]
            df = cohort["multivariate"]["df"] + 1 - rank
            share = table["joint_r2"].to_numpy().clip(max=1 - 1e-15)
            f = share / (1 - share) * df / rank
            p, same = neg_log10_p_of_f(f, rank, df), np.ones(len(table), int)
            columns = {name: table[name] for name in LABELS} | {"eaf": table["joint_eaf"]}
            columns |= {"n": cohort["samples"] * same, "rank": rank * same, "r2": share, "f": f}
            found = pa.table(columns | {"neg_log10_p": p}).filter(
                p >= -np.log10(self.plan.keep.hit_p)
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
