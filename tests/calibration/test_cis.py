"""Null cis windows: the best variant's test, the window's p, and Haseman-Elston."""

import numpy as np
import pytest
from scipy import stats

from architecture import linked_genotypes
from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.features import Kinship
from manygwas.analyses.cis.heritability import haseman_elston
from manygwas.analyses.cis.permuting import Shuffle, errors_of
from manygwas.analyses.cis.skewed import t_of_r
from manygwas.analyses.cis.windows import Windows
from manygwas.compute.statistics import neg_log10_p
from molecular import Molecular, Siblings, window_test
from nulls import FULL_SIZE, assert_calibrated, null_calls, size

ERRORS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "lognormal": lambda random, shape: random.lognormal(size=shape) / 2.161,
    "t3": lambda random, shape: random.standard_t(3, shape) / 3**0.5,
    "two-valued": lambda random, shape: (random.random(shape) < 0.1) / 0.3,
}


def centred(rows):
    return rows - rows.mean(axis=1, keepdims=True)


def covariates(random, donors, count):
    return np.linalg.qr(centred(random.normal(size=(count, donors))).T)[0].T


def residuals(traits, basis):
    return centred(traits) - traits @ basis.T @ basis


def every_test(association, residual):
    """-log10 p of each variant, as it would be reported if it were the best."""
    r = np.abs(association.directions @ residual) / np.linalg.norm(residual)
    found = np.where(association.testable, 0.0, np.nan)
    df, skewed = association.df, association.skewed(residual)
    far = r * (df + 1) ** 0.5 > 2.3
    if skewed:
        some = np.flatnonzero(far & skewed.needed)
        r[some] = skewed.calibrated(some, r[some])
    found[far] = neg_log10_p(t_of_r(r[far], df), df)
    return found


def test_variants_of_skewed_traits():
    random, found = np.random.default_rng(0), []
    while 4000 * len(found) < size(160_000):
        x = null_calls(random, 500, 4000, 0.002).T.astype(float)
        test = Association(centred(x), basis := covariates(random, 500, 3), 495)
        for errors in [*ERRORS.values()] * 10:
            found.append(every_test(test, residuals(errors(random, (1, 500)), basis)[0]))
    assert_calibrated("cis: skewed traits, rare variants", found)


def test_siblings_under_the_mixed_model(tmp_path):
    traits = size(60_000) // 2000
    study = Siblings(tmp_path, 200, traits, h2=0.7, variants=5000, near=2000, rarest=0.01)
    study.traits.iloc[:, ::3] = np.exp(0.7 * study.traits.iloc[:, ::3])
    study.traits.iloc[:30, ::2] = np.nan
    study.positions["start"], study.positions["end"] = 1, 2_000_000
    study.cis({"scan": {"model": "mixed"}}, min_maf=0, until="plan_windows")
    found = []
    with Windows(study.layout, study.last.config) as windows:
        for piece in windows.pieces(windows.units(0, traits)):
            for part in piece.testable():
                test = Association(part.centred, part.basis, part.projection.df)
                found.append(every_test(test, part.residuals[0]))
    assert_calibrated("cis: siblings, mixed model", np.hstack(found))


def test_windows_of_siblings(tmp_path):
    study = Siblings(tmp_path, 80, traits=1000 if FULL_SIZE else 120, variants=1500)
    study.traits.iloc[:8, ::4] = np.nan
    units = study.cis({"scan": {"model": "mixed"}}, permutations=100)
    assert (units["status"] == "ok").all() and (units["q"] <= 0.05).sum() <= 1
    for name in ("permutation_p", "he_p"):
        assert stats.kstest(units[name], "uniform").pvalue > 0.001
    assert abs(units["he_h2"].mean()) < 3 * units["he_h2"].sem()


def test_windows_of_skewed_traits():
    random, count = np.random.default_rng(0), 600 if FULL_SIZE else 40
    x, basis = null_calls(random, 100, 60, 0.005).T.astype(float), covariates(random, 100, 2)
    traits = np.vstack([errors(random, (count, 100)) for errors in ERRORS.values()])
    _, found = window_test(Association(centred(x), basis, 96), residuals(traits, basis), 200)
    assert stats.kstest(found["permutation_p"], "uniform").pvalue > 0.001


