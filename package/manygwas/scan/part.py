"""A part: up to 16,384 variants of a shard, which are written and checkpointed together."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from manygwas.genotypes.source import LABELS
from manygwas.kernels.summaries import histogram, select_hits
from manygwas.layout import Layout
from manygwas.results.statistics import HISTOGRAM_BINS, t_cut
from manygwas.results.store import Store, result_table
from manygwas.scan.backend import Backend
from manygwas.scan.engine import Tests
from manygwas.scan.filters import Outcome
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Shard
from manygwas.scan.summaries import write_histogram

STATUSES = [outcome.name.lower() for outcome in Outcome]


class Part:
    def __init__(
        self, layout: Layout, shard: Shard, number: int, variants: pa.Table, hit_p: float
    ) -> None:
        """`variants` are rows of the index, with their numbers in a column `variant`."""
        self.layout, self.shard, self.number = layout, shard, number
        self.variants, self.hit_p = variants, hit_p
        self.store = Store(layout.store, shard.key)
        self.outcomes: list[np.ndarray] = []
        self.hits: list[pa.Table] = []
        self.files: list[Path] = []

    def write_tile(self, number: int, panel: Panel, blocks: list[Tests], backend: Backend) -> None:
        path = self.store.tile(self.shard.name, self.number, number)
        summary = self.layout.histogram(self.shard.name, self.number, number)
        with backend.stream():
            tests = Tests.joined(blocks)
            blocks.clear()
            # On a CPU, a few traits at a time stay in the cache.
            runs = tests.t.split(len(tests.t) if backend.is_gpu else 2**17 // len(self.variants))
            counts = backend.host(torch.cat([histogram(run, HISTOGRAM_BINS) for run in runs]))
            self.add_hits(panel, tests.t, tests.by_pattern, backend)
            self.outcomes.append(backend.host(tests.outcome))
            t = backend.host(tests.t)
            by_pattern = {name: backend.host(rows) for name, rows in tests.by_pattern.items()}
        numbers = self.variants["variant"].to_numpy()
        self.store.write_tile(path, numbers, self.shard.cohort, panel.traits, t, by_pattern)
        write_histogram(summary, counts)
        self.files += [path, summary]

    def reselect_hits(self, number: int, panel: Panel) -> None:
        """From a stored tile, which is all that a new threshold takes."""
        path = self.store.tile(self.shard.name, self.number, number)
        t, by_pattern = self.store.read_tile(path, panel.traits, len(panel.df))
        tensors = {name: torch.from_numpy(rows) for name, rows in by_pattern.items()}
        self.add_hits(panel, torch.from_numpy(t), tensors, Backend(torch.device("cpu"), False))

    def add_hits(
        self, panel: Panel, t: Tensor, by_pattern: Mapping[str, Tensor], backend: Backend
    ) -> None:
        """Chosen on the device by a cut on t, so that p is computed only for what is reported."""
        df, samples = panel.df[panel.pattern], panel.samples[panel.pattern]
        rows, columns = select_hits(t, backend.column(t_cut(self.hit_p, df)).float())
        patterns = backend.tensor(panel.pattern)[rows]
        values = {name: backend.host(all_[patterns, columns]) for name, all_ in by_pattern.items()}
        found, traits = backend.host(t[rows, columns]), backend.host(rows)
        labels = self.variants.take(backend.host(columns))
        constants = {"n": samples[traits], "df": df[traits], "scale": panel.scale[traits]}
        table = result_table(labels, found, values, constants)
        table = table.add_column(0, "trait", pa.array(panel.traits[traits]))
        table = table.add_column(0, "variant", labels["variant"])
        self.hits.append(table.filter(table["neg_log10_p"].to_numpy() >= -np.log10(self.hit_p)))

    def write_hits(self) -> None:
        order = [("variant", "ascending"), ("trait", "ascending")]
        self.files.append(self.layout.part_hits(self.shard.name, self.number))
        self.store.write(self.files[-1], pa.concat_tables(self.hits).sort_by(order))

    def write_variants(self) -> dict[str, int]:
        """Gives how many had each outcome."""
        outcome = np.max(self.outcomes, axis=0)
        table = self.variants.select(["variant", *LABELS])
        self.files.append(self.store.variants(self.shard.name, self.number))
        status = pa.array(STATUSES).take(outcome)
        self.store.write(self.files[-1], table.append_column("status", status))
        counts = np.bincount(outcome, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))
