"""How traits' residuals are spread in each stratum of an exposure, with no variant in the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

MOST_STRATA = 12
STRATUM_SAMPLES = 60  # on average, at the least
# The tails keep this many residuals one by one, if they are this many standard deviations out.
OUTLIERS, OUTLYING = 16, 4.5
# Covariates may move the logarithm of a variance this far, in this many steps of its fit.
LOG_RATIOS, FIT_STEPS = (-2.5, 3.5), 8
CLIPPED_SQUARE = 25  # so that a few outliers do not steer that fit
# A trait is curved if its strata's means hold this share of its variance, with this chi-square.
CURVED_SHARE, CURVED = 0.01, 40


def strata(exposure: np.ndarray) -> np.ndarray:
    """Ranges of a centred exposure, with like shares of the samples and their leverage together."""
    values, level, counts = np.unique(exposure, return_inverse=True, return_counts=True)
    if len(values) <= 2:
        return level
    leverage = counts * values**2
    mass = (counts / counts.sum() + leverage / leverage.sum()) / 2
    wanted = np.clip(len(exposure) // STRATUM_SAMPLES, 3, MOST_STRATA)
    ranges = ((mass.cumsum() - mass / 2) * wanted).astype(int)
    return np.unique(ranges, return_inverse=True)[1][level]


@dataclass(frozen=True)
class Design:
    """What the traits with one pattern of missing samples share."""

    exposure: Tensor  # (samples,), centred
    stratum: Tensor  # (samples,)
    frame: Tensor  # (rank, samples), orthonormal: the intercept, then the covariates
    df: int  # of the model with a variant and without the product

    @cached_property
    def members(self) -> Tensor:
        """(samples, strata), of ones and zeros."""
        return torch.nn.functional.one_hot(self.stratum).double()

    @cached_property
    def means(self) -> Tensor:
        return self.members / self.members.sum(0)

    @cached_property
    def say(self) -> Tensor:
        """Each sample's weight in its stratum's variance: nearly its weight in the term's."""
        squares = self.exposure.square()
        return squares / squares.mean().clamp(min=1e-300) + 0.1

    @cached_property
    def free(self) -> Tensor:
        """The share of each sample's variance that the covariates leave in its residual."""
        return (1 - self.frame.square().sum(0)).clamp(min=1e-12)

    @cached_property
    def stratum_df(self) -> Tensor:
        """Of each stratum's variance."""
        weighted = self.say * self.free
        return (weighted @ self.members).square() / ((self.say * weighted) @ self.members)


@dataclass(frozen=True)
class Shape:
    """Of residuals, by trait and stratum. The bulk is all but the outliers."""

    second: Tensor  # the mean square
    bulk: Tensor  # (traits, 4, strata): third and fourth cumulants, fourth and sixth moments
    outliers: Tensor  # (traits, OUTLIERS); 0 where a trait has fewer
    outlier_strata: Tensor

    def __getitem__(self, traits: Tensor) -> "Shape":
        return Shape(*(values[traits] for values in vars(self).values()))


@dataclass(frozen=True)
class Spread:
    trait_ss: Tensor  # (traits, 1)
    variance: Tensor  # (traits, strata), as the next three; with the samples weighted by `say`
    unweighted: Tensor
    noise: Tensor  # half the sampling variance of the bulk's part of `variance`
    excess: Tensor  # the fourth cumulant, plus the square of the third over the variance
    shape: Shape
    outlier_samples: Tensor  # (traits, OUTLIERS)
    outlier_residuals: Tensor
    uneven: Tensor  # the traits whose variance follows covariates within the strata
    by_sample: Tensor  # (uneven traits, samples): their variances

    @staticmethod
    def of(residuals: Tensor, design: Design, own: Tensor | None = None) -> "Spread":
        """From (traits, samples), free of the covariates.

        Each trait's variance may also follow its row of `own`, which is orthonormal to the frame.
        """
        own = residuals[:, None][:, :0] if own is None else own[:, None]
        # One by one, so that no trait's bits depend on the others.
        fits = (_fit(*rows, design) for rows in zip(residuals.split(1), own, strict=True))
        *summaries, by_sample = map(list, zip(*fits, strict=True))
        trait_ss, variance, unweighted, noise, excess, *shape, samples, outliers = map(
            torch.cat, summaries
        )
        uneven = residuals.new_tensor([len(rows) for rows in by_sample]).nonzero()[:, 0]
        variances = variance, unweighted, noise, excess
        tails = Shape(*shape), samples, outliers
        return Spread(trait_ss, *variances, *tails, uneven, torch.cat(by_sample))


