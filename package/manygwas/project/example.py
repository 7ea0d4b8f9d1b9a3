"""A simulated cohort with population structure, LD, missing data and planted effects."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.genotypes.packed import pack
from manygwas.tables.tsv import write_tsv

SAMPLES, TRAITS, PLANTED = 3000, 48, 12
CHROMOSOMES, CHROMOSOME_VARIANTS = 2, 4000
POPULATIONS, FST = 3, 0.05
LD_BLOCK, LD_CORRELATION = 25, 0.9
PLANTED_SHARE = 0.03  # of a trait's variance: t is then about 9.5


def write_example(folder: Path) -> None:
    """Write genotypes.bed with its tables, traits.tsv, covariates.tsv and planted.tsv."""
    random = np.random.default_rng(2024)
    population = random.integers(POPULATIONS, size=SAMPLES)
    calls = _genotypes(random, population)
    ids = np.array([f"S{number:04d}" for number in range(1, SAMPLES + 1)])
    names = [f"rs{number}" for number in range(1, len(calls) + 1)]
    age, sex = random.integers(40, 71, SAMPLES), random.integers(1, 3, SAMPLES)
    components = _principal_components(random, calls, 4)

    # Ancestry shifts every trait, so a scan without the components is badly inflated.
    traits = random.normal(size=(TRAITS, SAMPLES))
    traits += 0.5 * random.normal(size=(TRAITS, 4)) @ random.normal(size=(4, SAMPLES))
    traits /= traits.std(axis=1, keepdims=True)
    common = np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.6)
    causal = np.sort(random.choice(common, PLANTED, replace=False))
    betas = random.choice([-1, 1], PLANTED) * np.sqrt(PLANTED_SHARE) / calls[causal].std(axis=1)
    traits[:PLANTED] += betas[:, None] * calls[causal]
    traits += 0.5 * random.normal(size=(TRAITS, POPULATIONS))[:, population]
    traits += random.normal(size=(TRAITS, 2)) @ np.stack([(age - 55) / 30, sex / 4])
    traits[::4][random.random(traits[::4].shape) < 0.05] = np.nan
    calls[random.random(calls.shape, np.float32) < 0.002] = -1
    trait_names = [f"trait{number:02d}" for number in range(1, TRAITS + 1)]

    folder.parent.mkdir(parents=True, exist_ok=True)
    private = Path(tempfile.mkdtemp(dir=folder.parent)) / folder.name
    private.mkdir()
    write_bed(private / "genotypes.bed", [calls])
    with (private / "genotypes.bim").open("w") as stream:
        for number, name in enumerate(names):
            chrom, place = divmod(number, CHROMOSOME_VARIANTS)
            print(chrom + 1, name, 0, 5000 * (place + 1), "A", "G", sep="\t", file=stream)
    with (private / "genotypes.fam").open("w") as stream:
        for name, code in zip(ids, sex, strict=True):
            print(name, name, 0, 0, code, -9, sep="\t", file=stream)
    tables = {
        "traits": {"IID": ids} | dict(zip(trait_names, traits.round(5), strict=True)),
        "covariates": {"IID": ids, "age": age, "sex": sex}
        | {f"PC{number}": values for number, values in enumerate(components, 1)},
        "planted": {"trait": trait_names[:PLANTED], "id": np.array(names)[causal], "beta": betas},
    }
    for name, columns in tables.items():
        write_tsv(private / f"{name}.tsv", [pa.table(columns)])
    private.rename(folder)
    shutil.rmtree(private.parent)


def write_bed(path: Path, blocks: Iterable[np.ndarray]) -> None:
    """Blocks are (variants, samples): copies of the .bim's first allele, or -1 if missing."""
    with path.open("wb") as stream:
        stream.write(b"\x6c\x1b\x01")
        stream.writelines(pack(calls).tobytes() for calls in blocks)


def _genotypes(random: np.random.Generator, population: np.ndarray) -> np.ndarray:
    """Balding-Nichols frequencies; neighbours are linked by reusing a haplotype's random draw."""
    variants = CHROMOSOMES * CHROMOSOME_VARIANTS
    ancestral = np.repeat(random.uniform(0.02, 0.5, variants // LD_BLOCK), LD_BLOCK)
    ancestral = (ancestral * random.uniform(0.5, 1.3, variants))[:, None]
    weight = (1 - FST) / FST
    frequency = random.beta(ancestral * weight, (1 - ancestral) * weight, (variants, POPULATIONS))
    calls = np.empty((variants, len(population)), np.int8)
    draws = np.empty((2, len(population)), np.float32)
    for variant in range(variants):
        fresh = random.random(draws.shape, np.float32)
        chance = 1 - LD_CORRELATION if variant % LD_BLOCK else 1
        draws = np.where(fresh < chance, fresh / chance, draws)
        calls[variant] = (draws < frequency[variant, population]).sum(axis=0)
    return calls


def _principal_components(random: np.random.Generator, calls: np.ndarray, count: int) -> np.ndarray:
    """By subspace iteration, which is plenty for the few directions that ancestry takes."""
    centred = calls.astype(np.float32)
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= centred.std(axis=1, keepdims=True).clip(1e-9)
    frame = random.standard_normal((calls.shape[1], count), np.float32)
    for _ in range(6):
        frame = np.linalg.qr(centred.T @ (centred @ frame))[0]
    return (frame / frame.std(axis=0)).T.astype(np.float64).round(4)
