import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from architecture import World, analyse
from manygwas.analyses.cross_trait import ldsc, partners, planner
from manygwas.analyses.cross_trait.lava import Draws, _chi2_tail
from manygwas.analyses.cross_trait.regression import block_edges, edges_among
from manygwas.compute.statistics import false_discovery_rates, neg_log10_p, normal_deviate
from manygwas.kernels.compiled import library


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.mark.parametrize("estimator", ["ldsc", "batched"])
def test_the_order_of_traits_and_of_alleles_changes_nothing(world, estimator):
    studies = {
        name: world.study(rg=0.7).sample(frac=0.9, random_state=n) for n, name in enumerate("abc")
    }
    settings = {"methods": ["ldsc", "sumher", "lava"], "ldsc": {"estimator": estimator}}
    settings["lava"] = {"p": 1}
    first = world.run(sumstats={k: world.write(k, v) for k, v in studies.items()}, **settings)
    files = {name: world.write(name, world.shuffled(studies[name])) for name in "cba"}
    second = analyse(world.config(sumstats=files, **settings), threads=3)
    assert len(first.rg) == 6 and len(first.local_rg) == 12
    pd.testing.assert_frame_equal(first.h2, second.h2, check_exact=True)
    pd.testing.assert_frame_equal(first.local_h2, second.local_h2, check_exact=True)
    swapped = {f"{stem}{n}": f"{stem}{3 - n}" for stem in ("h2_", "intercept_") for n in (1, 2)}
    for ours, theirs in ((first.rg, second.rg), (first.local_rg, second.local_rg)):
        theirs = theirs.swaplevel().sort_index().rename(columns=swapped)[ours.columns]
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, check_names=False)


def test_tiles_agree_with_ldsc_and_with_each_other(world, monkeypatch):
    loadings = [0.9, -0.8, 0.5, 0, 0.7, 0.3, -0.4]
    studies = {f"t{n}": world.study(rg=rg) for n, rg in enumerate(loadings)}
    studies["t1"] = studies["t1"].sample(frac=0.4, random_state=0)
    studies["t2"] = studies["t2"].assign(n=world.random.integers(4000, 5000, 4000))[300:]
    studies["few"], studies["flat"] = (
        studies["t0"][:150],
        studies["t0"].eval("z = 2 * z / abs(z) / (1 + z**2)"),
    )
    files = {name: world.write(name, study) for name, study in studies.items()}
    given = {"sumstats": files, "catalogue": world.folder / "catalogue"}
    own, whole = (world.run(**given, ldsc={"estimator": e}).rg for e in ("ldsc", "batched"))
    assert own["status"].tolist() == whole["status"].tolist()
    assert own["status"].value_counts().to_dict() == {
        "ok": 21,
        "too few SNPs": 8,
        "h2 is not positive": 7,
    }
    assert own["n_snps"].tolist() == whole["n_snps"].tolist()
    assert ((whole["rg"] - own["rg"]).abs() / own["se"]).max() < 0.25
    tested = whole.dropna(subset="p")
    np.testing.assert_allclose(tested["q"], stats.false_discovery_control(tested["p"]), rtol=1e-6)

    monkeypatch.setattr(planner, "BATCHED_TRAITS", 4)  # which leaves one trait over
    monkeypatch.setattr(planner, "FEW_PAIRS", 5)
    pd.testing.assert_frame_equal(world.run(**given).rg, whole, atol=1e-5, rtol=1e-3)
    one = world.run(**given, against=["t0"]).rg.drop(columns="q")
    assert len(one) == 8
    pd.testing.assert_frame_equal(one, whole.loc[one.index, one.columns], atol=1e-5, rtol=1e-3)


def test_local_p_values_are_uniform_without_covariance():
    random, count, p = np.random.default_rng(0), 30, []
    sigma, signal = np.array([[1, 0.4], [0.4, 1]]), np.linalg.qr(np.eye(count)[:, :2])[0] * 12
    draws = Draws(count, 1)
    for _ in range(400):
        deltas = signal + random.multivariate_normal([0, 0], sigma, count)
        p.append(draws.p_value(deltas.T @ deltas / count - sigma, sigma))
    assert stats.kstest(p, "uniform").pvalue > 0.01


@given(st.floats(-300, 300), st.integers(30, 10**6))
def test_a_normal_deviate_keeps_the_p_value(t, df):
    z = normal_deviate(np.array([t]), df)
    assert z * t >= 0
    assert neg_log10_p(z, 0) == pytest.approx(neg_log10_p([t], df), rel=1e-4, abs=1e-9)


