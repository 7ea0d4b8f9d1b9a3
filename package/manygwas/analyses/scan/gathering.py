"""What any merge writes beside the tiles: the traits' constants, the index and the plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.scan.distributions import Distributions, genome_bins
from manygwas.analyses.scan.hits import MergedHits, variants_by_part
from manygwas.analyses.scan.plan import Shard
from manygwas.steps.job import Job
from manygwas.store.index import write_index
from manygwas.store.tiles import PLOT_SCHEMA, Store
from manygwas.system.files import digest_of


def write_constants(store: Store, constants: pa.Table, merged: MergedHits) -> None:
    for name, values in zip(("last_p", "last_variant"), merged.last_kept, strict=True):
        constants = constants.append_column(name, [values[constants["place"].to_numpy()]])
    store.write(store.traits, constants)


def shard_record(shard: Shard) -> dict[str, Any]:
    """As run.json has it."""
    names = ("name", "cohort", "left_out", "variants", "key", "hits_key", "parts")
    chrom = None if shard.further else shard.chrom
    return {name: getattr(shard, name) for name in names} | {"chrom": chrom}


def write_store_index(job: Job, shards: list[Shard]) -> str:
    """Gives its key, which no trait enters."""
    key = digest_of([[shard.name, shard.key] for shard in shards])
    found = variants_by_part(job, shards, "the index", ["chrom", "pos", "id"])
    parts = (table for _, table in found)
    job.part(key, lambda out: write_index(Store(out.store, key), parts))
    return key


def write_plots(
    job: Job,
    store: Store,
    shards: list[Shard],
    constants: pa.Table,
    names: list[str],
    extents: Mapping[str, Sequence[int]],
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each trait's number of tests, and its lambda."""
    tests, inflation = np.zeros(len(names), int), np.full(len(names), np.nan)
    bins = {chrom: range(a // width, b // width + 1) for chrom, (a, b) in extents.items()}
    store.write(job.out.genome_bins, genome_bins(bins, width))
    with store.writer(job.out.trait_plots, PLOT_SCHEMA) as write:
        for found in Distributions(job, shards, bins, constants).tables():
            places = found["number"].to_numpy()
            tests[places], inflation[places] = found["tests"], found["inflation"]
            found = found.append_column("trait", [[names[place] for place in places]])
            write(found.select(PLOT_SCHEMA.names))
    return tests, inflation
