"""Binary traits' score tests at a biobank's size, against decoding their BGEN alone."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import bgen
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from direct import begin, worker
from manygwas.analyses.scan.shard import ShardScan
from manygwas.analyses.scan.steps import SCAN
from manygwas.compute.backend import choose_backend
from manygwas.steps.job import Job
from manygwas.steps.tasks import Schedule
from manygwas.system.files import read_json
from manygwas.system.memory import reuse_freed_memory
from measure import Row, config, timed, workflow
from shards import scan_again
from synthetic import Inputs

SAMPLES, FEW, VARIANTS, TURNS = 400_000, 192, 1344, 3


def against_decoding(inputs: Inputs) -> Iterator[Row]:
    usual = Inputs(inputs.folder, SAMPLES)
    rarer = replace(usual, rarest=1e-5)
    for name, cohort, compression, traits, lacking, target in (
        ("1 trait", usual, "zstd", 1, 0, "2"),
        ("16 traits", usual, "zstd", 16, 0, "4"),
        ("16 traits, each lacking its own 10% of samples", usual, "zstd", 16, 0.1, ""),
        ("16 traits, rarer variants, zlib", rarer, "zlib", 16, 0, "4"),
    ):
        genotypes, table = cohort.bgen(VARIANTS, compression), _diseases(cohort, traits, lacking)
        settings = config(cohort, genotypes, table, max_inflation=None, shard_variants=VARIANTS)
        settings["phenotypes"]["binary"] = "*"
        found = workflow(inputs.folder, settings)
        # A job sets this itself, before Arrow can start a second heap that keeps nothing for reuse.
        one_heap = {"MALLOC_ARENA_MAX": "1"}
        timed([sys.executable, Path(__file__).absolute(), "results"], 1, inputs.folder, one_heap)
        ours, decoding, ratio, start = read_json(inputs.folder / "seconds")
        figure = f"{1e3 * ours:.1f} ms: {ratio:.2f} x {1e3 * decoding:.2f} ms"
        rest = f"{start:.1f} s a shard; {found.peak_mb:,} of {found.asked_mb:,} MiB"
        yield name, f"{figure}; {rest}", target


def _diseases(cohort: Inputs, count: int, lacking: float) -> Path:
    random, path = np.random.default_rng(1), cohort.folder / "diseases.parquet"
    cases = 1.0 * (random.random((count, cohort.samples)) < 0.01)
    cases[random.random(cases.shape) < lacking] = np.nan
    columns = {f"y{number}": row for number, row in enumerate(cases)}
    pq.write_table(pa.table({"IID": cohort.ids} | columns), path)
    return path


def _in_turns(results: str) -> list[float]:
    """CPU seconds for each further variant of a shard, from its file to its tiles, and for the bgen
    library's dosages; their ratio; and what any shard costs. Each time is the least of a few, since
    the first turns also pay for the heap's growth."""
    given = read_json(Path(results, "records/attempt.json"))["config"]
    run, turns = begin(given), []
    [name] = Schedule.load(run.layout, SCAN).keys
    scan, backend = ShardScan(Job(worker(run, SCAN.name), name)), choose_backend("cpu")
    shard = scan.shard

    def scanning(variants: int) -> float:
        scan.shard, start = replace(shard, variants=variants), time.process_time()
        scan_again(scan, backend)
        return time.process_time() - start

    for _ in range(TURNS):
        few, many, start = scanning(FEW), scanning(VARIANTS), time.process_time()
        for variant in bgen.BgenReader(*given["genotypes"]["path"]):
            variant.alt_dosage[0]
        turns.append((few, many, (time.process_time() - start) / VARIANTS))
    few, many, decoding = np.min(turns, axis=0)
    ours = (many - few) / (VARIANTS - FEW)
    return [ours, decoding, ours / decoding, few - FEW * ours]


if __name__ == "__main__":
    reuse_freed_memory()
    Path("seconds").write_text(json.dumps(_in_turns(sys.argv[1])))