def flattened(residuals: Tensor, design: Design) -> tuple[Tensor, Tensor]:
    """The traits whose mean is no straight line in the exposure, and those less their strata's."""
    members, say, size = design.members, design.say, design.members.sum(0)
    means, squares = residuals @ design.means, residuals.square()
    chi_square = (size * means**2 / (squares @ design.means).clamp(min=1e-300)).sum(1)
    is_large = means**2 @ (say @ members) > CURVED_SHARE * (squares @ say)
    curved = (is_large & (chi_square > CURVED)).nonzero()[:, 0]
    return curved, residuals[curved] - means[curved][:, design.stratum]


def _fit(residuals: Tensor, own: Tensor, design: Design) -> tuple[Tensor, ...]:
    """One trait's row of each field of a Spread; the last has none if the trait is not uneven."""
    members, means, stratum, say = design.members, design.means, design.stratum, design.say
    squares = residuals.square()
    weighted, free = (squares * say) @ members, say * design.free
    variance, typical = weighted / (free @ members), _stratum_means(squares, design)
    even, by_sample = residuals, residuals[:0]
    skew = kurtosis = torch.ones_like(variance)
    if (ratio := _ratio(squares / typical, own, design)) is not None:
        by_sample = ratio * (weighted / ((ratio * free) @ members))[:, stratum]
        # What the covariates say of the variance is known, and so no part of the tails.
        scale = (ratio / _stratum_means(ratio, design)).sqrt()
        even = residuals / scale
        skew, kurtosis = _moments(scale, means)[1:3]  # it makes the weights less equal

    # An outlier counts at the larger of its two sizes, either of which a carrier may have.
    larger = torch.where(even.abs() > residuals.abs(), even, residuals)
    influence = larger.square() * (say + 1) * (even.square() > OUTLYING**2 * typical)
    size, samples = influence.topk(min(OUTLIERS, len(stratum)))
    outliers = larger.gather(1, samples) * (size > 0)
    kept = torch.ones_like(even).scatter_(1, samples, (size == 0).double())
    whole = torch.where(kept > 0, even, residuals)
    share = (kept @ means).clamp(min=1e-12)
    bulk = (even - ((even * kept) @ means / share)[:, stratum]) * kept

    second, third, fourth = _moments(whole, means)[:3]
    second = second.clamp(min=1e-150)
    m2, m3, m4, m6 = _moments(bulk, means)
    return (
        squares.sum(1, keepdim=True),
        variance,
        squares @ members / (design.free @ members),
        (variance * m2 / second).square() / design.stratum_df,
        fourth - 3 * second**2 + third**2 / second,
        second,
        torch.stack([m3 * skew, (m4 - 3 * m2**2 / share) * kurtosis, m4, m6 * kurtosis], 1),
        outliers,
        stratum[samples],
        samples,
        residuals.gather(1, samples) * (size > 0),
        by_sample,
    )


def _moments(values: Tensor, means: Tensor) -> Tensor:
    """The second, third, fourth and sixth, each (1, strata)."""
    squares = values * values
    cubes = squares * values
    return (torch.cat([squares, cubes, squares * squares, cubes * cubes]) @ means)[:, None]


def _stratum_means(values: Tensor, design: Design) -> Tensor:
    return (values @ design.means).clamp(min=1e-300)[:, design.stratum]


def _ratio(squares: Tensor, own: Tensor, design: Design) -> Tensor | None:
    """Standardised squares' log-linear fit on what they follow; None if chance could give it."""
    clipped = squares.clamp(max=CLIPPED_SQUARE)
    followed = [
        rows
        for rows in (design.frame[1:], own)
        # A chi-square with a degree of freedom a row passes this about once in a thousand times.
        if (clipped @ rows.T).square().sum()
        > (len(rows) + 3 * (2 * len(rows)) ** 0.5 + 6) * clipped.var()
    ]
    if not followed:
        return None
    basis = torch.cat(followed)
    logs, ratio = torch.zeros_like(squares), torch.ones_like(squares)
    for _ in range(FIT_STEPS):  # Fisher scoring of a gamma model, whose weights are all equal
        left = squares / ratio
        left = (left / _stratum_means(left, design)).clamp(max=CLIPPED_SQUARE)
        logs += (left / _stratum_means(left, design)) @ basis.T @ basis
        ratio = logs.clamp(*LOG_RATIOS).exp()
    return ratio
