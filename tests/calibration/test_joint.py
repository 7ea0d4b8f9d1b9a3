"""The joint test of 20 traits, against common and rare variants that have no effect."""

import numpy as np
import pandas as pd
import pytest

from manygwas import InputError
from manygwas.analyses.prepare.tiers import tiers
from nulls import FULL_SIZE, assert_calibrated, null_calls, size
from studies import Study

SAMPLES, TRAITS = 2000, 20


def correlated(random):
    return random.normal(size=(SAMPLES, TRAITS)) + random.normal(size=(SAMPLES, 1))


def only_on(values, *groups):
    for columns, rows in groups:
        values[np.setdiff1d(np.arange(SAMPLES), np.arange(SAMPLES)[rows]), columns] = np.nan
    return values


KINDS = {
    "lognormal": lambda random: np.exp(correlated(random) * 0.7),
    "with outlying samples": lambda random: (
        correlated(random) / np.sqrt(random.chisquare(3, (SAMPLES, 1)))
    ),
    "two-valued": lambda random: 1.0 * (correlated(random) > 2.5),
    "19 on the same 10%": lambda random: only_on(correlated(random), (slice(1, None), slice(200))),
    "lognormal, in three overlapping blocks with gaps": lambda random: only_on(
        np.where(random.random((SAMPLES, TRAITS)) < 0.04, np.nan, np.exp(correlated(random))),
        (slice(2, 10), slice(1200)),
        (slice(10, None), slice(900, 1500)),
    ),
}
# A variant is only one joint test, so ten million take minutes. The other kinds get a tenth.
AT_FULL_SIZE = "lognormal", "19 on the same 10%"


# The last of these takes every step. The rest run only at full size.
@pytest.mark.parametrize("kind", KINDS if FULL_SIZE else [*KINDS][-1:])
def test_null_variants(tmp_path, kind):
    """The same variants meet new traits each time."""
    study, variants, found = Study(tmp_path, SAMPLES, 4, TRAITS), 20_000, []
    study.genotypes = null_calls(study.random, SAMPLES, variants, rarest=0.0015)
    genotypes = study.config()["genotypes"]
    tests = size(60_000) // (10 if FULL_SIZE and kind not in AT_FULL_SIZE else 1)
    for _ in range(-(-tests // variants)):
        study.traits = pd.DataFrame(KINDS[kind](study.random)).add_prefix("y")
        scan = {"multivariate": True, "hit_p": 2e-3, "store": "hits", "max_inflation": None}
        study.run(genotypes=genotypes, scan=scan)
        listed = study.read("multivariate.tsv.gz")["neg_log10_p"].to_numpy()
        found.append(np.pad(listed, (0, study.qc()["variants"]["kept"] - len(listed))))
    assert_calibrated(f"joint test: {kind}", np.concatenate(found))


def test_many_blocks_of_traits_on_their_own_samples_are_kept_apart_or_refused(monkeypatch):
    blocks = np.random.default_rng(0).random((50, 1500)) < 0.06
    bits = np.packbits(blocks.repeat(8, axis=0), axis=1)
    assert (
        sorted(one.tolist() for one in tiers(bits, 1500)) == np.arange(400).reshape(50, 8).tolist()
    )
    monkeypatch.setattr("manygwas.analyses.prepare.tiers.MAX_TIERS", 32)
    with pytest.raises(InputError, match="multivariate: false"):
        tiers(bits, 1500)


def test_a_rare_variant_that_moves_sparse_skewed_traits_is_found(tmp_path):
    study = Study(tmp_path, SAMPLES, 40, TRAITS)
    study.genotypes[:, 5] = np.arange(SAMPLES) % 16 == 0
    values = correlated(study.random) + 2 * study.genotypes[:, 5:6] * (np.arange(TRAITS) % 2)
    study.traits = pd.DataFrame(only_on(np.exp(values), (slice(1, None), slice(200))))
    study.run(scan={"multivariate": True})
    assert study.read("multivariate.tsv.gz")["id"].tolist() == ["v5"]
    assert [tier["rank"] for tier in study.qc()["multivariate"]["tiers"]] == [1, 19]
