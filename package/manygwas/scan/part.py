"""A part: up to 16,384 variants of a shard, gathered block by block and written together."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.genotypes.source import LABELS
from manygwas.layout import Layout
from manygwas.results.statistics import histogram, t_cut
from manygwas.results.store import Store, result_table
from manygwas.scan.engine import Tests
from manygwas.scan.filters import Outcome
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan, Shard
from manygwas.scan.summaries import write_histogram


@dataclass(frozen=True)
class Tile:
    """One panel's results on one part."""

    t: np.ndarray
    by_pattern: dict[str, np.ndarray]


class Part:
    def __init__(
        self, layout: Layout, plan: Plan, shard: Shard, number: int, variants: pa.Table
    ) -> None:
        """`variants` are rows of the index, with their numbers in a column `variant`."""
        self.plan, self.shard, self.number, self.variants = plan, shard, number, variants
        self.store, self.folder = Store(layout.store, plan.key), layout.shards / shard.name
        self.outcome = np.zeros(len(variants), np.int8)
        self.tiles: dict[int, Tile] = {}
        self.hits: list[pa.Table] = []
        self.files: list[Path] = []

    def add(self, panel: int, start: int, tests: Tests) -> None:
        if panel not in self.tiles:
            by_pattern = {name: self._buffer(rows) for name, rows in tests.by_pattern.items()}
            self.tiles[panel] = Tile(self._buffer(tests.t), by_pattern)
        tile, columns = self.tiles[panel], slice(start, start + len(tests.outcome))
        tile.t[:, columns] = tests.t
        for name, rows in tests.by_pattern.items():
            tile.by_pattern[name][:, columns] = rows
        np.maximum(self.outcome[columns], tests.outcome, out=self.outcome[columns])

    def write_tile(self, number: int, panel: Panel) -> None:
        tile, variants = self.tiles.pop(number), self.variants["variant"].to_numpy()
        path = self.store.tile(self.shard.name, self.number, number)
        self.store.write_tile(
            path, variants, self.shard.cohort, panel.traits, tile.t, tile.by_pattern
        )
        summary = self.folder / f"part{self.number}.panel{number}.histogram"
        write_histogram(summary, histogram(tile.t))
        self.hits.append(self._hits(tile, panel))
        self.files += [path, summary]

    def finish(self) -> Counter[str]:
        """Write the variants and the hits, and count the variants by outcome."""
        names = np.array([outcome.name.lower() for outcome in Outcome])
        table = self.variants.select(["variant", *LABELS])
        labels = self.store.variants(self.shard.name, self.number)
        self.store.write(labels, table.append_column("status", pa.array(names).take(self.outcome)))
        hits = pa.concat_tables(self.hits).sort_by(
            [("variant", "ascending"), ("trait", "ascending")]
        )
        self.files += [labels, self.folder / f"part{self.number}.hits.parquet"]
        self.store.write(self.files[-1], hits)
        counts = np.bincount(self.outcome, minlength=len(names))
        return Counter(dict(zip(names.tolist(), counts.tolist(), strict=True)))

    def _buffer(self, like: np.ndarray) -> np.ndarray:
        return np.empty((len(like), len(self.variants)), np.float32)

    def _hits(self, tile: Tile, panel: Panel) -> pa.Table:
        """Chosen by a cut on t, so that p is computed only for what is reported."""
        df, samples = panel.df[panel.pattern], panel.samples[panel.pattern]
        cut = t_cut(self.plan.hit_p, df).astype(np.float32)
        rows, columns = np.divmod(np.flatnonzero(np.abs(tile.t) >= cut[:, None]), tile.t.shape[1])
        labels = self.variants.take(columns)
        table = result_table(
            labels,
            tile.t[rows, columns],
            {
                name: values[panel.pattern[rows], columns]
                for name, values in tile.by_pattern.items()
            },
            {"n": samples[rows], "df": df[rows], "scale": panel.scale[rows]},
        )
        table = table.add_column(0, "trait", pa.array(panel.traits[rows]))
        table = table.add_column(0, "variant", labels["variant"])
        return table.filter(table["neg_log10_p"].to_numpy() >= -np.log10(self.plan.hit_p))
