"""Cis windows: against glmnet, shared by traits, and over many traits."""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.cis.elastic_net import draw_folds
from manygwas.tables.tsv import write_tsv
from measure import Row, config, save_config, timed
from synthetic import Inputs

DONORS, VARIANTS = 128, 1500
HERE, ONE_THREAD = Path(__file__).parent.absolute(), {"OPENBLAS_NUM_THREADS": "1"}


def against_glmnet(inputs: Inputs) -> Iterator[Row]:
    """Needs Rscript with glmnet."""
    for donors, variants, shares, target in (
        (DONORS, VARIANTS, (0, 0.3, 0.6), "3; 0.005"),
        (3000, 800, (0.05, 0.3), "5; 0.005"),
    ):
        random = np.random.default_rng(1)
        for h2 in shares:
            with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
                write_locus(folder := Path(scratch), random, donors, variants, h2)
                timed(["Rscript", HERE / "cross_fit.R"], 1, folder, ONE_THREAD)
                (theirs, their_r2), (ours, r2) = np.loadtxt(folder / "glmnet"), _step(folder, "fit")
            speed = f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f} x as fast"
            case = f"cross-fit, {donors:,} x {variants:,}, h2 of {h2}"
            yield case, f"{speed}; R2 {r2:.4f} against {their_r2:.4f}", target


def write_locus(
    folder: Path, random: np.random.Generator, donors: int, variants: int, h2: float
) -> None:
    """Five causal variants, in runs of ten that are in LD."""
    frequency = np.repeat(random.uniform(0.15, 0.5, variants // 10), 10)
    shared = np.repeat(random.random((2, donors, variants // 10)), 10, axis=2)
    draws = np.where(random.random(shared.shape) < 0.2, random.random(shared.shape), shared)
    x = (draws < frequency).sum(axis=0)
    genetic = x[:, random.choice(variants, 5)] @ random.normal(size=5)
    y = h2**0.5 * genetic / genetic.std() + (1 - h2) ** 0.5 * random.normal(size=donors)
    for name, values in (("x", x), ("y", y), ("folds", draw_folds(1, "y", donors)[:-1])):
        np.savetxt(folder / name, values, "%.17g")


def shared_windows(inputs: Inputs) -> Iterator[Row]:
    """The shards' own work on 200 separate windows, with reading and writing, without start-up."""
    seconds = {}
    for each in (1, 100):
        starts = 150_000 * (np.arange(200 * each) // each) + 75_000
        _run(inputs, starts, {"block_bp": 1, "permutations": 0})
        seconds[each] = min(_step(inputs.folder, "shard")[0] for _ in range(3)) / 200
        yield f"geometry and Haseman-Elston, {each} a window", f"{seconds[each] * 1e3:.1f} ms"
    yield "ratio", f"{seconds[100] / seconds[1]:.2f}", "3"


def many_traits(inputs: Inputs) -> Iterator[Row]:
    for traits in (10_000, 100_000):
        peak = _run(inputs, 300 * np.arange(traits), {"block_bp": 30_000, "permutations": 100})
        peaks: dict[str, float] = {}
        for path in sorted(Path(inputs.folder, "results/logs/benchmarks").rglob("*.tsv")):
            with path.open() as stream:
                [row] = csv.DictReader(stream, delimiter="\t")
            name = path.stem if path.parent.name == "benchmarks" else path.parent.name
            peaks[name] = max(peaks.get(name, 0), float(row["max_rss"].replace("NA", "0")))
        jobs = ", ".join(f"{name} {size:.0f}" for name, size in peaks.items())
        yield f"{traits:,} traits", f"{peak:,} MiB for all processes together; {jobs}"


def _run(inputs: Inputs, starts: np.ndarray, settings: dict[str, Any]) -> int:
    small, path = Inputs(inputs.folder, DONORS, 3), inputs.folder / "positions.tsv"
    rows = (f"y{number}\t1\t{start + 1}\n" for number, start in enumerate(starts.tolist()))
    path.write_text("trait\tchrom\tpos\n" + "".join(rows))
    cis = {"positions": str(path), "window_bp": 50 * VARIANTS, "min_maf": 0} | settings
    values = np.random.default_rng(1).standard_normal((DONORS, len(starts)), np.float32)
    columns = {"trait": [f"y{n}" for n in range(len(starts))]} | dict(
        zip(small.ids, values, strict=True)
    )
    write_tsv(traits := inputs.folder / "sites.tsv", [pa.table(columns)])
    given = config(small, small.bed(200 * VARIANTS), traits)
    given["phenotypes"]["layout"] = "traits-in-rows"
    save_config(inputs.folder, given | {"cis": cis})
    command = [sys.executable, "-m", "manygwas", "run", "config.yaml", "--cores", 1]
    return timed(command, 1, inputs.folder).peak_mb


def _step(folder: Path, name: str) -> list[float]:
    timed([sys.executable, HERE / "cis_steps.py", name], 1, folder, ONE_THREAD)
    return json.loads((folder / "ours").read_text())
