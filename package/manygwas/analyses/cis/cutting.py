"""Cutting the planned traits into shards and parts, by what they cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.splits import uses_gram
from manygwas.analyses.cis.steps import NET_THREADS
from manygwas.analyses.cis.tables import OK
from manygwas.config import Config
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of

SHARD_SECONDS, MAX_SHARDS, SHARD_TRAITS = 300, 5000, 20_000
# A part is what a kill can lose. It has enough traits to keep the threads busy. If their windows,
# which it holds until the elastic net has been fitted, take much memory, it has just one a thread.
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

    def test_seconds(self, permutations: int | None = None) -> np.ndarray:
        """Of the best variants and the permutations, with the kinship."""
        donors, size = self.donors, self.size
        permutations = self.settings.permutations if permutations is None else permutations
        kinship = 1e-5 * np.minimum(donors, self.variants)
        group = size * (0.005 + 0.02 * min(1, donors / 500) + kinship)
        # A trait with missing values has a kinship and permutations of its own.
        shared = group + self.ragged * (group + 2e-8 * donors * permutations)
        each = size * 5e-6 * (permutations + 100)
        if self.is_mixed:
            each += size * (0.01 + 0.025 * donors / 500)
            shared += self.ragged * 4e-10 * donors**3  # each needs eigenvectors of its own
        return shared + self.traits * each

    def pair_seconds(self) -> np.ndarray:
        return self.test_seconds(0) + self.traits * self.variants * 3e-6

    def window_seconds(self) -> np.ndarray:
        settings, donors, size, each = self.settings, self.donors, self.size, np.zeros(1)
        if "elastic_net" in settings.features:
            kept = np.minimum(self.variants, settings.elastic_net.screen)
            sums = donors * (4e-8 * self.variants + 1.2e-10 * kept**2)
            on_donors = size * (0.05 + 0.6 * kept / self.variants.clip(1))
            on_donors += 0.5 * (self.variants < 3 * donors)  # such paths converge slowly
            each = np.where(uses_gram(kept, donors), sums + 0.15 + kept / 1300, on_donors)
        return self.test_seconds() + self.traits * each

    def chain_seconds(self) -> np.ndarray:
        iterations = self.settings.bslmm.burn_in + self.settings.bslmm.iterations
        return self.traits * self.size * iterations * 5e-5

    def memory_mb(self) -> int:
        settings, donors, variants = self.settings, self.donors, int(self.variants.max())
        # Copies of the window, four sets of permutations, and Haseman-Elston's probes.
        needed = donors * (120 * variants + 32 * settings.permutations + 16_000)
        needed += 8 * settings.permutations * int(self.traits.max())  # each trait's strongest tests
        kept = min(variants, settings.elastic_net.screen)
        if "elastic_net" in settings.features and uses_gram(kept, donors):
            needed += NET_THREADS * 52 * kept**2  # two Gram matrices a fold, and a few more
        related_mb = mixed_mb(donors) + 40 * donors * variants // 2**20
        return needed // 2**20 + self.is_mixed * related_mb

    def tasks(self, seconds: np.ndarray, inputs: object) -> Iterator[Task]:
        """`inputs` is all that they depend on, beyond their step's settings."""
        settings, rows = self.settings, np.diff(self.edges)
        shard = self.edges[:-1] // (settings.shard_traits or SHARD_TRAITS)
        if not settings.shard_traits:
            shard = shard + _before(seconds) // max(SHARD_SECONDS, seconds.sum() / MAX_SHARDS)
        shares = np.minimum(seconds / PART_SECONDS, rows / FEWEST_TRAITS).clip(rows / MOST_TRAITS)
        if "elastic_net" in settings.features:
            shares = shares.clip(np.minimum(self.size * USUAL_CELLS / HELD_CELLS, 1 / NET_THREADS))
        mem_mb = self.memory_mb()
        for number, (first, last) in enumerate(pairwise(run_edges(shard)), 1):
            parts = first + run_edges(_before(shares[first:last]) // 1)
            spec, cost = Shard(self.edges[parts].tolist()), Cost(seconds[first:last].sum(), mem_mb)
            yield Task(f"{number:04d}", digest_of([inputs, spec]), spec, cost)


def _before(amounts: np.ndarray) -> np.ndarray:
    return np.r_[0, amounts[:-1].cumsum()]


def run_edges(labels: np.ndarray) -> np.ndarray:
    """Of the runs of equal ones."""
    return np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
