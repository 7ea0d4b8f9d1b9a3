"""Traits that are not normal, against common and rare variants that have no effect."""

import numpy as np
import pytest

from manygwas import scan_arrays
from nulls import assert_calibrated, null_calls, size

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


@pytest.mark.parametrize("kind", KINDS)
def test_hard_calls(kind):
    assert_calibrated(f"{kind} traits", list(null_scan(kind, size(200_000))))


def test_dosages():
    found = list(null_scan("lognormal", size(200_000), blur=True))
    assert_calibrated("lognormal traits, imputed dosages", found)
