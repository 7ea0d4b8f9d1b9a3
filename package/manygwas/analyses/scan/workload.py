"""What scanning a cohort takes in time, memory and disk."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.prepare.records import CohortRecord
from manygwas.compute.filters import Keep
from manygwas.compute.gpu_needs import GPU_BLOCK_BYTES, GPU_BLOCK_VARIANTS, GpuNeeds
from manygwas.compute.statistics import HISTOGRAM_BINS
from manygwas.steps.tasks import Cost
from manygwas.store.tiles import PART_VARIANTS

# Cautious speeds for one core: multiply-adds of one limb, and the statistics of one test.
LIMB_PRODUCTS_PER_SECOND = 2e11
TESTS_PER_SECOND = 3e7
# A dosage has two or three limbs of its own, and takes longer to decode.
DOSAGE_SLOWDOWN = 3
# For each sample, in all the blocks of hard calls that four threads have in hand.
BLOCK_BYTES = 5000
# Blocks for the difference product are taller, up to a limit. With no LD they take this much.
LINKED_BLOCK_BYTES, MOST_LINKED_BYTES = 12_000, 3 * 2**29
LABEL_BYTES, HIT_BYTES = 30, 100
# A GPU against one core, and a fast disk.
GPU_SPEEDUP, DISK_BYTES_PER_SECOND = 100, 2e9


@dataclass(frozen=True)
class Feeding:
    """What it takes to bring a kind of genotype to a GPU."""

    threads: int
    seconds: float  # of one core, to decode one
    size: float  # in bytes, in a block
    stored: float  # in bytes, in its file


CALLS, DOSAGES = Feeding(16, 7e-10, 0.25, 0.25), Feeding(48, 3.7e-9, 4, 1)


@dataclass(frozen=True)
class Workload:
    passes: list[list[int]]  # the panels that are held in memory together
    base_mb: int
    samples: int
    hard_call_seconds: float  # for one variant
    traits: int
    patterns: int
    interaction: bool
    modelled: int  # traits with a null model
    factor_seconds: float  # to set up a shard's exact tests
    host_seconds: float  # the part of `hard_call_seconds` that a GPU leaves to the host
    genotyped: int  # samples in the file
    tile_bytes: int  # for one variant, in the largest panel

    @staticmethod
    def of(cohort: CohortRecord, numbers: Iterable[int], interaction: bool) -> "Workload":
        """Of some of a cohort's panels."""
        samples, panels = cohort.samples, {number: cohort.panels[number] for number in numbers}
        basis_limbs = 3 * (1 + sum(column["status"] == "kept" for column in cohort.covariates))
        # Enough for thousands of traits, so that decoding again is a small part of a further pass.
        budget = int(np.clip(2**14 * samples, 2**29, 2**33))
        passes: list[list[int]] = []
        held: list[int] = []
        seconds = factors = on_host = 0.0
        tile_bytes = 0
        for number, panel in panels.items():
            limbs = samples * (2 * panel.traits + panel.patterns)
            limbs += basis_limbs * panel.gathered
            size = limbs + 4 * PART_VARIANTS * (panel.traits + 3 * panel.patterns)
            if panel.kind != "least-squares":
                size += 5 * PART_VARIANTS * panel.traits
            if panel.kind == "binary":  # weights, float64 arrays, and the corrections
                size += panel.traits * samples * (50 + basis_limbs)
                limbs += panel.traits * samples * (200 + basis_limbs)
            if panel.kind != "least-squares" and cohort.exact:
                rows = panel.exact_rows
                size, limbs = size + samples * (2 * rows + 20 * samples), limbs + 6 * samples * rows
                factors += 16 * samples**2 * rows / LIMB_PRODUCTS_PER_SECOND
            if interaction:  # float64 traits and variances, three more arrays, and float64 products
                size += panel.traits * (16 * samples + 12 * PART_VARIANTS)
                products = panel.traits + 4 * basis_limbs * panel.patterns
                products *= samples * 60
                limbs, on_host = limbs + products, on_host + products / LIMB_PRODUCTS_PER_SECOND
            is_plain = panel.patterns == 1 and panel.kind == "least-squares"
            by_test = (4 if is_plain else 16) + 12 * interaction
            tile_bytes = max(tile_bytes, by_test * panel.traits)
            if not passes or held[-1] + size > budget:
                passes.append([])
                held.append(0)
            passes[-1].append(number)
            held[-1] += size
            seconds += limbs / LIMB_PRODUCTS_PER_SECOND + panel.traits / TESTS_PER_SECOND
        seconds += len(passes) * samples * (100 + basis_limbs) / LIMB_PRODUCTS_PER_SECOND
        # Twice a pass: the float32 fallback doubles the limbs, and passes overlap as they change.
        working = 2 * max(held, default=0) + samples * 16 * basis_limbs
        tested = [panel for panel in panels.values() if not panel.joint]
        traits, patterns = sum(one.traits for one in tested), sum(one.patterns for one in tested)
        modelled = sum(panel.traits for panel in tested if panel.kind != "least-squares")
        base_mb = 3000 + working // 2**20
        return Workload(
            passes,
            base_mb,
            samples,
            seconds,
            traits,
            patterns,
            interaction,
            modelled,
            factors,
            on_host,
            cohort.account.genotyped,
            tile_bytes,
        )

    @property
    def least(self) -> int:
        """Variants in a shard of the default size."""
        return PART_VARIANTS if self.factor_seconds else 1024

    def cost(self, variants: int, has_dosages: bool, keep: Keep) -> Cost:
        linked = min(self.samples * LINKED_BLOCK_BYTES, MOST_LINKED_BYTES)
        blocks = max(self.samples * BLOCK_BYTES, linked) * (3 if has_dosages else 1)
        return Cost(
            self.seconds(variants, has_dosages),
            self.base_mb + (blocks + self._hit_bytes(variants, keep)) // 2**20,
            self.disk_bytes(variants, has_dosages, keep),
            self.gpu_needs(variants, has_dosages, keep),
        )

    def gpu_needs(self, variants: int, has_dosages: bool, keep: Keep) -> GpuNeeds:
        feeding, part = DOSAGES if has_dosages else CALLS, min(variants, PART_VARIANTS)
        row = self.genotyped * feeding.size
        block = max(min(GPU_BLOCK_BYTES, part * row), GPU_BLOCK_VARIANTS * row)
        genotypes = variants * self.genotyped * len(self.passes)
        tests = variants * (self.host_seconds + self.traits / TESTS_PER_SECOND)
        moved = genotypes * feeding.stored + self.disk_bytes(variants, has_dosages, keep)
        return GpuNeeds(
            most_threads=feeding.threads,
            base_mb=self.base_mb + self._hit_bytes(variants, keep) // 2**20,
            block_mb=math.ceil(2 * block / 2**20),  # twice, for rounding and scratch copies
            tile_mb=math.ceil(3 * part * self.tile_bytes / 2**20),
            device_seconds=self.seconds(variants, has_dosages) / GPU_SPEEDUP,
            host_seconds=genotypes * feeding.seconds + tests,
            disk_seconds=moved / DISK_BYTES_PER_SECOND,
        )

    def _hit_bytes(self, variants: int, keep: Keep) -> int:
        """A part's hits are sorted in memory, which matters only when `hit_p` is lax."""
        hits = min(variants, PART_VARIANTS) * keep.hit_p + keep.top_k
        return int(4 * HIT_BYTES * self.traits * hits)

    def seconds(self, variants: int, has_dosages: bool) -> float:
        each = self.hard_call_seconds * (DOSAGE_SLOWDOWN if has_dosages else 1)
        return self.factor_seconds + variants * each

    def disk_bytes(self, variants: int, has_dosages: bool, keep: Keep) -> int:
        """The store, the summaries, and the hits that chance alone gives."""
        by_test = (2 if keep.store == "compact" else 4) + 12 * self.interaction
        tiles = by_test * self.traits + 4 * (2 + has_dosages) * self.patterns
        tiles += by_test * self.modelled
        parts = -(-variants // PART_VARIANTS)
        summaries = min(variants, HISTOGRAM_BINS * parts) + 4 * min(variants, 1400 + parts)
        hits = min(variants, keep.hit_p * variants + keep.top_k * parts) * 2 * HIT_BYTES
        dense = 0 if keep.store == "hits" else tiles
        return int(variants * (dense + LABEL_BYTES) + self.traits * (summaries + hits))
