"""The promised accuracy, against plain float64 least squares."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from manygwas import InputError, scan_arrays
from manygwas.analyses.scan import arrays
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.sums import BlockSums
from manygwas.errors import AccuracyError
from oracle import assert_accurate, is_testable, least_squares
from products import PRODUCTS

TAILS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "lognormal": lambda random, shape: random.lognormal(0, 2, shape),
    "cauchy": lambda random, shape: random.standard_cauchy(shape),
    "two-valued": lambda random, shape: (random.random(shape) < 0.3).astype(float),
}


@st.composite
def cohorts(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    samples = draw(st.sampled_from([61, 400, 1100, 2503]))
    variants, traits = draw(st.integers(8, 30)), draw(st.integers(1, 6))
    ancestry = random.dirichlet([0.3] * 3, samples)
    rarity = random.choice([0.02, 0.3, 1], variants)
    rarity[0] = 1
    frequency = ancestry @ (rarity * random.uniform(0.02, 0.98, (3, variants)))
    genotypes = random.binomial(2, frequency).astype(float)

    sex = random.integers(0, 2, samples)
    columns = {
        "ancestry": ancestry,  # collinear with the intercept
        "sex": sex[:, None],
        "age": (age := random.uniform(40, 70, (samples, 1))),
        "age squared": age**2,
        "a variant": genotypes[:, [1]],
        "nearly a variant": genotypes[:, [2]] + 1e-3 * random.normal(size=(samples, 1)),
        "a rare level": np.arange(samples)[:, None] == 0,
        "heavy tails": random.standard_cauchy((samples, 1)),
    }
    chosen = sorted(draw(st.sets(st.sampled_from(sorted(columns)))))
    covariates = np.hstack([np.empty((samples, 0)), *(columns[name] for name in chosen)])

    values = TAILS[draw(st.sampled_from(sorted(TAILS)))](random, (samples, traits))
    values += draw(st.sampled_from([0, 1, 100])) * ancestry @ random.normal(size=(3, traits))
    values[:, 0] += draw(st.sampled_from([0, 1, 30, 1e4, 1e6])) * genotypes[:, 0]
    genotypes[random.random(genotypes.shape) < draw(st.sampled_from([0, 0.02, 0.3]))] = np.nan
    for trait in values.T:
        share = draw(st.sampled_from([0, 0, 0.05, 0.6, "one sex"]))
        trait[sex == 1 if share == "one sex" else random.random(samples) < share] = np.nan
        assume(is_testable(trait, covariates))
    return genotypes, values, covariates


def simple(samples=1500, variants=50, traits=5):
    random = np.random.default_rng(0)
    genotypes = random.binomial(2, 0.3, (samples, variants)).astype(float)
    return genotypes, random.normal(size=(samples, traits)), random.normal(size=(samples, 3))


def check(genotypes, traits, covariates):
    found = scan_arrays(genotypes, traits, covariates)
    assert_accurate(
        found.beta, found.se, found.t, least_squares(genotypes, traits, covariates), found.method
    )
    return found


@given(cohorts())
def test_agrees_with_least_squares(cohort):
    check(*cohort)


@given(cohorts())
def test_a_trait_is_the_same_alone_as_in_a_panel(cohort):
    genotypes, traits, covariates = cohort
    panel, alone = (scan_arrays(genotypes, y, covariates) for y in (traits, traits[:, -1]))
    # Alone, a trait with gaps gets its own rounded basis. Without gaps no bit may differ.
    tolerance = 1e-4 if np.isnan(traits[:, -1]).any() else 0
    np.testing.assert_allclose(alone.t[:, 0], panel.t[:, -1], rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(alone.se[:, 0], panel.se[:, -1], rtol=tolerance)


@given(cohorts(), st.integers(1, 9), st.sampled_from(PRODUCTS))
def test_block_size_and_product_change_no_bit(cohort, height, product):
    usual = scan_arrays(*cohort)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backend, "block_variants", lambda *_: height)
        patch.setattr(arrays, "choose_backend", lambda _: Backend(torch.device("cpu"), product))
        other = scan_arrays(*cohort)
    np.testing.assert_array_equal(usual.t, other.t)
    np.testing.assert_array_equal(usual.se, other.se)


def test_accuracy_at_biobank_size_with_heavy_tails_and_rare_variants():
    random, samples = np.random.default_rng(1), 40_000
    genotypes = random.binomial(2, np.geomspace(1e-4, 0.5, 60), (samples, 60)).astype(float)
    traits = np.column_stack([draw(random, samples) for draw in TAILS.values()])
    traits[:5, 0] = 80  # outliers that a rare variant's carriers share
    genotypes[:5, 0] = 1
    check(genotypes, traits, random.normal(size=(samples, 4)))


def test_more_traits_than_one_panel():
    check(*simple(samples=60, variants=2, traits=1100))


def test_units_and_offsets_change_nothing():
    genotypes, traits, covariates = simple()
    covariates[:, 1] = covariates[:, 0] ** 2
    moved_traits = traits * [1e-9, 1e9, 1e-200, 1e200, 1] + [0, 0, 0, 0, 1e9]
    moved = scan_arrays(genotypes, moved_traits, covariates * [1, 1e-12, 1e12] + [1e9, 0, 0])
    np.testing.assert_allclose(moved.t, check(genotypes, traits, covariates).t, atol=1e-3)


def test_swapping_alleles_changes_only_the_sign():
    genotypes, traits, covariates = simple()
    genotypes[::17, ::3] = np.nan
    first, second = (scan_arrays(g, traits, covariates) for g in (genotypes, 2 - genotypes))
    np.testing.assert_allclose(first.beta, -second.beta, rtol=1e-5, atol=1e-9)


def test_undefined_tests_are_nan_and_leave_the_others_in_place():
    genotypes, traits, covariates = simple()
    genotypes[:, 1], genotypes[:, 2], genotypes[:, 3] = 0, 1, np.nan
    traits[:, 1], traits[:, 3] = 7, np.nan
    undefined = np.zeros((50, 5), bool)
    undefined[1:4], undefined[:, [1, 3]] = True, True
    np.testing.assert_array_equal(np.isnan(scan_arrays(genotypes, traits, covariates).t), undefined)


def test_a_perfect_fit_is_finite():
    genotypes, _, covariates = simple()
    found = scan_arrays(genotypes, 3 * genotypes[:, 0], covariates)
    assert found.beta[0, 0] == pytest.approx(3, rel=1e-3)
    assert 1e4 < found.neg_log10_p[0, 0] < np.inf


def test_missing_covariates_and_integer_missing_codes():
    genotypes, traits, covariates = simple()
    covariates[::9, 0] = genotypes[::7, ::2] = np.nan
    before = traits.copy()
    coded = scan_arrays(np.nan_to_num(genotypes, nan=-9).astype(np.int8), traits, covariates)
    np.testing.assert_array_equal(coded.t, check(genotypes, traits, covariates).t)
    np.testing.assert_array_equal(traits, before)


def test_the_first_block_check_catches_a_wrong_product(monkeypatch):
    real = BlockSums._products
    monkeypatch.setattr(BlockSums, "_products", lambda *given: (real(*given)[0] * 1.01, None))
    with pytest.raises(AccuracyError, match="self-check"):
        scan_arrays(*simple())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g, y, c: (g.T, y, c), "Samples go in rows"),
        (lambda g, y, c: (g * 2, y, c), "from 0 to 2"),
        (lambda g, y, c: (g, y * np.inf, c), "infinite"),
        (lambda g, y, c: (g, y, c * np.nan), "No sample"),
        (lambda g, y, c: (g, np.full(len(g), "high"), c), "must hold numbers"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        scan_arrays(*change(*simple()))


def test_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no GPU"):
        choose_backend.__wrapped__("cuda")
