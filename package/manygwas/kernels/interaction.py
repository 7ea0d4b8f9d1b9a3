"""The variant x covariate test and the 2-df joint test, in float64. See docs/method.md."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.kernels.spread import Design, Spread

# As for a variant, a product that the rest of the model explains to this share is not tested.
COLLINEAR_SHARE = 1e-10
# Nor is one that rests on fewer samples than this, or its variance on fewer degrees of freedom.
LEAST_SAMPLES, LEAST_DF = 2.5, 10
# A score with less excess kurtosis than this is normal: p is within 3% at 1e-3, and 45% at 5e-8.
NEAR_NORMAL = 0.01


@dataclass(frozen=True)
class Weights:
    """Each variant and its product with the exposure, orthonormal and free of the covariates."""

    centred: Tensor  # (variants, samples): the dosages, with 0 where missing
    both: Tensor  # (2, variants, samples)
    length: Tensor  # (variants,): of the product; NaN where the rest of the model explains it

    @staticmethod
    def of(dosages: Tensor, design: Design) -> "Weights":
        """From (variants, samples), NaN where missing."""
        centred = (dosages - dosages.nanmean(1, keepdim=True)).nan_to_num_()
        both = torch.stack([centred, centred])
        first, second = both
        whole = second.mul_(design.exposure).norm(dim=1)
        rows = both.flatten(0, 1)
        rows.addmm_(rows @ design.frame.T, design.frame, alpha=-1)
        first /= first.norm(dim=1, keepdim=True)
        second.addcmul_(first, (first * second).sum(1, keepdim=True), value=-1)
        length = second.norm(dim=1)
        length = torch.where(length**2 > COLLINEAR_SHARE * whole**2, length, torch.nan)
        second /= length[:, None]
        return Weights(centred, both, length)

    def effects(self, traits: Tensor) -> Tensor:
        """(2, traits, variants). The weights being orthonormal, these are plain products."""
        return _products(traits, self.both)


def _by_stratum(kinds: Tensor, design: Design) -> Tensor:
    """(kinds, variants, strata): sums of (kinds, variants, samples)."""
    return (design.members.T @ kinds.flatten(0, 1).T).T.unflatten(0, kinds.shape[:2])


def _products(traits: Tensor, kinds: Tensor) -> Tensor:
    """(kinds, traits, variants) from (kinds, variants, samples), in one pass over the traits."""
    return (traits @ kinds.flatten(0, 1).T).unflatten(1, kinds.shape[:2]).transpose(0, 1)


@dataclass(frozen=True)
class Scores:
    """As (2, traits, variants): the term's test, then the joint one. NaN where there is none."""

    chi_square: Tensor
    noise: Tensor  # one over the degrees of freedom of the variance that it was divided by
    is_normal: Tensor
    angle: Tensor  # (traits, variants): of the two effects, once whitened
    # (2, 2, traits, variants): each test's deviate is these times the two effects.
    loadings: Tensor

    @staticmethod
    def of(effects: Tensor, weights: Weights, spread: Spread, design: Design) -> "Scores":
        first, second = weights.both
        pairs = first.new_empty(3, *first.shape)
        torch.mul(weights.both, weights.both, out=pairs[:2])
        torch.mul(first, second, out=pairs[2])
        w11, w22, w12 = by_stratum = _by_stratum(pairs, design)
        covariance = spread.variance @ by_stratum.mT
        even = covariance.clone()  # as the strata alone give it
        if len(spread.uneven):
            covariance[:, spread.uneven] = _products(spread.by_sample, pairs)
        fourth = _by_stratum(pairs[:2].square_(), design)
        is_testable = fourth[1].sum(1) * LEAST_SAMPLES < 1
        is_testable &= (w22.square() / design.stratum_df).sum(1) * LEAST_DF < 1

        (v11, v22, v12), (main, term) = covariance, torch.where(is_testable, effects, torch.nan)
        unweighted = (even[0] / (spread.unweighted @ w11.T)).sqrt()  # `say` suits the term alone
        main = main * unweighted
        slope = v12 / v11
        rest = torch.maximum(v22 - slope * v12, COLLINEAR_SHARE * v22)
        across = (term - slope * main) / rest
        along = main / v11 - slope * across  # with `across`, the covariance's inverse x effects
        chi_square = torch.stack([term * term / v22, along * main + across * term])

        # Sums over strata of the squared variance in the effects' direction, as a quartic.
        powers = w11 * w11, 4 * w11 * w12, 2 * w11 * w22 + 4 * w12 * w12, 4 * w12 * w22, w22 * w22
        by_power = spread.noise @ torch.stack(powers).mT
        quartic, rising = by_power[0], across
        for coefficient in by_power[1:]:
            quartic, rising = quartic * along + coefficient * rising, rising * across
        whole = along * (along * even[0] + 2 * across * even[2]) + across * across * even[1]
        noise = torch.stack([by_power[4] / even[1] ** 2, quartic / whole**2]).nan_to_num_()

        near = (spread.excess @ fourth.mT).abs_() < NEAR_NORMAL * even[:2] ** 2
        angle = torch.atan2(across * rest.sqrt(), main * v11.rsqrt())
        loadings = torch.stack([0 * term, term / v22, along * unweighted, across])
        loadings = loadings.unflatten(0, (2, 2)) * chi_square.rsqrt()[:, None]
        is_normal = torch.stack([near[1], near[0] & near[1]])
        return Scores(chi_square, noise, is_normal, angle, loadings)

    def outlying(self, tests: Tensor, weights: Weights, spread: Spread) -> Tensor:
        """(tests, outliers): what each added to the deviate. A test is a kind, trait, variant."""
        kinds, traits, variants = tests.T
        held = weights.both[:, variants[:, None], spread.outlier_samples[traits]]
        loadings = self.loadings[kinds, :, traits, variants].T[..., None]
        return (held * loadings).sum(0) * spread.outlier_residuals[traits]


def equivalents(chi_square: Tensor, noise: Tensor, explained: Tensor, df: int) -> Tensor:
    """The term's t squared and twice the joint F, for df - 1 degrees of freedom.

    The variances came from residuals that still hold the variant's effects, which are a share
    `explained` of them. With one stratum and normal tails, this gives the classical statistics.
    """
    effects = chi_square.new_tensor([1.5, 2.0]).view(2, *[1] * explained.dim())

    def stretch(noise: Tensor | float) -> Tensor:
        # A correlation's deviance over its square, by a series that stays finite and errs low.
        share = (chi_square * noise).clamp(max=0.6)
        return (1 - effects * noise).clamp(min=0.5) * (1 + share / 2 + share * share / 4)

    left = 1 - torch.minimum(explained, chi_square[1] / (df + 1))
    further = stretch(noise.clamp(min=1 / (df + 1))) / stretch(1 / (df + 1))
    return chi_square * further * (df - 1) / (df + 1) / left.clamp(min=1e-15)
