"""One real shard of the seed shape, set up with only torch, NumPy and pyarrow."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from manygwas.layout import Layout

from manygwas.analyses.prepare.prepared import PreparedCohort
from manygwas.analyses.scan.plan import Plan, Shard
from manygwas.analyses.scan.shard import ShardJob
from manygwas.compute.filters import Filters, Keep
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.genotypes.files import find_genotypes
from manygwas.genotypes.index import index_variants, read_index
from manygwas.system.files import write_json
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


def prepare(layout: Layout, inputs: Inputs, missing: float, traits: int = TRAITS) -> None:
    random, positions = np.random.default_rng(1), np.arange(inputs.samples)
    values = random.normal(size=(traits, inputs.samples))
    values[random.random(values.shape) < missing] = np.nan
    covariates = Covariates.of(random.normal(size=(inputs.covariates, inputs.samples)), [])[0]
    panel = build_panel(values, 0, covariates, Dither.of(1, positions))
    assert panel is not None
    cohort = PreparedCohort(layout.cohort(0))
    cohort.save(positions, positions % 2 == 0, covariates)
    panel.save(cohort.panel(0))
    np.save(cohort.residuals, values.T)
    write_json(layout.prep, {})


def shard_of(layout: Layout, genotypes: Path, threads: int) -> ShardJob:
    """Of all the file's variants, against the panel that `prepare` left."""
    index_variants(layout, find_genotypes([str(genotypes)], None, None, "bgen")[0], 22)
    count = read_index(layout)[0].variants
    Plan(
        key="",
        seed=1,
        keep=Keep(),
        screen_p=None,
        interaction=False,
        bin_width=2**20,
        bins={},
        filters=Filters(5, 0, 0.1),
        passes=[[[0]]],
        shards=[Shard("chr1-0001", "key", "1", 0, 0, count, 0, 0, count - 1, 0)],
        is_mixed=False,
        nulls=[],
        genotype_files=[[]],
        dropped={},
        digests={},
        warnings=[],
    ).save(layout)
    np.save(layout.shard_numbers(0), np.zeros(count, np.int32))
    return ShardJob(layout, "chr1-0001", threads, {})
