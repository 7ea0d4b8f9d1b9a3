"""Ancestry and relatives: each cohort gives calibrated tests, or the stop."""

import numpy as np

from nulls import assert_calibrated, every_p, null_calls, size
from structured import components, populations, sibships, study_of

SAMPLES, TESTS = 1000, size(120_000)
VARIANTS = max(1500, TESTS // 1000)


def traits_of(random, shared):
    """A third are skewed, and a few are ragged."""
    traits = shared + random.normal(size=(SAMPLES, TESTS // VARIANTS))
    traits[:, ::3] = np.exp(0.2 * traits[:, ::3])
    traits[:, ::8][random.random(traits[:, ::8].shape) < 0.2] = np.nan
    return traits


def with_rare(random, common):
    calls = np.hstack([common, null_calls(random, SAMPLES, VARIANTS // 3, rarest=0.005)])
    return calls[:, random.permutation(calls.shape[1])]


def test_two_populations(tmp_path):
    random, groups = np.random.default_rng(1), np.arange(SAMPLES) % 2
    calls = with_rare(random, populations(random, groups, 2 * VARIANTS // 3, 0.1))
    traits = traits_of(random, 0.5 * groups[:, None])
    assert "mostly from ancestry" in study_of(tmp_path, calls, traits).refusal()
    results = study_of(tmp_path, calls, traits, components(calls, 4)).run()
    assert_calibrated("two populations, with their components", every_p(results, (1, 2)))


def test_siblings(tmp_path):
    random = np.random.default_rng(2)
    homes = random.normal(size=(SAMPLES // 4, TESTS // VARIANTS)).repeat(4, axis=0)
    calls = with_rare(random, sibships(random, SAMPLES, 4, 0, 2 * VARIANTS // 3))
    assert "close relatives" in study_of(tmp_path, calls, traits_of(random, homes)).refusal()

    homes[12:] = random.normal(size=homes[12:].shape)
    calls = with_rare(random, sibships(random, 12, 4, SAMPLES - 12, 2 * VARIANTS // 3))
    results = study_of(tmp_path, calls, traits_of(random, homes)).run()
    assert_calibrated("a few siblings among unrelated people", every_p(results, (1, 2)))
