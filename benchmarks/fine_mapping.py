"""Fine-mapping one region: against susieR, with traits that lack samples, and at a large size."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cis import HERE, ONE_THREAD
from manygwas.genotypes.packed import PackedBlock
from manygwas.project import bundled
from measure import Row, config, save_config, timed
from shards import TRAITS
from synthetic import Inputs

VARIANTS, LARGE, MISSING_CALLS, PEER_TRAITS = 3000, 20_000, 0.002, 6


def against_susier(inputs: Inputs) -> Iterator[Row]:
    """Needs Rscript with susieR, which is given its LD matrix and z scores for nothing."""
    inputs = replace(inputs, linked=True)
    ours, peak, traits = _mapped(inputs, VARIANTS, TRAITS)
    theirs, difference = _peer(inputs, traits[:PEER_TRAITS])
    yield "susie_rss, for each trait", f"{theirs:.2f} s; PIPs within {difference:.0e} of ours"
    yield (
        f"{TRAITS} traits, for each",
        f"{ours * 1e3:.0f} ms: 1/{theirs / ours:.0f}; {peak:,} MiB",
        "1/30",
    )
    for name, count, missing in (("one trait", 1, 0), ("32 that each lack 5%", 32, 0.05)):
        ours, peak, _ = _mapped(inputs, VARIANTS, count, missing)
        yield f"{name}, for each", f"{ours:.2f} s; {peak:,} MiB"


def large_region(inputs: Inputs) -> Iterator[Row]:
    seconds, peak, _ = _mapped(replace(inputs, linked=True), LARGE, count := 16)
    yield f"{count} traits x {LARGE:,} variants", f"{seconds * count:.0f} s; {peak:,} MiB"


def _dosages(inputs: Inputs, variants: int, rows: np.ndarray) -> np.ndarray:
    """Centred, with a missing call at the mean."""
    data = np.memmap(inputs.bed(variants, MISSING_CALLS), mode="r", offset=3).reshape(variants, -1)
    calls = PackedBlock(data, np.arange(inputs.samples)).dosages(rows)
    return np.nan_to_num(calls - np.nanmean(calls, axis=1, keepdims=True), copy=False)


def _mapped(
    inputs: Inputs, variants: int, count: int, missing: float = 0
) -> tuple[float, int, np.ndarray]:
    """The task's CPU time for each trait, from reading to writing, its peak memory, and the traits.

    Each has one to three causal variants, with a z of 7 to 15 alone.
    """
    random, folder = np.random.default_rng(1), inputs.folder
    traits = random.standard_normal((count, inputs.samples))
    for number, trait in enumerate(traits):
        causal = _dosages(inputs, variants, random.choice(variants, 1 + number % 3, replace=False))
        z = random.uniform(7, 15, len(causal)) * random.choice([-1, 1], len(causal))
        trait += z / np.linalg.norm(causal, axis=1) @ causal
    traits[random.random(traits.shape) < missing] = np.nan
    table = pd.DataFrame(traits.T, pd.Index(inputs.ids, name="IID")).add_prefix("y")
    table.reset_index().to_parquet(path := folder / "causal.parquet", compression=None)
    (regions := folder / "region.tsv").write_text(f"chrom\tstart\tend\n1\t1\t{10**9}\n")
    bed = inputs.bed(variants, MISSING_CALLS)
    given = config(inputs, bed, path, enabled=False, max_inflation=None)
    save_config(folder, given | {"fine_mapping": {"regions": str(regions)}})
    start = [sys.executable, "-m", "snakemake", "--snakefile", bundled("workflow/Snakefile")]
    timed(
        [*start, "--configfile", "config.yaml", "--cores", 1, "--until", "plan_regions"], 1, folder
    )
    peak = timed([sys.executable, HERE / "cis_steps.py", "regions"], 1, folder, ONE_THREAD).peak_mb
    fits = _table(folder, "fits")
    assert (fits["status"] == "ok").sum() >= 0.98 * count, fits["status"].value_counts()
    return json.loads((folder / "ours").read_text())[0] / count, peak, traits


def _table(folder: Path, name: str) -> pd.DataFrame:
    [path] = folder.glob(f"results/tasks/fit_regions/0001/*.{name}.parquet")
    return pd.read_parquet(path)


def _peer(inputs: Inputs, traits: np.ndarray) -> tuple[float, float]:
    """Its time for each trait, and the largest difference in a PIP."""
    folder, covariates = inputs.folder, pd.read_csv(inputs.covariate_table(), sep="\t").iloc[:, 2:]
    basis = np.linalg.qr(covariates.assign(ones=1).to_numpy(float))[0]
    x = np.empty((VARIANTS + len(traits), inputs.samples))
    x[VARIANTS:] = traits
    for rows in np.array_split(np.arange(VARIANTS), 10):
        x[rows] = _dosages(inputs, VARIANTS, rows)
    for row in x:
        row -= basis @ (row @ basis)
        row /= np.linalg.norm(row)
    products, n = x @ x.T, inputs.samples - inputs.covariates
    products[:VARIANTS, :VARIANTS].tofile(folder / "R")
    r = products[:VARIANTS, VARIANTS:]
    np.savetxt(folder / "z", r * np.sqrt((n - 2) / (1 - r * r)))
    np.savetxt(folder / "n", [n])
    timed(["Rscript", HERE / "susie_rss.R"], 1, folder, ONE_THREAD)
    seconds, pip = np.split(np.loadtxt(folder / "susieR"), [1])
    ours = _table(folder, "variants")
    places = ours["trait"].str[1:].astype(int) * VARIANTS + ours["id"].str[2:].astype(int)
    own = places < len(pip)
    return float(seconds[0]), float(np.abs(pip[places[own]] - ours["pip"][own]).max())
