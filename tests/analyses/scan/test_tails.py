"""Which tests of a skewed trait take a saddlepoint p, and what becomes of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from manygwas import scan_arrays
from manygwas.kernels import tails
from nulls import null_calls
from oracle import least_squares
from studies import snapshot


def plain_neg_log10_p(residuals, genotypes):
    """Lugannani and Rice's formula, with a term for every sample and every residual."""
    e, w = residuals / residuals.std(), genotypes / np.linalg.norm(genotypes)
    weights, counts = np.unique(w.round(9), return_counts=True)

    def cumulants(tilt):
        x = np.outer(tilt * weights, e)
        tilted = np.exp(x - x.max(1, keepdims=True))
        mean, square = (tilted @ e**power / tilted.sum(1) for power in (1, 2))
        value = np.log(tilted.mean(1)) + x.max(1)
        return counts @ value, counts @ (weights * mean), counts @ (weights**2 * (square - mean**2))

    p = 0
    for z in (abs(w @ e), -abs(w @ e)):
        if abs(cumulants(200 * np.sign(z))[1]) > abs(z):
            tilt = optimize.brentq(lambda tilt, z=z: cumulants(tilt)[1] - z, -200, 200)
            value, _, curvature = cumulants(tilt)
            root, v = np.sqrt(2 * (tilt * z - value)), abs(tilt) * np.sqrt(curvature)
            p += stats.norm.sf(root + np.log(v / root) / root)
    return -np.log10(p)


def test_corrected_tests_have_the_plain_saddlepoints_p_and_keep_their_beta():
    random = np.random.default_rng(0)
    genotypes = null_calls(random, 3000, 300, rarest=0.003)
    trait = random.lognormal(0, 0.7, 3000) + genotypes[:, :40] @ random.uniform(0, 0.05, 40)
    planted = np.flatnonzero(np.abs(genotypes.sum(0) - 25) < 8)[:3]
    trait += genotypes[:, planted] @ [1.5, 2.5, 4]
    found = scan_arrays(genotypes, trait)
    plain = least_squares(genotypes.astype(float), trait[:, None])
    corrected = found.method[:, 0] == "saddlepoint"
    assert corrected[planted].all() and found.neg_log10_p[planted[-1]] > 20
    assert corrected.sum() > 6
    np.testing.assert_allclose(found.beta, plain["beta"], atol=1e-3 * plain["se"].min(), rtol=1e-3)
    np.testing.assert_allclose(found.t[~corrected], plain["t"][~corrected], atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(found.t * found.se, found.beta)
    assert (np.abs(found.t[corrected]) < np.abs(plain["t"][corrected])).all()
    centred = genotypes - genotypes.mean(0)
    expected = [plain_neg_log10_p(trait - trait.mean(), one) for one in centred.T[corrected]]
    np.testing.assert_allclose(found.neg_log10_p[corrected, 0], expected, rtol=0.05)


def test_normal_traits_and_strong_common_signals_stay_least_squares():
    random = np.random.default_rng(0)
    genotypes = null_calls(random, 20_000, 200)
    genotypes[:, 0] = random.binomial(2, 0.4, 20_000)
    traits = np.column_stack([random.normal(size=(20_000, 20)), random.lognormal(0, 0.2, 20_000)])
    traits[:, [0, -1]] += 0.2 * traits[:, [0, -1]].std(0) * genotypes[:, :1]
    found = scan_arrays(genotypes, traits)
    assert (found.t[0, [0, -1]] > 15).all()
    assert {*found.method[:, :-1].ravel(), found.method[0, -1]} == {"least-squares"}
    assert "saddlepoint" in found.method[:, -1]


@pytest.mark.parametrize("frequency", [0.004, 0.1])
def test_a_variant_that_alone_skews_its_trait_stays_least_squares(frequency):
    random = np.random.default_rng(0)
    genotypes = np.column_stack([random.binomial(2, frequency, 2000), null_calls(random, 2000, 99)])
    found = scan_arrays(genotypes, random.normal(size=2000) + 9 * genotypes[:, 0])
    assert found.method[0, 0] == "least-squares" and found.neg_log10_p[0, 0] > 150
    assert "saddlepoint" in found.method


@pytest.mark.parametrize("carriers", [1, 2, 3, 4, 5])
def test_a_few_carriers_who_are_all_high_have_about_the_chance_of_that(carriers):
    """The saddlepoint passes through the middle of that lump, and so gives about half of it."""
    found = scan_arrays(np.arange(200) < carriers, np.arange(200) < 20).neg_log10_p.item()
    assert 1 / 3 < 10**-found / stats.hypergeom.pmf(carriers, 200, 20, carriers) < 3


def test_a_proxy_of_a_covariate_is_judged_by_the_few_samples_that_differ():
    random = np.random.default_rng(0)
    lead, trait = random.binomial(2, 0.3, 4000), random.lognormal(size=4000)
    proxy, differ = lead.copy(), [trait.argmax(), 1, 2]
    proxy[differ] = np.where(lead[differ] == 2, 1, lead[differ] + 1)
    assert (
        abs(least_squares(proxy[:, None], trait[:, None], lead[:, None])["t"].item()) > 5.5
    )  # a hit
    assert 2.5 < scan_arrays(proxy, trait, lead).neg_log10_p.item() < 4  # 3 in 4,000


@given(st.integers(0, 2**32), st.integers(8, 3000), st.floats(0.1, 4), st.booleans())
def test_cuts_are_finite_and_rise(seed, samples, spread, rounded):
    values = np.random.default_rng(seed).lognormal(0, spread, (1, samples))
    values = np.r_[values[0, 1:].round() if rounded else values[0, 1:], 1e3][None]
    scores, _ = tails.quantiles(tails.Cumulants.of(values - values.mean()), samples)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) >= 0).all()


@pytest.fixture
def skewed(study):
    study.genotypes[:, 20:] = null_calls(study.random, 240, 40, rarest=0.02)
    study.traits[["y1", "y2"]] = np.exp(1.5 * study.traits[["y1", "y2"]])
    study.traits.loc[::9, "y2"] = np.nan
    return study


def test_every_store_and_shard_size_gives_the_same_corrected_hits(skewed):
    results = skewed.run(scan={"hit_p": 0.3})
    skewed.check(results)
    hits, expected = skewed.read("results.tsv.gz"), snapshot(skewed.output)
    assert set(hits.loc[hits["method"] == "saddlepoint", "trait"]) == {"y1", "y2"}
    stored = results.region("1", 0, 10**6).query("neg_log10_p >= -log10(0.3)")
    pd.testing.assert_frame_equal(stored.reset_index(drop=True), hits, check_dtype=False, rtol=1e-5)
    skewed.run(threads=2, scan={"hit_p": 0.3, "shard_variants": 23})
    assert snapshot(skewed.output) == expected
    for store in ("compact", "hits"):
        found = skewed.run(fresh=False, scan={"hit_p": 0.3, "store": store}).trait("y2")
        assert snapshot(skewed.output)[1] == expected[1]
        assert "saddlepoint" in set(found["method"])


def test_a_skewed_neighbour_changes_no_bit_of_a_normal_trait(skewed):
    beside = skewed.run().trait("y3")
    alone = skewed.run(phenotypes={"traits": "y3"}).trait("y3")
    pd.testing.assert_frame_equal(beside.drop(columns="method"), alone, check_exact=True)
