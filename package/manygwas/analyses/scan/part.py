"""A part: up to 16,384 variants of a shard, which are written and checkpointed together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.pieces import read_pieces, write_piece
from manygwas.analyses.scan.plan import Plan, Shard
from manygwas.analyses.scan.summaries import Summary
from manygwas.compute.backend import Backend
from manygwas.compute.engine import Tests
from manygwas.compute.filters import Outcome, furthest
from manygwas.compute.panel import Panel
from manygwas.compute.statistics import HISTOGRAM_BINS, f2_cut, t_cut
from manygwas.genotypes.source import LABELS
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.summaries import explained_share, histogram, peaks, reaching
from manygwas.store.tiles import BY_PATTERN, BY_TEST, Store, joint_column, result_table
from manygwas.system.files import digest_of

STATUSES = [outcome.name.lower() for outcome in Outcome]
JOINT = "joint"


@dataclass(frozen=True)
class Part:
    """What it writes of one panel needs no other, so that further panels leave it standing."""

    shard: Shard
    number: int
    variants: pa.Table  # rows of the index, with their numbers in a column `variant`
    plan: Plan
    numbers: np.ndarray  # by a trait's place: its number in the store

    def write_tile(
        self, number: int, panel: Panel, blocks: list[Tests], backend: Backend, out: ScanLayout
    ) -> None:
        host, place = backend.host, (self.shard.name, self.number, number)
        with backend.stream():
            tests = Tests.joined(blocks)
        blocks.clear()  # only now, or their own streams could reuse them before they were copied
        with backend.stream():
            if panel.joint:
                share = host(explained_share(tests.t, float(panel.df[0])))
                both = np.stack([share, host(tests.by_pattern["eaf"][0])])
                nothing = np.zeros(0)
                return Summary(nothing, nothing, nothing, both).save(out.beside_tile(*place, JOINT))
            summary = self._summarise(tests, backend)
            hits = self._hits(panel, tests.by_test, tests.by_pattern, backend)
            variants, arrays = self._dense(tests, backend)
        summary.save(out.beside_tile(*place, "histogram"))
        write_piece(self._hits_path(number, out), hits)
        if arrays:
            store, kind = self._store(number, out), self.plan.keep.store
            path = out.beside_tile(*place, "kept.parquet") if kind == "hits" else store.tile(*place)
            traits, cohort = self.numbers[panel.traits], self.shard.cohort
            by_test, by_pattern = arrays
            store.write_tile(path, variants, cohort, traits, by_test, by_pattern, kind == "compact")

    def _store(self, number: int, layout: ScanLayout) -> Store:
        key = self.plan.cohorts[self.shard.cohort].keys[number]
        return Store(layout.store, self.shard.key).of_panel(key)

    def _dense(self, tests: Tests, backend: Backend) -> tuple[pa.ChunkedArray, list[dict]]:
        """The variants whose tests are all stored, and if any, their arrays by test and pattern."""
        numbers, groups = self.variants["variant"], [tests.by_test, tests.by_pattern]
        if self.plan.keep.store == "hits":
            if "kept" not in self.variants.column_names:
                return numbers[:0], []
            kept = np.flatnonzero(self.variants["kept"].to_numpy())
            numbers, columns = numbers.take(kept), backend.tensor(kept)
            groups[0] = {name: rows for name, rows in tests.by_test.items() if name in ("t", "se")}
            groups = [{name: rows[:, columns] for name, rows in one.items()} for one in groups]
        return numbers, [{name: backend.host(rows) for name, rows in one.items()} for one in groups]

    def select_again(self, number: int, panel: Panel, tile: Path, out: ScanLayout) -> None:
        """From a tile of the full store, which is all that a new threshold takes."""
        traits, patterns = self.numbers[panel.traits].tolist(), range(len(panel.df))
        stored = self._store(number, out).read_tile(tile, traits, patterns)
        by_test, by_pattern = (
            {name: torch.from_numpy(stored[name]) for name in names if name in stored}
            for names in (BY_TEST, BY_PATTERN)
        )
        host = Backend(torch.device("cpu"), TorchProduct(False))
        write_piece(self._hits_path(number, out), self._hits(panel, by_test, by_pattern, host))

    def _hits_path(self, number: int, layout: ScanLayout) -> Path:
        ending = f"{digest_of(self.plan.keep.selection)}.hits"
        return layout.beside_tile(self.shard.name, self.number, number, ending)

    def _hits(
        self,
        panel: Panel,
        by_test: Mapping[str, Tensor],
        by_pattern: Mapping[str, Tensor],
        backend: Backend,
    ) -> pa.Table:
        """Chosen on the device by a cut on each statistic, so that p is computed only for them."""
        df, samples, host = panel.df[panel.pattern], panel.samples[panel.pattern], backend.host
        hit_p, places = self.plan.keep.hit_p, []
        for name in (name for name in ("t", "t_int", "f_joint") if name in by_test):
            cut = backend.tensor(_cut(name, hit_p, tuple(df.tolist())))
            places.append(reaching(by_test[name], cut, self.plan.keep.top_k * (name == "t")))
        chosen = places[0] if len(places) == 1 else torch.cat(places).unique(dim=0)
        rows, columns = chosen.unbind(1)
        patterns, traits = backend.tensor(panel.pattern)[rows], host(rows)
        values = {name: host(array[rows, columns]) for name, array in by_test.items()}
        values |= {name: host(array[patterns, columns]) for name, array in by_pattern.items()}
        values |= {"n": samples[traits], "df": df[traits], "scale": panel.scale[traits]}
        if self.plan.refit:  # a binary trait has none, and all hits go in one table
            values.setdefault("lrt", np.full(len(traits), np.nan))
        labels = self.variants.take(host(columns))
        table = result_table(labels, values, methods=True)
        names = ("neg_log10_p", "neg_log10_p_int", "neg_log10_p_joint")
        p = [table[name].to_numpy() for name in names if name in table.column_names]
        hit = np.fmax.reduce(p) >= -np.log10(hit_p)
        table = table.add_column(0, "trait", pa.array(self.numbers[panel.traits[traits]]))
        table = table.add_column(0, "variant", labels["variant"]).append_column("hit", [hit])
        return table if self.plan.keep.top_k else table.filter(hit)

    def join(
        self,
        panels: Mapping[int, int],
        locate: Callable[[Path], Path],
        layout: ScanLayout,
        out: ScanLayout,
    ) -> dict[str, int]:
        """Write what spans the panels, which come with their tiers of the joint test, or 0.

        Gives how many variants had each outcome.
        """

        def summaries(tier: int) -> list[np.ndarray]:
            place, ending = (self.shard.name, self.number), JOINT if tier else "histogram"
            paths = (layout.beside_tile(*place, n, ending) for n in panels if panels[n] == tier)
            return [Summary.load(locate(path)).variants for path in paths]

        paths = (locate(self._hits_path(n, layout)) for n, tier in panels.items() if not tier)
        self._write_hits(pa.concat_tables(read_pieces(paths)), out)
        outcome = furthest(np.stack(summaries(0)))
        table = self.variants.select(["variant", *LABELS])
        table = table.append_column("status", pa.array(STATUSES).take(outcome))
        eaf = np.full(len(table), np.nan, np.float32)  # in the first tier that tested the variant
        for tier in (tiers := sorted(set(panels.values()) - {0})):
            shares, frequencies = np.swapaxes(summaries(tier), 0, 1)
            table = table.append_column(joint_column(tier), [share := shares.sum(axis=0)])
            eaf = np.where(np.isnan(eaf) & ~np.isnan(share), frequencies[0].astype(np.float32), eaf)
        if tiers:
            table = table.append_column("joint_eaf", [eaf])
        store = Store(out.store, self.shard.key)
        store.write(store.variants(self.shard.name, self.number), table)
        counts = np.bincount(outcome, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))

    def _write_hits(self, hits: pa.Table, out: ScanLayout) -> None:
        """The merge knows a trait by its place, and the store by its number."""
        places = np.zeros(self.numbers.max() + 1, np.int64)
        places[self.numbers] = np.arange(len(self.numbers))
        numbers, store = hits["trait"].to_numpy(), Store(out.store, self.shard.hits_key)
        contigs = self.shard.contigs_of(hits)
        order = np.lexsort((places[numbers], hits["variant"].to_numpy(), contigs))
        hits = hits.take(order).drop_columns([] if self.plan.keep.methods else ["method"])
        if self.plan.keep.store == "hits":
            store.write(store.hits(self.shard.name, self.number), hits)
        hits = hits.set_column(1, "trait", [places[numbers[order]]])
        store.write(out.part_hits(self.shard.name, self.number), hits)

    def _summarise(self, tests: Tests, backend: Backend) -> Summary:
        t, stretches = tests.t, self.variants["pos"].to_numpy() // self.plan.bin_width
        contigs, count = self.shard.contigs_of(self.variants), len(self.shard.chromosomes)
        bins, place = np.unique(stretches.astype(np.int64) * count + contigs, return_inverse=True)
        # On a CPU, a few traits at a time stay in the cache.
        runs = t.split(len(t) if backend.is_gpu else 2**17 // t.shape[1])
        columns = backend.tensor(place)
        counts = torch.cat([histogram(run, HISTOGRAM_BINS) for run in runs])
        largest = torch.cat([peaks(run, columns, len(bins)) for run in runs])
        host = backend.host
        return Summary(host(counts), bins, host(largest), host(tests.outcome))


@lru_cache(maxsize=1024)
def _cut(statistic: str, hit_p: float, df: tuple[int, ...]) -> np.ndarray:
    """As (traits, 1). Finding it takes longer than a GPU takes for a part."""
    left = np.array(df) if statistic == "t" else (np.array(df) - 1).clip(1)
    cut = f2_cut(hit_p, left) if statistic == "f_joint" else t_cut(hit_p, left)
    return cut.astype(np.float32)[:, None]
