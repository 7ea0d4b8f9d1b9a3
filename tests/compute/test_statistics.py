import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from manygwas.compute.statistics import HISTOGRAM_BINS, lambda_gc, neg_log10_p, t_cut
from manygwas.kernels.summaries import histogram


@pytest.mark.parametrize("df", [1, 2, 7, 370, 35_351, 2_000_000])
def test_p_agrees_with_scipy(df):
    t = np.linspace(-30, 30, 6001)
    expected = -np.log10(2 * stats.t.sf(np.abs(t), df))
    np.testing.assert_allclose(neg_log10_p(t, df), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("t", "df"), [(60, 35_351), (900, 35_351), (1e6, 370), (1e14, 500_000)])
def test_p_never_underflows(t, df):
    x = mpmath.mpf(df) / (df + mpmath.mpf(t) ** 2)
    expected = -mpmath.log10(mpmath.betainc(df / 2, 0.5, 0, x, regularized=True))
    assert expected > 308
    assert neg_log10_p(t, df) == pytest.approx(float(expected), rel=1e-9)


def test_p_of_no_test_is_nan():
    np.testing.assert_array_equal(neg_log10_p([np.nan, 0], 10), [np.nan, 0])


@given(st.floats(0.01, 300), st.integers(20, 10**6))
def test_the_cut_lies_just_below_the_threshold(exponent, df):
    cut = t_cut(10**-exponent, np.array([df]))
    assert neg_log10_p(cut, df) < exponent < neg_log10_p(cut * 1.0001, df)


@given(st.integers(1, 5000), st.floats(0.7, 3), st.sampled_from([20, 40_000]))
def test_lambda_is_the_median_chi_square(variants, spread, df):
    t = (spread * np.random.default_rng(variants).standard_t(df, (1, variants))).astype(np.float32)
    p = 2 * stats.t.sf(np.median(np.abs(t)), df)
    expected = stats.chi2.isf(p, 1) / stats.chi2.median(1)
    untested = np.full((1, 9), np.nan, np.float32)
    counts = histogram(torch.from_numpy(np.hstack([t, untested])), HISTOGRAM_BINS).numpy()
    assert counts.sum() == variants
    assert lambda_gc(counts, np.array([df]))[0] == pytest.approx(expected, rel=5e-3, abs=2e-3)