@given(st.lists(st.floats(0, 1), min_size=1))
def test_false_discovery_rates_skip_missing_values(p):
    found = false_discovery_rates(np.array([np.nan, *p]))
    np.testing.assert_allclose(found, [np.nan, *np.atleast_1d(stats.false_discovery_control(p))])


@given(st.floats(1, 1e5), st.integers(2, 600))
def test_a_chi_square_tail_never_underflows(statistic, df):
    import mpmath

    expected = -mpmath.log10(mpmath.gammainc(df / 2, statistic / 2, regularized=True))
    assert _chi2_tail(np.array([statistic]), df)[0] == pytest.approx(float(expected), abs=1e-6)


@pytest.mark.parametrize("free", [True, False])
def test_pairs_with_a_few_traits_are_those_of_a_tile(tmp_path, monkeypatch, free):
    world = World(tmp_path, samples=60, variants=2000)
    studies = {
        name: world.study(rg=0.7).sample(frac=0.9, random_state=ord(name)) for name in "abcd"
    }
    studies["b"] = studies["b"].assign(n=world.random.integers(4000, 5000, 1800))
    studies["gaps"], studies["few"] = studies["c"].sort_index()[:700], studies["c"][:150]
    files = {name: world.write(name, study) for name, study in studies.items()}
    (loci := tmp_path / "loci").write_text("CHR START STOP\n1 1 300000\n")
    settings = {"sumstats": files, "against": ["b", "a"], "lava": {"p": 1, "loci": loci}}
    settings["ldsc"] = {"estimator": "batched", "free_intercept": free, "pairs": [["d", "a"]]}
    settings["methods"] = ["ldsc", "lava"] if free else ["ldsc"]
    settings["catalogue"] = world.folder / "catalogue"
    found = world.run(**settings)
    assert found.rg["estimator"].value_counts().to_dict() == {"batched": 8, "ldsc": 1}
    monkeypatch.setattr(planner, "FEW_PARTNERS", 0)
    tiled = world.run(**settings)
    pd.testing.assert_frame_equal(found.rg, tiled.rg, atol=1e-5, rtol=1e-3)
    if free:
        assert len(found.local_rg) > 0
        pd.testing.assert_frame_equal(found.local_rg, tiled.local_rg, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("size", "absent"), [(260, 0.1), (5003, 0), (60_001, 0.4)])
def test_compiled_sums_give_the_plain_estimates_in_every_build(monkeypatch, size, absent):
    if not (builds := list(library.usable().values())):
        pytest.skip("the kernels were not built")
    random, found = np.random.default_rng(size), []
    scores, n = random.gamma(2, 10, size) - 0.5, random.uniform(5e3, 1e4, (2, size))
    z = random.standard_t(4, (2, size)) * np.sqrt(1 + n * scores.clip(0) * 0.2 / 2e4)
    gone = random.random((2, size)) < absent
    z[gone] = n[gone] = np.nan
    z, n, scores = (one.astype(np.float32) for one in (z, n, scores))
    for code, kind in [(None, np.float64), *((code, np.float32) for code in builds)]:
        monkeypatch.setattr(ldsc, "fastest", lambda code=code: code)
        own, sizes, ours = z.astype(kind), n.astype(kind), scores.astype(kind)
        row = ldsc.Heritability(own[0], sizes[0], ours, 2e4, True).row()
        sides = partners.Side(own[0], sizes[0], 0.2, 1.1), partners.Side(own[1], sizes[1], 0, 0.9)
        found.append((row, partners.block_sums(*sides, ours, 2e4, code)))
    (row, sums), first, *others = found
    assert row["lambda_gc"] == pytest.approx(np.nanmedian(z[0] ** 2) / 0.4549)
    del row["estimator"]
    assert {key: first[0][key] for key in row} == pytest.approx(row, rel=1e-5)
    assert (np.abs(first[1] - sums) <= 1e-6 * np.abs(sums).max(axis=1, keepdims=True)).all()
    assert all(one[0] == first[0] and np.array_equal(one[1], first[1]) for one in others)


@given(st.integers(200, 1500), st.floats(0.01, 1), st.integers(0, 99))
def test_blocks_hold_equal_numbers_of_the_marked_snps(count, share, seed):
    marks = np.random.default_rng(seed).permutation(int(count / share)) < count
    expected = [0, *np.flatnonzero(marks)[block_edges(count)[1:-1]], len(marks)]
    assert edges_among(marks).tolist() == expected
