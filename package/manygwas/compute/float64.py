"""Tests in plain float64: for the few that fixed point cannot settle, and to check the rest."""

import numpy as np

from manygwas.compute.projection import Projection

# Covariates explain a variant when they leave less than this share of its sum of squares.
COLLINEAR_SHARE = 1e-10
# A variant that leaves less of a trait than this fits it perfectly: the rest is rounding noise.
PERFECT_FIT = 1e-24


def variant_residuals(dosages: np.ndarray, projection: Projection) -> tuple[np.ndarray, np.ndarray]:
    """Covariate-free dosages (variants, samples) and their sums of squares, NaN if collinear."""
    called = ~np.isnan(dosages) & projection.present
    dosages = np.where(called, dosages, 0.0)
    mean = dosages.sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
    centred = np.where(called, dosages - mean, 0.0)
    residuals = projection.residuals(projection.residuals(centred))
    genotype_ss = np.square(residuals).sum(axis=1)
    collinear = genotype_ss <= COLLINEAR_SHARE * np.square(centred).sum(axis=1)
    return residuals, np.where(collinear, np.nan, genotype_ss)


def t_statistic(variant: np.ndarray, genotype_ss: float, trait: np.ndarray, df: int) -> float:
    """t from the explicit residuals, which stay accurate however strong the effect."""
    beta = (variant * trait).sum() / genotype_ss
    residual_ss = max(np.square(trait - beta * variant).sum(), PERFECT_FIT * df)
    return float(beta * np.sqrt(genotype_ss * df / residual_ss))
