"""Traits that are not normal, against common and rare variants that have no effect."""

import numpy as np
import pandas as pd
import pytest

from manygwas import scan_arrays
from nulls import FULL_SIZE, assert_calibrated, null_calls, size
from studies import Study

SAMPLES = 5000
KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "exp(0.4 x normal)": lambda random, shape: random.lognormal(0, 0.4, shape),
    "lognormal": lambda random, shape: random.lognormal(size=shape),
    "Student's t, 3 df": lambda random, shape: random.standard_t(3, shape),
    "overdispersed counts": lambda random, shape: random.negative_binomial(0.5, 0.2, shape) * 1.0,
    "two-valued, 1% to 10%": lambda random, shape: (
        1.0 * (random.random(shape) < np.geomspace(0.01, 0.1, shape[1]))
    ),
}


def null_scan(kind, tests, blur=False):
    """Every other trait lacks up to half of the samples."""
    random, count = np.random.default_rng(0), 100 if tests < 10**6 else 500
    for _ in range(-(-tests // (count * 2000))):
        genotypes, covariates = null_calls(random, SAMPLES, 2000), random.normal(size=(SAMPLES, 2))
        if blur:  # each variant's carriers are as sure as its own INFO, and others get a little
            sure, noise = random.uniform(0, 0.8, 2000), random.random(genotypes.shape, np.float32)
            genotypes = genotypes * (1 - sure * noise) + 0.03 * noise**20 * (genotypes == 0)
        traits = KINDS[kind](random, (SAMPLES, count))
        traits[random.random(traits.shape) < np.arange(count) % 2 * random.random(count) / 2] = (
            np.nan
        )
        carried = ~np.isnan(traits).T @ np.minimum(genotypes, 2).astype(np.float32)
        found = scan_arrays(genotypes, traits, covariates, device="cpu")
        yield np.where(carried.T >= 5, found.neg_log10_p, np.nan).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS if FULL_SIZE else [*KINDS][2::3])
def test_hard_calls(kind):
    assert_calibrated(f"{kind} traits", list(null_scan(kind, size(200_000))))


def test_dosages():
    found = list(null_scan("lognormal", size(100_000), blur=True))
    assert_calibrated("lognormal traits, imputed dosages", found)


def test_mixed_models(tmp_path):
    """Siblings, with a heritable trait whose noise is lognormal."""
    found, pairs, count = [], 500, 500 if FULL_SIZE else 150
    for seed in range(-(-size(300_000) // (2000 * count))):
        random = np.random.default_rng(seed)
        study = Study(tmp_path, 2 * pairs, 4, 1, seed)
        frequency = np.r_[np.full(1500, 0.3), np.geomspace(0.004, 0.5, 2000)]
        parents = random.random((4, pairs, len(frequency))) < frequency
        children = [
            sum(
                np.where(random.random(one.shape[1:]) < 0.5, *one) * 1
                for one in np.split(parents, 2)
            )
            for _ in range(2)
        ]
        study.genotypes = np.vstack(children)
        study.variants = [(1 + (n >= 1500), f"v{n}", n + 1, "A", "C") for n in range(3500)]
        genetic = study.genotypes[:, :1500] @ random.normal(size=(1500, count)) / 25
        study.traits = pd.DataFrame(genetic + random.lognormal(size=genetic.shape)).add_prefix("y")
        tests = study.mixed().region("2", 0, 10**6)
        assert set(tests["method"].unique()) == {"mixed-exact", "saddlepoint"}
        found += tests["neg_log10_p"].tolist()
    assert_calibrated("lognormal traits in siblings, mixed model", found)
