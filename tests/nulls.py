"""What the null simulations in calibration/ share. `make calibration` runs them at full size."""

import os

import numpy as np

FULL_SIZE = int(os.environ.get("MANYGWAS_NULL_TESTS", "0"))


def size(small):
    """How many tests a simulation makes."""
    return max(small, FULL_SIZE)


def null_calls(random, samples, variants, rarest=0.0007):
    """(samples, variants) of int8, with frequencies that are log-uniform up to a half."""
    frequency = np.exp(random.uniform(np.log(rarest), np.log(0.5), variants)).astype(np.float32)
    draws = (random.random((samples, variants), np.float32) < frequency for _ in range(2))
    return np.add(*draws, dtype=np.int8)


def every_p(results, chromosomes=(1,)):
    """-log10 p of each test in a results folder."""
    return np.hstack([results.region(one, 0, 10**9)["neg_log10_p"] for one in chromosomes])


def tabulated(name, neg_log10_p):
    """Prints the table's row. Gives the tests, the rate of p < 1e-3 over its due, and hits."""
    values = np.ravel(neg_log10_p)
    values = values[~np.isnan(values)]
    ratios = [(values > digits).sum() * 10.0**digits / len(values) for digits in (3, 5)]
    hits = int((values >= -np.log10(5e-8)).sum())
    print(f"\n| {name} | {len(values):,} | {ratios[0]:.2f} | {ratios[1]:.2f} | {hits} |")
    assert len(values) >= 50_000, "too few tests to tell"
    return len(values), ratios[0], hits


def assert_calibrated(name, neg_log10_p):
    """p < 1e-3 comes 0.7 to 1.3 times as often as is due, and there is no hit. NaN is no test.

    Chance alone gives ten million tests half a hit, so at full size up to two pass.
    """
    tests, ratio, hits = tabulated(name, neg_log10_p)
    assert 0.7 <= ratio <= 1.3
    assert hits <= (2 if tests > 4_000_000 else 0)
