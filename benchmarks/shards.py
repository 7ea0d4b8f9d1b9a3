"""One real shard of the seed shape, set up with only torch, NumPy and pyarrow."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import CohortPlan, Plan, Scanned, Shard
from manygwas.analyses.scan.shard import ShardScan
from manygwas.analyses.scan.steps import SCAN
from manygwas.compute.backend import Backend
from manygwas.compute.filters import Filters, Keep
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.genotypes.files import find_genotypes
from manygwas.genotypes.index import index_variants
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import Job, Worker
from manygwas.steps.tasks import Task
from manygwas.system.files import write_json
from manygwas.tables import text
from synthetic import Inputs

TRAITS, GENOME = 512, 8_931_083
RAGGED = 0.05  # of the samples, which each trait lacks
# How to make each format, and the seconds that TorchGWAS reports for it on an H100.
FORMATS: dict[str, tuple[Callable[[Inputs, int], Path], float]] = {
    "BED": (Inputs.bed, 28.46),
    "hard-call PGEN": (Inputs.pgen, 29.13),
    "BGEN": (Inputs.bgen, 51.48),
    "dosage PGEN": (Inputs.dosage_pgen, 58.95),
}


def prepare(layout: ScanLayout, inputs: Inputs, missing: float, traits: int = TRAITS) -> None:
    random, positions = np.random.default_rng(1), np.arange(inputs.samples)
    values = random.normal(size=(traits, inputs.samples))
    values[random.random(values.shape) < missing] = np.nan
    covariates = Covariates.of(random.normal(size=(inputs.covariates, inputs.samples)), [])[0]
    panel = build_panel(values, 0, covariates, Dither.of(1, positions))
    assert panel is not None
    cohort = layout.cohort(0)
    cohort.save(positions, positions % 2 == 0, covariates)
    panel.save(cohort.panel(0))
    np.save(cohort.residuals, values.T)
    np.save(layout.trait_numbers, np.arange(traits))


def shard_of(layout: ScanLayout, genotypes: Path, threads: int) -> ShardScan:
    """Of all the file's variants, against the panel that `prepare` left."""
    # The variant tables are plain text, and a GPU's machine may lack xopen.
    with mock.patch.object(text, "_reads", lambda path, name: (path.read_bytes(), b"")):
        files = find_genotypes([str(genotypes)], None, None, "bgen")[0]
        index_variants(layout.index.parent, files, 22)
    count, cohorts = layout.files()[0].variants, [CohortPlan({0: "panel"}, [[0]], {}, {})]
    shard = Shard("chr1-0001", "key", "key", "1", 0, 0, -1, count, 0, 0, count - 1)
    write_json(layout.plan, Plan("", 1, Keep(), Filters(5, 0, 0.1), cohorts, 2**20))
    write_json(Task.path(layout, SCAN, shard.name), Task(shard.name, "key", shard))
    write_json(layout.attempt, Attempt({}, "", {SCAN.planner: 1}))
    np.save(layout.shard_numbers(0), np.zeros(count, np.int32))
    no_config: Any = None
    return ShardScan(Job(Worker({}, SCAN, no_config, layout, threads), shard.name))


def scan_again(scan: ShardScan, backend: Backend) -> dict[int, Scanned]:
    """As if for the first time, but with the panel loaded."""
    scan.job.journal.keep([])
    return scan.scan({part: {0} for part in range(scan.shard.parts)}, backend)
