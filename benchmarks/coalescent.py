"""Genotypes like users': in LD, with the frequencies of a population that has grown."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from manygwas.system.files import atomic

WRONG_CALLS, MIN_MAF = 0.001, 0.01
BASES_A_VARIANT = 1000  # more than enough for each that is common


def linked_calls(folder: Path, samples: int, variants: int) -> np.ndarray:
    """(variants, samples) copies of the derived allele, along one stretch. Needs msprime."""
    path = folder / f"n{samples}-m{variants}-coalescent.npy"
    if not path.exists():
        with atomic(path) as private, private.open("wb") as stream:
            random = np.random.default_rng(1)
            calls = [_called(site, random) for site in haplotypes(samples, variants)]
            np.save(stream, np.array(calls, np.int8))
    return np.load(path, mmap_mode="r")


def _called(site: np.ndarray, random: np.random.Generator) -> np.ndarray:
    calls = site[0::2] + site[1::2]
    wrong = random.integers(len(calls), size=random.binomial(len(calls), WRONG_CALLS))
    calls[wrong] = np.where(calls[wrong] == 1, random.choice([0, 2], len(wrong)), 1)
    return calls


def haplotypes(samples: int, variants: int) -> Iterator[np.ndarray]:
    """Each variant's alleles, after a bottleneck and then fast growth, about as in Europe."""
    import msprime

    history = msprime.Demography.isolated_model([500_000], growth_rate=[0.0195])
    history.add_population_parameters_change(205, growth_rate=0.0024)
    history.add_population_parameters_change(920, initial_size=1860, growth_rate=0)
    history.add_population_parameters_change(2040, initial_size=14_500)
    trees = msprime.sim_ancestry(
        samples,
        demography=history,
        sequence_length=BASES_A_VARIANT * variants,
        recombination_rate=1.5e-8,
        random_seed=1,
    )
    model = msprime.BinaryMutationModel()
    for site in msprime.sim_mutations(trees, 1.25e-8, model=model, random_seed=1).variants():
        if variants and MIN_MAF <= site.genotypes.mean() <= 1 - MIN_MAF:
            variants -= 1
            yield site.genotypes.astype(np.int8)
    assert not variants, "the stretch is too short"


def imputed(calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Probabilities (samples, 3), in 255ths, from noisy evidence on each haplotype.

    1 - INFO is lognormal, around 0.015 at a MAF of 0.3 and 0.08 at 0.01. Neighbours' doubts are
    independent, which is harder than real imputation.
    """
    frequency = calls.mean() / 2
    maf = min(frequency, 1 - frequency)
    info = 1 - min(0.7, 0.008 / maf**0.5 * np.exp(random.normal()))
    gaps, infos = _info_by_gap(round(np.log(maf), 1))
    alleles = np.stack([calls > 0, calls > 1])
    gap = np.interp(info, infos, gaps)
    first, second = _posterior(alleles, random.standard_normal(alleles.shape), frequency, gap)
    two, none = np.rint(255 * first * second), np.rint(255 * (1 - first) * (1 - second))
    return np.column_stack([none, 255 - none - two, two]).astype(np.uint8)


def _posterior(alleles: np.ndarray, noise: np.ndarray, frequency: float, gap: float) -> np.ndarray:
    """From evidence whose mean is `gap` standard deviations higher for a carrier."""
    odds = np.exp(gap * (gap * (alleles - 0.5) + noise)) * frequency / (1 - frequency)
    return odds / (1 + odds)


@cache
def _info_by_gap(log_maf: float) -> tuple[np.ndarray, np.ndarray]:
    """A carrier's mean posterior is f + INFO x (1 - f)."""
    maf, gaps = np.exp(log_maf), np.linspace(1, 9, 41)
    noise, weights = np.polynomial.hermite_e.hermegauss(100)
    means = [_posterior(np.ones(1), noise, maf, gap) @ weights / weights.sum() for gap in gaps]
    return gaps, (np.array(means) - maf) / (1 - maf)
