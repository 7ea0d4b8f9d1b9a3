"""Saddlepoints of many sums at once, and binary traits' scores as such sums (docs/mixed.md).

A test's sums depend on its own terms alone, and so not on the batch that it is in.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

CHUNK = 32  # terms, a multiple of every vector width
HOST_RUN = 2**11  # chunks, which stay in a CPU's cache
# The series serves while no sample's log odds move further than this. It is then within 1e-4.
SERIES_REACH = 0.5
ORDERS = range(2, 7)
# Newton's steps can go round in circles, so every other of the later ones halves the bracket.
NEWTON_STEPS, MAX_STEPS = 10, 100
# Of a score. As a normal term, it keeps a rounded score within what its samples can give.
ROUNDING = 2e-4


class Sums(Protocol):
    """Of independent terms, with a mean of 0; a row each."""

    def at(self, t: Tensor) -> tuple[Tensor, ...]:
        """The slope and curvature of their cumulant generating functions, then anything else."""

    def only(self, rows: Tensor) -> "Sums": ...


def saddle(sums: Sums, cut: Tensor, t: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """From a first guess, the t where each slope is `cut`; and `at` there, or NaN if none is found.

    By Newton's steps within a bracket. Each row stops by itself, whatever its neighbours.
    """
    low, high = torch.zeros_like(t), torch.full_like(t, torch.inf)
    rows, roots = torch.arange(len(t), device=t.device), torch.empty_like(t)
    for number in range(MAX_STEPS):
        values = torch.stack(sums.at(t))
        slope, curvature = values[:2]
        going = (cut - slope).abs() > tolerance * t * curvature
        if not number:
            found = torch.empty_like(values)
        roots[rows], found[:, rows] = t, values.masked_fill(going, torch.nan)
        if not len(kept := going.nonzero()[:, 0]):
            break
        low, high = torch.where(slope < cut, t, low), torch.where(slope < cut, high, t)
        # In the logarithm of the slope, which rare terms make nearly straight.
        newton, most = t + (cut / slope).log() * slope / curvature, 8 * t
        inside = (newton > low) & (newton < high.minimum(most))
        inside &= number < NEWTON_STEPS or number % 2 == 1
        t = torch.where(inside, newton, torch.minimum((low + high) / 2, most))
        if len(kept) < len(rows):
            sums = sums.only(kept)
            rows, t, cut, low, high = (x[kept] for x in (rows, t, cut, low, high))
    return roots, found


def log_tail(deviance: Tensor, t: Tensor, curvature: Tensor) -> Tensor:
    """By Barndorff-Nielsen's r*, within Chernoff's bound. That holds at any tilt, and is exact at
    the most that the terms can give, where the approximation fails."""
    w = deviance.sqrt()
    return torch.special.log_ndtr(-w - (t * curvature.sqrt() / w).log() / w).fmin(-deviance / 2)


@dataclass(frozen=True)
class Listed:
    """Some samples' terms in each of some tests, in whole chunks with a place to spare."""

    chunks: Tensor  # (tests,): how many rows of the next two each has
    genotypes: Tensor  # (rows, CHUNK), adjusted for covariates
    risks: Tensor  # both are 0 where there is no sample

    @staticmethod
    def of(genotypes: Tensor, risks: Tensor) -> "Listed":
        """From (tests, samples), those with a risk."""
        counts = (kept := risks > 0).sum(1)
        chunks = counts // CHUNK + 1
        places = _runs(CHUNK * (chunks.cumsum(0) - chunks), counts)
        listed = genotypes.new_zeros(2, int(chunks.sum()) * CHUNK)
        listed[0, places], listed[1, places] = genotypes[kept], risks[kept].to(listed)
        return Listed(chunks, *listed.view(2, -1, CHUNK))

    @property
    def starts(self) -> Tensor:
        return self.chunks.cumsum(0) - self.chunks

    def tilted(self, tests: Tensor, t: Tensor) -> Tensor:
        """(4, tests): the slope and curvature of the terms' cumulant generating function, the
        function itself, and the cases that the tilt adds beyond its first order."""
        own = _runs(self.starts[tests], chunks := self.chunks[tests])
        genotypes, risks = (x.index_select(0, own).double() for x in (self.genotypes, self.risks))
        moved = t.repeat_interleave(chunks)[:, None] * genotypes
        # 1 - risk + risk x exp(moved), scaled so that it neither overflows nor loses a small risk.
        high = moved.clamp(min=0)
        ill, well = (moved - high).exp_().mul_(risks), (-high).exp_().mul_(1 - risks)
        tilted = ill / (total := ill + well)
        slopes, values = (tilted - risks).mul_(genotypes), total.log() + high - moved * risks
        curvatures = well.div_(total).mul_(tilted).mul_(genotypes).mul_(genotypes)
        terms = slopes, curvatures, values, tilted - risks * (1 + (1 - risks) * moved)
        return torch.stack([_segments(x.sum(1), chunks) for x in terms])

    def by_width(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Some tests at a time, with their genotypes and risks as (tests, width) in float64. A
        test's width, and so the order of its sums, follows from its own terms."""
        widths = 2 ** torch.frexp(self.chunks.double() - 1).exponent.long()
        for width in widths.unique().tolist():
            steps = torch.arange(width, device=widths.device)
            height = max(1, HOST_RUN // width) if widths.is_cpu else len(widths)
            for tests in (widths == width).nonzero()[:, 0].split(height):
                real = steps < self.chunks[tests, None]
                own = (self.starts[tests, None] + steps) * real
                g, risks = (x[own].double() * real[..., None] for x in (self.genotypes, self.risks))
                yield tests, g.flatten(1), risks.flatten(1)

    def limits(self) -> tuple[Tensor, Tensor]:
        """Each test's largest term and the most that its score can be, upwards then downwards."""
        g, chunks = self.genotypes, self.chunks
        expected = (g.double() * self.risks).sum(1)
        ups, downs = (x.sum(1, dtype=torch.float64) for x in (g.clamp(min=0), g.clamp(max=0)))
        largest = [_segments(x.double(), chunks, "max") for x in (g.amax(1), -g.amin(1))]
        most = [_segments(x, chunks) for x in (ups - expected, expected - downs)]
        return torch.cat(largest), torch.cat(most)


def cumulants_of(genotypes: Tensor, risks: Tensor) -> Tensor:
    """(tests, ORDERS) from (tests, samples). The higher ones are small corrections, for which
    float32 is ample."""
    variance = (risks - risks * risks).mul_(genotypes).mul_(genotypes).sum(1)
    g, risks = genotypes.float(), risks.float()
    squares, w = g * g, risks - risks * risks
    terms = g.new_empty(4, *g.shape)
    third, fourth, fifth, sixth = terms
    torch.mul(squares, w, out=fourth)
    torch.mul(risks, -2, out=third).add_(1).mul_(fourth).mul_(g)
    torch.mul(w, -12, out=fifth).add_(1).mul_(third).mul_(squares)
    torch.mul(w, 120, out=sixth).sub_(30).mul_(w).add_(1).mul_(fourth.mul_(squares)).mul_(squares)
    fourth.mul_(w.mul_(-6).add_(1))
    return torch.column_stack([variance, terms.sum(2).T])


def is_far(largest: Tensor, variance: Tensor, cut: Tensor) -> Tensor:
    """Whether a score needs exact terms, from the size of its largest."""
    return largest * cut > SERIES_REACH * variance


@dataclass(frozen=True)
class Scores:
    """Each score's cumulant generating function: a series, plus any exact terms."""

    cumulants: Tensor  # (tests, ORDERS)
    variance: Tensor  # of the whole
    listed: Listed | None = None

    @staticmethod
    def by_series(cumulants: Tensor, rest: Tensor) -> "Scores":
        """From some samples' cumulants, and the variance of a normal term for the others."""
        variance = cumulants[:, 0] + rest
        return Scores(torch.column_stack([variance, cumulants[:, 1:]]), variance)

    @staticmethod
    def by_terms(listed: Listed, own: Tensor, rest: Tensor, cut: Tensor) -> "Scores":
        """Likewise from their terms, whose variance is `own`."""
        # What is left of a difference this small is the rounding of the variance.
        rest = torch.where(rest > 1e-4 * own, rest, 0).maximum((ROUNDING * cut).square())
        return Scores(pad(rest[:, None], (0, len(ORDERS) - 1)), own + rest, listed)

    def tails(self, cut: Tensor, cases: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log p of a score this far from 0 on either side, and the likelier side's tilt.

        With `cases`, p is given their number. It is (2, tests): that number's variance, and its
        third cumulant over that.
        """
        tests, both = torch.arange(len(cut), device=cut.device), cut.repeat(2)
        sides = _Sides(self, tests.repeat(2), torch.cat([cut.new_ones(len(cut)), -cut.sign()]))
        t = both / self.variance.repeat(2)
        if self.listed:
            largest, most = self.listed.limits()
            # A Poisson score's root, which starts a rare variant much nearer than a normal one's.
            t = (t * largest.clamp_(min=1e-6)).log1p() / largest
            # Past all that the exact terms can give, the normal one must make up the difference.
            t = t.maximum((both - most) / self.cumulants[:, 0].repeat(2))
        t, found = saddle(sides, both, t, 1e-5)
        if len(lost := found[0].isnan().nonzero()[:, 0]):
            found[2:, lost] = torch.stack(sides.only(lost).at(t[lost])[2:])
        _, curvature, value, added, series = found
        deviance = 2 * (t * both - value)
        if cases is not None:
            # A tilt adds cases, which a fixed number forbids. In the limit of a rare disease this
            # is the multinomial's function, at the tilt that was found without it.
            variance, skew = cases.repeat(1, 2)
            share = ((added + skew * series) * skew.sign()).clamp_(min=0).minimum(deviance / 2)
            share /= variance
            deviance += 2 * variance * (share - share.log1p())
            curvature /= 1 + share
        upper, lower = log_tail(deviance, t, curvature).view(2, -1)
        high, low = upper.maximum(lower), upper.minimum(lower)
        log_p = high + (low - high).nan_to_num_(-torch.inf).exp().log1p()
        # Chebyshev's bound holds whatever the terms, so no p is ever left to the normal tail.
        bound = (self.variance / cut.square()).log()
        up, down = t.view(2, -1)
        return log_p.fmin(bound), up.where(upper >= lower, down)


@dataclass(frozen=True)
class _Sides:
    """Some of the scores, each with a sign."""

    scores: Scores
    tests: Tensor
    sign: Tensor

    def at(self, t: Tensor) -> tuple[Tensor, ...]:
        """As `Listed.tilted`, and then the series' part of the function."""
        t, cumulants = t * self.sign, self.scores.cumulants[self.tests]
        slope, curvature, series = (_series(cumulants, t, derivative) for derivative in (1, 2, 0))
        found = torch.stack([slope, curvature, series, torch.zeros_like(t)])
        if self.scores.listed:
            found += self.scores.listed.tilted(self.tests, t)
        return found[0] * self.sign, *found[1:], series

    def only(self, rows: Tensor) -> "_Sides":
        return _Sides(self.scores, self.tests[rows], self.sign[rows])


def _series(cumulants: Tensor, t: Tensor, derivative: int) -> Tensor:
    divisors = t.new_tensor([math.factorial(order - derivative) for order in ORDERS])
    *lower, total = (cumulants / divisors).unbind(1)
    for coefficient in reversed(lower):
        total = total * t + coefficient
    return total * t ** (2 - derivative)


def _segments(values: Tensor, lengths: Tensor, how: str = "sum") -> Tensor:
    return torch.segment_reduce(values, how, lengths=lengths, initial=0)


def _runs(starts: Tensor, lengths: Tensor) -> Tensor:
    """Runs of consecutive numbers, end to end."""
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts), device=starts.device)


def normal_deviate(log_p: Tensor) -> Tensor:
    """The z > 0 with this two-sided p, by Newton's method on the logarithm."""
    z, wanted = (-2 * log_p).sqrt(), log_p - math.log(2)
    for _ in range(8):
        found = torch.special.log_ndtr(-z)
        z = z + (found - wanted) * (found + z * z / 2).exp() * math.sqrt(2 * math.pi)
    return z
