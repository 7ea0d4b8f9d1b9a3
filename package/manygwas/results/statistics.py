"""Everything that follows from t: effect sizes, p values and the inflation factor."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

HISTOGRAM_BINS = 2048
_lgamma = np.vectorize(math.lgamma, otypes=[float])


def effects(
    t: np.ndarray, genotype_ss: np.ndarray, scale: ArrayLike, df: ArrayLike
) -> dict[str, np.ndarray]:
    """beta, se, t and neg_log10_p, given the trait's residual standard deviation as `scale`."""
    t, df = t.astype(np.float64), np.asarray(df, np.float64)
    se = np.asarray(scale) * np.sqrt(df / (genotype_ss.astype(np.float64) * (df + t * t)))
    return {"beta": t * se, "se": se, "t": t, "neg_log10_p": neg_log10_p(t, df)}


def neg_log10_p(t: ArrayLike, df: ArrayLike) -> np.ndarray:
    """Two-sided, from Student's distribution, in log space so that it never underflows."""
    half = np.asarray(df, np.float64) / 2
    distinct, where = np.unique(half, return_inverse=True)
    log_beta = (_lgamma(distinct) + math.lgamma(0.5) - _lgamma(distinct + 0.5))[where]
    arrays = np.broadcast_arrays(np.asarray(t, np.float64), half, log_beta.reshape(half.shape))
    log_p = np.empty(arrays[0].size)
    for start in range(0, len(log_p), 2**14):  # runs that stay in the cache
        run = slice(start, start + 2**14)
        log_p[run] = _log_p(*(array.flat[run] for array in arrays))
    return np.abs(log_p / math.log(10)).reshape(arrays[0].shape)


def _log_p(t: np.ndarray, half: np.ndarray, log_beta: np.ndarray) -> np.ndarray:
    """log I_x(df/2, 1/2) at x = df / (df + t^2), the regularised incomplete beta function."""
    ratio = t * t / (2 * half)
    x, rest = 1 / (1 + ratio), ratio / (1 + ratio)
    with np.errstate(divide="ignore"):
        front = 0.5 * np.log(rest) - half * np.log1p(ratio) - log_beta
    log_p = np.full(len(t), np.nan)
    # Each side of the turning point has its own quickly converging form.
    tail = rest * (half + 2.5) > 1.5
    body = ~tail & ~np.isnan(t)
    a, b = half[tail], half[body]
    log_p[tail] = front[tail] + np.log(_beta_fraction(a, np.full_like(a, 0.5), x[tail]) / a)
    log_p[body] = np.log1p(
        -2 * np.exp(front[body]) * _beta_fraction(np.full_like(b, 0.5), b, rest[body])
    )
    return log_p


def _beta_fraction(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The incomplete beta function's continued fraction, by Lentz's method.

    Each value stops at its own convergence, so its bits do not depend on its neighbours.
    """
    result, pending = np.empty(len(x)), np.arange(len(x))
    upper, lower = np.ones(len(x)), 1 / (1 - (a + b) * x / (a + 1))
    value, m = lower.copy(), 0
    while len(pending):
        m += 1
        middle = a + 2 * m
        for term in (m * (b - m) / (middle - 1), -(a + m) * (a + b + m) / (middle + 1)):
            term *= x / middle
            lower, upper = 1 / (1 + term * lower), 1 + term / upper
            change = lower * upper
            value *= change
        if m % 4 == 0:
            going = np.abs(change - 1) > 1e-11
            result[pending] = value
            pending, a, b, x = pending[going], a[going], b[going], x[going]
            upper, lower, value = upper[going], lower[going], value[going]
    return result


def t_cut(p: float, df: np.ndarray) -> np.ndarray:
    """For each df, a value of |t| just below the one whose p value is `p`."""
    if p >= 1:
        return np.zeros(len(df))
    distinct, where = np.unique(df, return_inverse=True)
    low, high = np.full(len(distinct), -60.0), np.full(len(distinct), 120.0)  # log2 of t
    for _ in range(24):
        middle = (low + high) / 2
        short = neg_log10_p(2**middle, distinct) < -math.log10(p)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return 2 ** low[where] * (1 - 1e-6)


def lambda_gc(counts: np.ndarray, df: np.ndarray) -> np.ndarray:
    """By trait, the chi-square with the median test's p value, over its null expectation.

    `counts` are histograms of |t| / (1 + |t|).
    """
    cumulative = counts.cumsum(axis=1)
    tests, rows = cumulative[:, -1], np.arange(len(counts))
    median = np.zeros(len(counts))
    for rank in ((tests + 1) // 2, tests // 2 + 1):  # the middle one or two
        bins = (cumulative >= rank[:, None]).argmax(axis=1)
        above = (cumulative[rows, bins] - rank + 0.5) / counts[rows, bins].clip(1)
        position = (bins + 1 - above) / HISTOGRAM_BINS
        median += position / (1 - position) / 2
    normal = NormalDist()
    p = 10 ** -neg_log10_p(median, df).clip(max=300)
    z = np.array([normal.inv_cdf(value / 2) for value in p]) / normal.inv_cdf(0.25)
    return np.where(tests > 0, z * z, np.nan)
