"""The interaction term's test and the joint test, where there is no interaction."""

import numpy as np
import pytest

from interactions import Cohort, digits
from nulls import FULL_SIZE, assert_calibrated, null_calls, size

SAMPLES = 5000 if FULL_SIZE else 2000
NOISE = {
    "normal": lambda random, shape: random.normal(size=shape),
    "lognormal": lambda random, shape: random.lognormal(size=shape) - np.exp(0.5),
    "Student's t, 3 df": lambda random, shape: random.standard_t(3, shape),
}


@pytest.mark.parametrize(
    ("exposed", "noise", "more"),
    [
        ("10% exposed, SD x 1.6", "normal", ""),
        ("10% exposed, SD x 1.6", "lognormal", ""),
        ("SD falls with a continuous exposure", "Student's t, 3 df", "dosages, ragged"),
        ("10% exposed, SD x 0.5", "normal", "SD rises with another covariate"),
    ],
)
def test_no_interaction(exposed, noise, more):
    random, tests = np.random.default_rng(1), []
    traits, variants = (500, 3000) if FULL_SIZE else (160, 1024)
    while sum(np.count_nonzero(~np.isnan(term)) for term, _ in tests) < size(100_000):
        exposure, other = random.normal(size=(2, SAMPLES))
        sd = np.exp(-0.4 * exposure)
        if "exposed" in exposed:
            exposure = random.random(SAMPLES) < 0.1
            sd = np.where(exposure, float(exposed[-3:]), 1)
        if "covariate" in more:
            sd = sd * np.exp(0.5 * other)
        values = NOISE[noise](random, (traits, SAMPLES)) * sd + exposure
        if "ragged" in more:
            values[::2, random.random(SAMPLES) < 0.4] = np.nan
        genotypes = null_calls(random, SAMPLES, variants, 3.5 / SAMPLES).T
        if "dosages" in more:
            blur = random.random(genotypes.shape) ** 4 / 2
            genotypes = genotypes + blur * (genotypes.mean(axis=1, keepdims=True) - genotypes)
        found = digits(Cohort(values, exposure, [other]).test(genotypes))
        tests.append([one.astype(np.float32) for one in found])
    for name, found in zip(("term", "joint"), zip(*tests, strict=True), strict=True):
        label = "; ".join(filter(None, (f"Interaction, {name}", exposed, noise, more)))
        assert_calibrated(label, np.hstack(found))
