"""Cohorts with ancestry and relatives, and the inflation that fresh null variants show in them."""

import numpy as np
import pandas as pd

from families import family_genotypes
from studies import Study


def populations(random, groups, variants, fst):
    """Calls (samples, variants) for people in the numbered `groups`, by Balding and Nichols."""
    ancestral, weight = random.uniform(0.1, 0.9, variants), (1 - fst) / fst
    shape = (groups.max() + 1, variants)
    frequency = random.beta(ancestral * weight, (1 - ancestral) * weight, shape).astype(np.float32)
    return drawn(random, frequency[groups], len(groups))


def drawn(random, frequency, samples):
    shape = (samples, np.shape(frequency)[-1])
    return np.add(*(random.random(shape, np.float32) < frequency for _ in range(2)), dtype=np.int8)


def sibships(random, related, siblings, unrelated, variants):
    """Calls of `related` people in sibships, and then of the others."""
    frequency = random.uniform(0.1, 0.9, variants).astype(np.float32)
    calls = family_genotypes(random, related, frequency, siblings).astype(np.int8)
    return np.vstack([calls, drawn(random, frequency, unrelated)])


def polygenic(random, calls, h2, traits):
    """(samples, traits), to which every variant adds."""
    genetic = calls.astype(np.float32) @ random.standard_normal(
        (calls.shape[1], traits), np.float32
    )
    genetic = (genetic - genetic.mean(axis=0)) / genetic.std(axis=0)
    return h2**0.5 * genetic + (1 - h2) ** 0.5 * random.normal(size=genetic.shape)


def components(calls, count):
    centred = (calls - calls.mean(axis=0)).astype(np.float32)
    frame = np.random.default_rng(0).standard_normal((len(calls), count + 5), np.float32)
    for _ in range(4):
        frame = np.linalg.qr(centred @ (centred.T @ frame))[0]
    return frame[:, :count].astype(float)


def mean_chi_square(null_calls, trait, covariates):
    """By plain least squares on the trait's own samples."""
    rows = ~np.isnan(trait)
    frame = np.linalg.qr(np.column_stack([np.ones(len(trait)), covariates])[rows])[0]
    y, g = (one - frame @ (frame.T @ one) for one in (trait[rows], null_calls[rows].astype(float)))
    df = len(y) - frame.shape[1]
    return df * np.mean(np.square(y @ g) / (y @ y) / np.einsum("ij,ij->j", g, g).clip(1e-9))


def study_of(folder, calls, traits, covariates=None, chromosomes=2):
    """A study of these arrays, each with a row for each sample."""
    study = Study(folder, len(calls), 4, 1)
    study.genotypes, count = calls.astype(float), calls.shape[1]
    study.variants = [
        (1 + n * chromosomes // count, f"v{n}", 1000 * n + 1, "A", "C") for n in range(count)
    ]
    study.traits = pd.DataFrame(traits.round(5)).add_prefix("y")
    if covariates is not None:
        study.covariates = pd.DataFrame(covariates.round(7)).add_prefix("c")
    return study