def test_permutations_keep_the_tails_of_a_trait_with_many_covariates():
    """Those of the least-squares residuals have under two thirds of its excess kurtosis."""
    random, found = np.random.default_rng(0), []
    basis, shuffle = covariates(random, 100, 25), Shuffle(20, 0, np.zeros(100, np.int8))
    for trait in residuals(ERRORS["lognormal"](random, (200, 100)), basis):
        [shuffled] = shuffle.of(errors_of(trait, basis), basis)
        found.append([stats.kurtosis(trait), stats.kurtosis(shuffled, axis=1).mean()])
    own, permuted = np.mean(found, axis=0)
    assert permuted == pytest.approx(own, rel=0.1)


def test_haseman_elston_p():
    random, found = np.random.default_rng(0), []
    while 1000 * len(found) < max(52_000, FULL_SIZE // 10):
        calls = null_calls(random, 200, 40, 0.01), linked_genotypes(random, 200, 40)
        kinship, basis = Kinship(centred(np.hstack(calls).T)), covariates(random, 200, 5)
        traits = np.vstack([errors(random, (500, 200)) for errors in ERRORS.values()])
        found += np.split(haseman_elston(kinship, basis, residuals(traits, basis))["he_p"], 2)
    assert_calibrated("cis: Haseman-Elston", -np.log10(found))


@pytest.mark.parametrize(
    ("h2", "errors", "count"),
    [(0.2, "t3", 2), (0.5, "normal", 2), (0.5, "lognormal", 30), (0.8, "two-valued", 30)],
)
def test_haseman_elston_covers(h2, errors, count):
    random = np.random.default_rng(0)
    kinship = Kinship(centred(linked_genotypes(random, 150, 1000).T))
    genetic = stats.zscore(random.normal(size=(1000, 1000)) @ kinship.z, axis=1)
    traits = h2**0.5 * genetic + (1 - h2) ** 0.5 * ERRORS[errors](random, genetic.shape)
    basis = covariates(random, 150, count)
    found = haseman_elston(kinship, basis, residuals(traits, basis))
    assert found["he_h2_adjusted"].mean() == pytest.approx(h2, abs=0.04)
    for kind in ("", "_adjusted"):
        covered = np.abs(found[f"he_h2{kind}"] - h2) < 1.96 * found[f"he_se{kind}"]
        assert 0.925 <= covered.mean() <= 0.975


def test_groups_of_correlated_skewed_and_ragged_traits(tmp_path):
    groups = 1000 if FULL_SIZE else 50
    study = Molecular(tmp_path, 80, traits=3 * groups)
    shared = study.random.normal(size=(80, groups)).repeat(3, axis=1)
    study.traits[:] = shared + 0.3 * study.random.normal(size=shared.shape)
    study.traits.iloc[:, ::12] = np.exp(study.traits.iloc[:, ::12])
    study.traits.iloc[:6, 1::6] = np.nan
    study.positions = study.positions.assign(chrom=1, start=50_000, end=50_000)
    listed = study.positions[["trait"]].assign(group=np.arange(groups).repeat(3))
    listed.to_csv(path := tmp_path / "groups.tsv", sep="\t", index=False)
    p = study.cis(groups=path, min_maf=0, features=[])["permutation_p"].dropna()
    assert len(p) == groups and stats.kstest(p, "uniform").pvalue > 0.01


def test_windows_on_x_of_traits_that_vary_most_in_males(tmp_path):
    study = Molecular(tmp_path, 100, traits=2000 if FULL_SIZE else 150)
    males = np.arange(100) % 2
    study.genotypes[males == 1, 200:] = 2 * (study.genotypes[males == 1, 200:] == 1)
    study.variants[200:] = [("X", *one[1:]) for one in study.variants[200:]]
    study.traits[:] = study.random.normal(size=study.traits.shape) * (1 + males[:, None])
    study.covariates["sex"] = 1 + males
    study.positions = study.positions.assign(chrom="X", start=50_000, end=50_000)
    p = study.cis(features=[], permutations=100)["permutation_p"]
    assert stats.kstest(p, "uniform").pvalue > 0.01
