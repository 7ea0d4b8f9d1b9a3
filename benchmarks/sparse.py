"""The mixed model with close relatives only: its cost beside the fixed model, and finding them."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from direct import begin, worker
from manygwas.analyses.prepare.steps import COMPARE
from manygwas.steps.tasks import Schedule
from measure import Row, config, save_config, timed, workflow
from shards import RAGGED, TRAITS
from synthetic import Inputs

VARIANTS = 40_000
SIZES = (1, 2, 3, 4, 6, 12)  # of sibships
SHARES = (0.67, 0.2, 0.06, 0.04, 0.02, 0.01)  # of the samples; a third have a relative
SEARCHED_SAMPLES, SEARCHED_VARIANTS = 8192, 20_000


def families(inputs: Inputs) -> tuple[Path, Path]:
    """A .grm.sp, and traits with an h2 of 0.5 under it that each lack their own samples."""
    stem, random = inputs.folder / f"n{inputs.samples}-sibships", np.random.default_rng(1)
    sizes = np.repeat(SIZES, np.ceil(np.divide(SHARES, SIZES) * inputs.samples).astype(int))
    family = random.permutation(np.repeat(np.arange(len(sizes)), sizes))[: inputs.samples]
    lines, members = [], dict[int, list[int]]()
    for row, own in enumerate(family.tolist()):
        lines += [f"{row}\t{other}\t0.5\n" for other in members.setdefault(own, [])]
        lines.append(f"{row}\t{row}\t1\n")
        members[own].append(row)
    stem.with_suffix(".grm.sp").write_text("".join(lines))
    stem.with_suffix(".grm.id").write_text("".join(f"{i}\t{i}\n" for i in inputs.ids))
    traits = random.standard_normal((TRAITS, len(sizes)), np.float32)[:, family] * 0.5
    traits += random.standard_normal(traits.shape, np.float32) * 0.75**0.5
    traits[random.random(traits.shape, np.float32) < RAGGED] = np.nan
    columns = {"IID": inputs.ids} | {f"y{number}": row for number, row in enumerate(traits)}
    pq.write_table(pa.table(columns), stem.with_suffix(".parquet"), use_dictionary=False)
    return stem.with_suffix(".grm.sp"), stem.with_suffix(".parquet")


def against_fixed(inputs: Inputs) -> Iterator[Row]:
    matrix, traits = families(inputs)
    fixed = config(inputs, inputs.bed(VARIANTS), traits)
    mixed = config(inputs, inputs.bed(VARIANTS), traits, model="mixed")
    seconds = []
    for settings in (fixed, mixed | {"mixed": {"kinship": str(matrix)}}):
        seconds.append((found := workflow(inputs.folder, settings)).cost.cpu)
        steps = found.run["timings"]
        yield (
            f"{settings['scan'].get('model', 'fixed')}: the whole run",
            f"{seconds[-1]:.0f} s; wall time of the null models {steps.get('fit_null', 0):.0f} s, "
            f"and of the scan {steps['scan_shard']:.0f} s",
        )
    yield "ratio", f"{seconds[1] / seconds[0]:.2f}", "2"


def search(inputs: Inputs) -> Iterator[Row]:
    """The tasks that compare samples, against plink2 on the same calls."""
    small, pairs = Inputs(inputs.folder, SEARCHED_SAMPLES), SEARCHED_SAMPLES**2 / 2
    for missing in (0, 0.01):
        bed = small.bed(SEARCHED_VARIANTS, missing)
        settings = config(small, bed, small.traits(1), model="mixed")
        settings |= {"mixed": {"kinship": "sparse"}}
        run = begin(settings | {"output": str(save_config(inputs.folder, settings))})
        for step in ("index_variants", "align_samples", "plan_relatives"):
            worker(run, step).run_step([])
        start = time.process_time()
        for job in Schedule.load(run.layout, COMPARE).jobs:
            worker(run, COMPARE.name).run_tasks(job)
        ours = time.process_time() - start
        with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
            command = [
                "plink2",
                "--bfile",
                bed.with_suffix(""),
                "--threads",
                1,
                "--make-king-table",
            ]
            theirs = timed([*command, "--king-table-filter", 0.025], 1, Path(scratch)).cpu
        yield (
            f"a million pairs, with {missing:.0%} of calls missing",
            f"{1e6 * ours / pairs:.2f} s; plink2 {1e6 * theirs / pairs:.2f} s",
        )
