"""Mixed models and binary traits: against BOLT-LMM and GEMMA."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.genotypes.packed import PackedBlock
from manygwas.project import bundled
from manygwas.project.example import write_bed
from manygwas.tables.tsv import write_tsv
from measure import Row, config, save_config, timed, workflow
from synthetic import Inputs

SAMPLES, VARIANTS, CHROMOSOMES, TRAITS, BINARY = 5000, 20_000, 22, 256, 64
STEPS = Path(__file__).with_name("mixed_steps.py").absolute()


def families(inputs: Inputs, samples: int, variants: int) -> Path:
    """A folder with pairs of siblings, and traits and diseases whose h2 runs from 0.2 to 0.6."""
    folder = inputs.folder / f"families-n{samples}-m{variants}"
    if (folder / "binary.tsv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    random, genetic, blocks = np.random.default_rng(1), np.zeros((TRAITS, samples)), []
    for _ in range(variants // 1000):
        frequency = random.uniform(0.05, 0.5, (1000, 1, 1))
        parents = random.random((2, 2, 1000, samples // 2, 1), np.float32) < frequency
        first = random.random((2, 1000, samples // 2, 2), np.float32) < 0.5
        calls = np.where(first, parents[:, 0], parents[:, 1]).sum(0, np.int8).reshape(1000, -1)
        z = (calls - calls.mean(1, keepdims=True)) / calls.std(1, keepdims=True)
        genetic += random.normal(size=(TRAITS, 1000)) @ z / variants**0.5
        blocks.append(calls)
    write_bed(folder / "g.bed", blocks)
    ids = Inputs(folder, samples).ids
    rows = (
        f"{1 + n * CHROMOSOMES // variants} rs{n} 0 {1000 * n + 1} A G\n" for n in range(variants)
    )
    (folder / "g.bim").write_text("".join(rows).replace(" ", "\t"))
    (folder / "g.fam").write_text("".join(f"{i} {i} 0 0 1 1\n" for i in ids))
    h2 = random.uniform(0.2, 0.6, (TRAITS, 1))
    traits = h2**0.5 * genetic + (1 - h2) ** 0.5 * random.normal(size=genetic.shape)
    gaps = np.where(random.random(traits.shape) < 0.05, np.nan, traits)
    for name, values in (
        ("traits", traits),
        ("gaps", gaps),
        ("binary", 1.0 * (traits[:BINARY] > 1.28)),
    ):
        columns = {f"y{number}": row for number, row in enumerate(values)}
        write_tsv(folder / f"{name}.tsv", [pa.table({"FID": ids, "IID": ids} | columns)])
    return folder


def against_peers(inputs: Inputs) -> Iterator[Row]:
    """CPU seconds a trait on one core. Each peer fits one trait."""
    cohort, folder = Inputs(inputs.folder, SAMPLES), families(inputs, SAMPLES, VARIANTS)
    ours, peers = {}, {}
    for name, table in (("complete", "traits"), ("each lacks its own 5% of samples", "gaps")):
        settings = config(cohort, folder / "g.bed", folder / f"{table}.tsv", model="mixed")
        ours[name] = workflow(inputs.folder, settings).cost.cpu / TRAITS
    with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
        peers["`bolt --lmmInfOnly`"] = bolt(cohort, folder, Path(scratch))
        peers["GEMMA, its decomposition reused"] = _gemma(cohort, folder, Path(scratch))
    for name, seconds in peers.items():
        yield name, f"{seconds:.1f} s a trait"
    for name, seconds in ours.items():
        shares = " and ".join(f"1/{theirs / seconds:.0f}" for theirs in peers.values())
        yield (
            f"{TRAITS} traits, {name}",
            f"{seconds:.2f} s a trait: {shares}",
            "1/30" * (name == "complete"),
        )


def bolt(cohort: Inputs, folder: Path, scratch: Path) -> float:
    command = ["bolt", f"--bfile={folder}/g", f"--phenoFile={folder}/traits.tsv", "--phenoCol=y0"]
    command += [
        f"--covarFile={cohort.covariate_table()}",
        f"--qCovarCol=c{{0:{cohort.covariates - 1}}}",
    ]
    return timed([*command, "--lmmInfOnly", "--numThreads=1", "--statsFile=out"], 1, scratch).cpu


def _gemma(cohort: Inputs, folder: Path, scratch: Path) -> float:
    """It leaves no chromosome out, which spares it 21 decompositions."""
    table = np.loadtxt(
        cohort.covariate_table(), skiprows=1, usecols=range(2, 2 + cohort.covariates)
    )
    np.savetxt(scratch / "c", np.column_stack([np.ones(len(table)), table]))
    np.savetxt(scratch / "p", np.loadtxt(folder / "traits.tsv", skiprows=1, usecols=2))
    data = np.fromfile(folder / "g.bed", np.uint8, offset=3).reshape(VARIANTS, -1)
    z = PackedBlock(data, np.arange(SAMPLES)).dosages(np.arange(VARIANTS)).astype(np.float32)
    z = (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True)
    values, vectors = np.linalg.eigh(z.T @ z / VARIANTS)
    np.savetxt(scratch / "d", values.clip(0))
    np.savetxt(scratch / "u", vectors, "%.7g")
    command = ["gemma", "-bfile", folder / "g", "-outdir", ".", "-lmm", 1]
    command += [part for name in "pcdu" for part in (f"-{name}", name)]
    return timed(command, 1, scratch, {"OPENBLAS_NUM_THREADS": "1"}).cpu


def binary_together(inputs: Inputs) -> Iterator[Row]:
    """The null models alone, on the streamed path, without the job's start-up."""
    cohort, folder = Inputs(inputs.folder, SAMPLES), families(inputs, SAMPLES, 5000)
    each = {}
    for count in (1, BINARY):
        settings = config(cohort, folder / "g.bed", folder / "binary.tsv", model="mixed")
        settings["phenotypes"] |= {"binary": "*", "traits": [f"y{n}" for n in range(count)]}
        each[count] = step(inputs, "streamed-fit", planned(inputs, settings)[0])[0] / count
        yield f"{count} binary trait(s)", f"{each[count]:.1f} s a trait"
    yield "ratio", f"{each[BINARY] / each[1]:.2f}", "0.5"


def planned(inputs: Inputs, settings: dict[str, Any]) -> tuple[Path, float]:
    """The results folder of a run that has stopped before the null models, and its CPU time."""
    results, snakefile = save_config(inputs.folder, settings), bundled("workflow/Snakefile")
    command = [sys.executable, "-m", "snakemake", "-s", snakefile, "--configfile", "config.yaml"]
    return results, timed([*command, "--cores", 1, "--until", "plan_shards"], 1, inputs.folder).cpu


def step(inputs: Inputs, *arguments: object, env: Mapping[str, str] = {}) -> tuple[float, int]:
    peak = timed([sys.executable, STEPS, *arguments], 1, inputs.folder, env).peak_mb
    return json.loads((inputs.folder / "seconds").read_text()), peak
