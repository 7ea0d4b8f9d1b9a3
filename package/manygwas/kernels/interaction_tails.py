"""Saddlepoint tails of the interaction scores, when residuals are shuffled within strata.

Each outlier falls on one sample of its stratum, and takes that sample's weight. The other
residuals add a normal term, Poisson jumps and coin tosses, which match their first four cumulants.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.kernels.interaction import COLLINEAR_SHARE
from manygwas.kernels.saddlepoint import log_tail, normal_deviate, saddle
from manygwas.kernels.spread import Design, Shape

CLASSES = 3  # of dosage
DIRECTIONS = 8  # in the plane of the two effects
# Products of weights that are rounded to this step add up exactly, and so in any order.
STEP = 2.0**-25
# The least variance beside the outliers, so that a lattice, as of a two-valued trait, has no end.
SMOOTHING = 0.005
# What an outlier adds is blurred by this share of its square, since its weight is only a cell's.
BLUR = 0.005


def cells(centred: Tensor, weights: Tensor, design: Design) -> Tensor:
    """(variants, 6, CLASSES, strata): the count, two sums and three products of the weights.

    centred: (variants, samples), the dosages; weights: (2, variants, samples).
    """
    low, high = centred.amin(1, keepdim=True), centred.amax(1, keepdim=True)
    kind = (centred - low).mul_((CLASSES - 1) / (high - low)).round_().long()
    strata = design.members.shape[1]
    cell = kind.mul_(strata).add_(design.stratum)
    first, second = (weights / STEP).round_().mul_(STEP)
    terms = torch.ones_like(first), first, second, first * first, first * second, second * second
    sums = [first.new_zeros(len(first), CLASSES * strata).scatter_add_(1, cell, x) for x in terms]
    return torch.stack(sums, 1).unflatten(2, (CLASSES, strata))


def term_chi_square(deviate: Tensor, outlying: Tensor, sums: Tensor, shape: Shape) -> Tensor:
    """The chi-square with the term's true p. Each test has a row of `cells` and of `shape`.

    deviate: (tests,), with its sign; outlying: (tests, outliers), what each added to its size.
    """
    across = (sums[:, 5].sum(1) * shape.second).sum(1).rsqrt().copysign(deviate)
    across = torch.stack([across, -across], 1)
    terms = Sum.of(torch.zeros_like(across), across, sums, shape)
    t, deviance, curvature = terms.saddle(terms.cut(deviate.abs(), outlying))
    log_p = log_tail(deviance, t, curvature).view(-1, 2).logsumexp(1)
    return normal_deviate(log_p.clamp(max=-0.5)).square()


def joint_chi_square(
    radius: Tensor, angle: Tensor, outlying: Tensor, sums: Tensor, shape: Shape
) -> Tensor:
    """The same for both effects, from the tails of their projections all round the circle.

    The mean of those is E[acos(cut / radius) / pi] over the radii beyond the cut. A radius's tail
    falls there at the saddlepoint's rate t, so it is that mean times sqrt(2 pi t cut).
    """
    v11, v12, v22 = (sums[:, 3:].sum(2) * shape.second[:, None]).sum(2).T[..., None]
    turns = torch.arange(DIRECTIONS, dtype=angle.dtype, device=angle.device) / DIRECTIONS
    angles = angle[:, None] + 2 * math.pi * turns
    across = angles.sin() * torch.maximum(v22 - v12 * v12 / v11, COLLINEAR_SHARE * v22).rsqrt()
    along = angles.cos() * v11.rsqrt() - across * v12 / v11
    terms = Sum.of(along, across, sums, shape)
    cut = terms.cut(radius, outlying)
    t, deviance, curvature = terms.saddle(cut)
    tails = ((cut / (t * curvature)).log() - deviance).view(-1, DIRECTIONS) / 2
    return -2 * (tails.logsumexp(1) - math.log(DIRECTIONS)).clamp(max=-0.5)


@dataclass(frozen=True)
class Sum:
    """Scores of mean 0 and variance 1, a row each, as sums of independent terms."""

    values: Tensor  # (rows, 2 x CLASSES, outliers): what each outlier may add
    chances: Tensor  # of those
    normal: Tensor  # (rows,): the variance of the normal term
    jump: Tensor
    up: Tensor  # the expected number of jumps
    down: Tensor
    toss: Tensor  # each adds or takes this
    tosses: Tensor

    @staticmethod
    def of(along: Tensor, across: Tensor, sums: Tensor, shape: Shape) -> "Sum":
        """Of the weights `along` x first + `across` x second; those are (tests, directions)."""
        a, b = along[..., None, None], across[..., None, None]
        count = sums[:, None, 0]  # (tests, directions, CLASSES, strata), as those below
        s1, s2, s11, s12, s22 = (sums[:, 1:] / count.clamp(min=1)).transpose(0, 1)[:, :, None]
        mean, square = a * s1 + b * s2, a * a * s11 + 2 * a * b * s12 + b * b * s22
        # A cell's weights stand at two points, with their mean and variance.
        gap = (square - mean * mean).clamp_(min=0).sqrt_()
        weights, count = torch.cat([mean - gap, mean + gap], 2), torch.cat([count, count], 2) / 2
        size = count.sum(2, keepdim=True)

        where = shape.outlier_strata[:, None, None].expand(*weights.shape[:3], -1)
        chances = (count / size).expand_as(weights).gather(3, where)
        values = weights.gather(3, where).mul_(shape.outliers[:, None, None])
        values = values.sub_((values * chances).sum(2, keepdim=True)).mul_(chances > 0)
        rest = (1 - (1 + BLUR) * (values * values * chances).sum((2, 3))).clamp_(min=SMOOTHING)

        squares = weights * weights
        counted = count * squares
        w2, w3, w4 = counted.sum(2), (counted * weights).sum(2), counted.mul_(squares).sum(2)
        k3, k4, m4, m6 = shape.bulk.transpose(0, 1)[:, :, None]
        third = (w3 * k3).sum(2)
        # The second part is because each residual is drawn once.
        wanted = ((w4 - 3 * w2 * w2 / size[:, :, 0]) * k4).sum(2)
        # Jumps can only make tails heavier than normal. Tosses make them lighter.
        tossed = rest * (wanted < 0) / 2
        rest = rest - tossed
        fourth = torch.maximum(wanted, 1.05 * third * third / rest).clamp_(min=1e-12)
        tosses = (2 * tossed**2 / (fourth - wanted).clamp_(min=1e-9)).clamp_(min=1)
        jump = (counted.mul_(squares).sum(2) * m6).sum(2) / (w4 * m4).sum(2).clamp_(min=1e-300)
        jump = jump.sqrt_().minimum(fourth / third.abs()).maximum((1.05 * fourth / rest).sqrt())
        rate, lean = fourth / jump**4, third / jump**3
        up, down = ((rate + lean) / 2).clamp_(min=0), ((rate - lean) / 2).clamp_(min=0)
        parts = values, chances, rest - rate * jump**2, jump, up, down
        return Sum(*(part.flatten(0, 1) for part in (*parts, (tossed / tosses).sqrt(), tosses)))

    def cut(self, deviate: Tensor, outlying: Tensor) -> Tensor:
        """Each test's deviate for each of its rows, the first of which is the observed direction.

        An outlier's own weight may lie beyond its cell's two points. What the normal term cannot
        make up of that is left out, or a gross outlier would seem to need a miracle from the rest.
        """
        directions = len(self.values) // len(deviate)
        beyond = (outlying - self.values[::directions].amax(1)).clamp_(min=0).sum(1)
        beyond = (beyond - self.normal[::directions].sqrt()).clamp_(min=0)
        return (deviate - beyond).clamp_(min=1).repeat_interleave(directions)

    def at(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first two derivatives of the cumulant generating function, and its value."""
        shift = self.values * t[:, None, None]
        slopes = (shift * BLUR).add_(1).mul_(self.values)
        logs = shift.addcmul_(shift, shift, value=BLUR / 2)
        most = logs.amax(1, keepdim=True)
        tilted = logs.sub_(most).exp_().mul_(self.chances)
        total = tilted.sum(1)
        mean = (tilted * slopes).sum(1) / total
        square = slopes.square_().addcmul_(self.values, self.values, value=BLUR)
        square = square.mul_(tilted).sum(1) / total
        moved = (t * self.jump).clamp_(max=300)
        up, down = self.up * moved.expm1(), self.down * (-moved).expm1()
        jumps = up + down - (self.up - self.down) * moved
        tilt = t * self.toss
        log_cosh, lean = (2 * (tilt / 2).clamp(max=300).sinh() ** 2).log1p(), tilt.tanh()
        value = (total.log_() + most[:, 0]).sum(1) + t * t * self.normal / 2 + jumps
        slope = mean.sum(1) + t * self.normal + self.jump * (up - down)
        curvature = (square - mean * mean).sum(1).clamp_(min=0) + self.normal
        curvature += self.jump**2 * (up + down + self.up + self.down)
        return (
            slope + self.tosses * self.toss * lean,
            curvature + self.tosses * self.toss**2 * (1 - lean * lean),
            value + self.tosses * log_cosh,
        )

    def only(self, rows: Tensor) -> "Sum":
        return Sum(*(part.index_select(0, rows) for part in vars(self).values()))

    def saddle(self, cut: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The t where the slope is `cut`, and the deviance and the curvature there."""
        reach = torch.maximum(self.values.amax((1, 2)), self.jump)
        t, (slope, curvature, value) = saddle(self, cut, (cut * reach).log1p() / reach, 1e-3)
        return t, 2 * (t * cut - value) + (cut - slope).square() / curvature, curvature
