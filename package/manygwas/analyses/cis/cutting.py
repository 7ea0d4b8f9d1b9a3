"""Cutting the planned traits into shards and parts, by what they cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.tables import OK
from manygwas.config import Config
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of

SHARD_SECONDS, MAX_SHARDS, SHARD_TRAITS = 300, 5000, 20_000
# A part is what a kill can lose. It has enough traits to keep the threads busy, unless their
# windows, which it holds until the elastic net has been fitted, take too much memory.
PART_SECONDS, FEWEST_TRAITS, MOST_TRAITS, HELD_CELLS = 60, 16, 4096, 2**24
USUAL_CELLS = 128 * 1500  # donors x variants of the window that was timed


@dataclass(frozen=True)
class Shard:
    edges: list[int]  # of its parts, among the rows of the planned units


def mixed_mb(donors: int) -> int:
    """Two relationship matrices, four sets of eigenvectors, and the room to make one more."""
    return 500 + 80 * donors**2 // 2**20


class Workload:
    """Its arrays have a value for each piece of traits that share a window."""

    def __init__(self, units: pa.Table, donors: int, config: Config) -> None:
        self.settings, self.donors, self.is_mixed = config.section(Cis), donors, config.is_mixed
        self.edges = run_edges(units["piece"].to_numpy())
        starts, usable = self.edges[:-1], units["status"].to_numpy() == OK
        self.variants = (units["last"].to_numpy() - units["first"].to_numpy())[starts]
        self.traits = np.add.reduceat(usable, starts) * (self.variants > 0)
        self.ragged = np.add.reduceat(usable & (units["n"].to_numpy() < donors), starts)
        self.size = (self.traits > 0) * self.variants * donors / USUAL_CELLS

    def window_seconds(self) -> np.ndarray:
        settings, donors, size = self.settings, self.donors, self.size
        shared = size * 0.005 * max(1, donors / 500)
        each = size * 5e-6 * (settings.permutations + 100)
        if self.is_mixed:
            each += size * (0.01 + 0.025 * donors / 500)
            shared += self.ragged * 4e-10 * donors**3  # each needs eigenvectors of its own
        if "elastic_net" in settings.features:
            screened = np.minimum(1, settings.elastic_net.screen / self.variants.clip(1))
            each += size * (0.05 + 0.6 * screened)
            # With few variants for the donors, a path goes on to tiny penalties, and is slow.
            each += 2 * (self.variants < 3 * donors)
        return shared + self.traits * each

    def chain_seconds(self) -> np.ndarray:
        iterations = self.settings.bslmm.burn_in + self.settings.bslmm.iterations
        return self.traits * self.size * iterations * 5e-5

    def tasks(self, seconds: np.ndarray, inputs: object) -> Iterator[Task]:
        """`inputs` is all that they depend on, beyond their step's settings."""
        settings, rows = self.settings, np.diff(self.edges)
        shard = self.edges[:-1] // (settings.shard_traits or SHARD_TRAITS)
        if not settings.shard_traits:
            shard = shard + _before(seconds) // max(SHARD_SECONDS, seconds.sum() / MAX_SHARDS)
        shares = np.minimum(seconds / PART_SECONDS, rows / FEWEST_TRAITS).clip(rows / MOST_TRAITS)
        if "elastic_net" in settings.features:
            shares = shares.clip(self.size * USUAL_CELLS / HELD_CELLS)
        donor_bytes = 160 * int(self.variants.max()) + 32 * settings.permutations
        mem_mb = self.donors * donor_bytes // 2**20 + self.is_mixed * mixed_mb(self.donors)
        for number, (first, last) in enumerate(pairwise(run_edges(shard)), 1):
            parts = first + run_edges(_before(shares[first:last]) // 1)
            spec, cost = Shard(self.edges[parts].tolist()), Cost(seconds[first:last].sum(), mem_mb)
            yield Task(f"{number:04d}", digest_of([inputs, spec]), spec, cost)


def _before(amounts: np.ndarray) -> np.ndarray:
    return np.r_[0, amounts[:-1].cumsum()]


def run_edges(labels: np.ndarray) -> np.ndarray:
    """Of the runs of equal ones."""
    return np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
