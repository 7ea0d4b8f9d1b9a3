"""A part: up to 16,384 variants of a shard, which are written and checkpointed together."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from manygwas.genotypes.source import LABELS
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.summaries import explained_share, histogram, peaks, reaching
from manygwas.layout import Layout
from manygwas.results.statistics import HISTOGRAM_BINS, f2_cut, t_cut
from manygwas.results.store import Store, joint_column, result_table
from manygwas.scan.backend import Backend
from manygwas.scan.engine import Tests
from manygwas.scan.filters import Keep, Outcome
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Shard
from manygwas.scan.summaries import Summary

STATUSES = [outcome.name.lower() for outcome in Outcome]


class Part:
    def __init__(
        self,
        layout: Layout,
        shard: Shard,
        number: int,
        variants: pa.Table,
        keep: Keep,
        bin_width: int,
    ) -> None:
        """`variants` are rows of the index, with their numbers in a column `variant`."""
        self.layout, self.shard, self.number = layout, shard, number
        self.variants, self.keep, self.bin_width = variants, keep, bin_width
        self.store = Store(layout.store, shard.key)
        self.outcomes: list[np.ndarray] = []
        self.hits: list[pa.Table] = []
        self.joint: list[tuple[int, np.ndarray, np.ndarray]] = []  # tier, share and eaf
        self.files: list[Path] = []

    def write_tile(self, number: int, panel: Panel, blocks: list[Tests], backend: Backend) -> None:
        host = backend.host
        with backend.stream():
            tests = Tests.joined(blocks)
        blocks.clear()  # only now, or their own streams could reuse them before they were copied
        with backend.stream():
            if panel.joint:
                share = explained_share(tests.t, float(panel.df[0]))
                self.joint.append((int(panel.joint), host(share), host(tests.by_pattern["eaf"][0])))
                return
            summary = self._summarise(tests.t, backend)
            self.add_hits(panel, tests.by_test, tests.by_pattern, backend)
            self.outcomes.append(host(tests.outcome))
            tile = self._tile(number, tests, backend)
        summary.save(path := self.layout.histogram(self.shard.name, self.number, number))
        self.files.append(path)
        if tile:
            path, numbers, arrays = tile
            compact = self.keep.store == "compact"
            self.store.write_tile(
                path, numbers, self.shard.cohort, panel.traits, arrays[0], arrays[1], compact
            )
            self.files.append(path)

    def _tile(
        self, number: int, tests: Tests, backend: Backend
    ) -> tuple[Path, pa.ChunkedArray, list[dict[str, np.ndarray]]] | None:
        """The dense tests to write, if any: where, of which variants, and their arrays."""
        place, numbers = (self.shard.name, self.number, number), self.variants["variant"]
        if self.keep.store != "hits":
            path, groups = self.store.tile(*place), [tests.by_test, tests.by_pattern]
        elif "kept" in self.variants.column_names:
            kept = np.flatnonzero(self.variants["kept"].to_numpy())
            path, numbers = self.layout.kept_tile(*place), numbers.take(kept)
            columns = backend.tensor(kept)
            by_test = {name: rows for name, rows in tests.by_test.items() if name in ("t", "se")}
            groups = [
                {name: rows[:, columns] for name, rows in group.items()}
                for group in (by_test, tests.by_pattern)
            ]
        else:
            return None
        return path, numbers, [{k: backend.host(v) for k, v in group.items()} for group in groups]

    def reselect_hits(self, number: int, panel: Panel) -> None:
        """From a tile of the full store, which is all that a new threshold takes."""
        if not panel.joint:
            path = self.store.tile(self.shard.name, self.number, number)
            by_test, by_pattern = (
                {name: torch.from_numpy(rows) for name, rows in group.items()}
                for group in self.store.read_tile(path, panel.traits, len(panel.df))
            )
            host = Backend(torch.device("cpu"), TorchProduct(False))
            self.add_hits(panel, by_test, by_pattern, host)

    def add_hits(
        self,
        panel: Panel,
        by_test: Mapping[str, Tensor],
        by_pattern: Mapping[str, Tensor],
        backend: Backend,
    ) -> None:
        """Chosen on the device by a cut on each statistic, so that p is computed only for them."""
        df, samples, host = panel.df[panel.pattern], panel.samples[panel.pattern], backend.host
        hit_p, places = self.keep.hit_p, []
        for name in (name for name in ("t", "t_int", "f_joint") if name in by_test):
            cut = backend.tensor(_cut(name, hit_p, tuple(df.tolist())))
            places.append(reaching(by_test[name], cut, self.keep.top_k * (name == "t")))
        chosen = places[0] if len(places) == 1 else torch.cat(places).unique(dim=0)
        rows, columns = chosen.unbind(1)
        patterns, traits = backend.tensor(panel.pattern)[rows], host(rows)
        values = {name: host(array[rows, columns]) for name, array in by_test.items()}
        values |= {name: host(array[patterns, columns]) for name, array in by_pattern.items()}
        values |= {"n": samples[traits], "df": df[traits], "scale": panel.scale[traits]}
        labels = self.variants.take(host(columns))
        table = result_table(labels, values, self.keep.methods)
        p = [
            table[name].to_numpy() for name in table.column_names if name.startswith("neg_log10_p")
        ]
        hit = np.fmax.reduce(p) >= -np.log10(hit_p)
        table = table.add_column(0, "trait", pa.array(panel.traits[traits]))
        table = table.add_column(0, "variant", labels["variant"]).append_column(
            "hit", pa.array(hit)
        )
        self.hits.append(table if self.keep.top_k else table.filter(hit))

    def write_hits(self) -> None:
        order = [("variant", "ascending"), ("trait", "ascending")]
        hits = pa.concat_tables(self.hits).sort_by(order)
        paths = [self.layout.part_hits(self.shard.name, self.number)]
        if self.keep.store == "hits":  # they are then the store, which must stand alone
            paths.append(self.store.hits(self.shard.name, self.number))
        for path in paths:
            self.store.write(path, hits)
        self.files += paths

    def write_variants(self) -> dict[str, int]:
        """Gives how many had each outcome."""
        outcome = np.max(self.outcomes, axis=0)
        table = self.variants.select(["variant", *LABELS])
        table = table.append_column("status", pa.array(STATUSES).take(outcome))
        eaf = np.full(len(table), np.nan, np.float32)  # in the first tier that tested the variant
        for tier in sorted({tier for tier, _, _ in self.joint}):
            shares, frequencies = zip(
                *(own[1:] for own in self.joint if own[0] == tier), strict=True
            )
            table = table.append_column(joint_column(tier), [share := np.sum(shares, axis=0)])
            eaf = np.where(np.isnan(eaf) & ~np.isnan(share), frequencies[0], eaf)
        if self.joint:
            table = table.append_column("joint_eaf", [eaf])
        self.files.append(self.store.variants(self.shard.name, self.number))
        self.store.write(self.files[-1], table)
        counts = np.bincount(outcome, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))

    def _summarise(self, t: Tensor, backend: Backend) -> Summary:
        bins, place = np.unique(
            self.variants["pos"].to_numpy() // self.bin_width, return_inverse=True
        )
        # On a CPU, a few traits at a time stay in the cache.
        runs, columns = (
            t.split(len(t) if backend.is_gpu else 2**17 // t.shape[1]),
            backend.tensor(place),
        )
        counts = torch.cat([histogram(run, HISTOGRAM_BINS) for run in runs])
        largest = torch.cat([peaks(run, columns, len(bins)) for run in runs])
        return Summary(backend.host(counts), bins, backend.host(largest))


@lru_cache(maxsize=1024)
def _cut(statistic: str, hit_p: float, df: tuple[int, ...]) -> np.ndarray:
    """As (traits, 1). Finding it takes longer than a GPU takes for a part."""
    left = np.array(df) if statistic == "t" else (np.array(df) - 1).clip(1)
    cut = f2_cut(hit_p, left) if statistic == "f_joint" else t_cut(hit_p, left)
    return cut.astype(np.float32)[:, None]
