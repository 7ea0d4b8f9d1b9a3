"""Binary traits' score tests at a biobank's size, against decoding their BGEN alone."""

import json
import statistics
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

SAMPLES, VARIANTS, TURNS = 400_000, 768, 5


def against_decoding(inputs: Inputs) -> Iterator[Row]:
    usual = Inputs(inputs.folder, SAMPLES)
    rarer = replace(usual, rarest=1e-5)
    for name, cohort, compression, traits, lacking, target in (
        ("1 trait", usual, "zstd", 1, 0, "2"),
        ("16 traits", usual, "zstd", 16, 0, "4"),
        ("16 traits, each lacking its own 10% of samples", usual, "zstd", 16, 0.1, ""),
        ("1 trait, rarer variants, zlib", rarer, "zlib", 1, 0, "2"),
        ("16 traits, rarer variants, zlib", rarer, "zlib", 16, 0, "4"),
    ):
        genotypes, table = cohort.bgen(VARIANTS, compression), _diseases(cohort, traits, lacking)
        settings = config(cohort, genotypes, table, max_inflation=None)
        settings["phenotypes"]["binary"] = "*"
        found = workflow(inputs.folder, settings)
        timed([sys.executable, Path(__file__).absolute(), "results"], 1, inputs.folder)
        ours, decoding, ratio = read_json(inputs.folder / "seconds")
        figure = f"{1e3 * ours:.1f} ms: {ratio:.1f} x {1e3 * decoding:.2f} ms"
        yield name, f"{figure}; {found.peak_mb:,} of {found.asked_mb:,} MiB", target


def _diseases(cohort: Inputs, count: int, lacking: float) -> Path:
    random, path = np.random.default_rng(1), cohort.folder / "diseases.parquet"
    cases = 1.0 * (random.random((count, cohort.samples)) < 0.01)
    cases[random.random(cases.shape) < lacking] = np.nan
    columns = {f"y{number}": row for number, row in enumerate(cases)}
    pq.write_table(pa.table({"IID": cohort.ids} | columns), path)
    return path


def _in_turns(results: str) -> list[float]:
    """CPU seconds a variant for a shard whose null models are loaded, from its file to its tiles,
    and for the bgen library's dosages; and their ratio. Each is a median."""
    given = read_json(Path(results, "records/attempt.json"))["config"]
    run, turns = begin(given), []
    [name] = Schedule.load(run.layout, SCAN).keys
    scan, backend = ShardScan(Job(worker(run, SCAN.name), name)), choose_backend("cpu")
    for _ in range(1 + TURNS):
        start = time.process_time()
        scan_again(scan, backend)
        between = time.process_time()
        for variant in bgen.BgenReader(given["genotypes"]["path"]):
            variant.alt_dosage[0]
        ours, decoding = (between - start) / VARIANTS, (time.process_time() - between) / VARIANTS
        turns.append((ours, decoding, ours / decoding))
    return [statistics.median(column) for column in zip(*turns[1:], strict=True)]


if __name__ == "__main__":
    reuse_freed_memory()
    Path("seconds").write_text(json.dumps(_in_turns(sys.argv[1])))
