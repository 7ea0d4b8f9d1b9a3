"""Plain float64 least squares, one test at a time, sharing no code with the package."""

import numpy as np


def least_squares(genotypes, traits, covariates=None):
    """beta, se, t, df and eaf as (variants, traits); NaN where the variant adds nothing."""
    samples, variants = genotypes.shape
    covariates = np.empty((samples, 0)) if covariates is None else covariates
    names = ("beta", "se", "t", "df", "eaf")
    found = {name: np.full((variants, traits.shape[1]), np.nan) for name in names}
    for column, trait in enumerate(traits.T):
        rows = ~np.isnan(trait) & ~np.isnan(covariates).any(axis=1)
        frame = _span(covariates[rows])
        df = rows.sum() - frame.shape[1] - 1
        y = _without(frame, trait[rows] - np.median(trait[rows]))
        dosages = np.ma.masked_invalid(genotypes[rows].astype(float))
        mean = dosages.mean(axis=0)
        centred = (dosages - mean).filled(0)
        g = _without(frame, centred)
        adds = np.square(g).sum(axis=0) > 1e-10 * np.square(centred).sum(axis=0)
        adds &= dosages.ptp(axis=0).filled(0) > 0
        squares = np.square(g := g[:, adds]).sum(axis=0)
        beta = (y @ g) / squares
        se = np.sqrt(np.square(y[:, None] - beta * g).sum(axis=0) / df / squares)
        for name, value in zip(names, (beta, se, beta / se, df, mean[adds] / 2), strict=True):
            found[name][adds, column] = value
    return found


def is_testable(trait, covariates):
    """Clear of the rules by which QC skips a trait, which have their own tests."""
    rows = ~np.isnan(trait)
    values, frame = trait[rows], _span(covariates[rows])
    commonest = np.unique(values, return_counts=True)[1].max() / len(values)
    left = _without(frame, values).std()
    return len(values) > frame.shape[1] + 1 and commonest < 0.9 and left > 2e-5 * values.std()


def _span(covariates):
    varying = covariates[:, np.ptp(covariates, axis=0) > 0]
    varying = varying - varying[0]
    design = np.column_stack([np.ones(len(covariates)), varying / np.abs(varying).max(axis=0)])
    left, sizes, _ = np.linalg.svd(design, full_matrices=False)
    return left[:, sizes > 1e-11 * sizes[0]]


def _without(frame, vector):
    for _ in range(2):
        vector = vector - frame @ (frame.T @ vector)
    return vector


def assert_accurate(beta, se, t, expected, method=None):
    """The promised accuracy, judged by the largest error.

    A saddlepoint's row must keep its beta and have a smaller t, whose value has tests of its own.
    """
    beta, se, t = (np.asarray(values) for values in (beta, se, t))
    if method is not None and (corrected := np.asarray(method) == "saddlepoint").any():
        assert (np.abs(t) < 1.001 * np.abs(expected["t"]))[corrected].all()
        np.testing.assert_allclose((t * se)[corrected], beta[corrected], rtol=1e-5)
        se, t = np.where(corrected, expected["se"], se), np.where(corrected, expected["t"], t)
    np.testing.assert_array_equal(np.isnan(t), np.isnan(expected["t"]))
    assert not np.isnan(t).all()
    errors = {
        "t": np.abs(t - expected["t"]) / np.maximum(1, np.abs(expected["t"])),
        "se": np.abs(se - expected["se"]) / expected["se"],
        "beta": np.abs(beta - expected["beta"])
        / np.maximum(expected["se"], np.abs(expected["beta"])),
    }
    for name, error in errors.items():
        assert error[~np.isnan(t)].max() <= 1e-3, name
