"""Saddlepoints of many sums at once, and binary traits' scores as such sums (docs/mixed.md).

A test's sums depend on its own terms alone, and so not on the batch that it is in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

CHUNK = 32  # terms, a multiple of every vector width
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
class Scores:
    """Each score's cumulant generating function: a series, plus exact terms for some samples."""

    cumulants: Tensor  # (tests, ORDERS)
    chunks: Tensor  # (tests,): how many rows of the next two each has
    genotypes: Tensor  # (rows, CHUNK), adjusted for covariates; 0 where there is no sample
    risks: Tensor

    @staticmethod
    def of(genotypes: Tensor, risks: Tensor, variance: Tensor, cut: Tensor) -> "Scores":
        """From (tests, some samples). The others add a normal term, up to the whole `variance`."""
        cumulants = pad(variance[:, None], (0, len(ORDERS) - 1))
        narrow = genotypes.float().mul_(risks > 0)
        largest = narrow.abs().amax(1) if narrow.shape[1] else torch.zeros_like(cut)
        far = largest * cut > SERIES_REACH * variance
        rows = far.nonzero()[:, 0]
        if len(rows) < len(far):
            cumulants[:, 1:] = _higher_cumulants(narrow, risks.float()).masked_fill_(
                far[:, None], 0
            )
        if not len(rows):
            nothing = genotypes.new_empty(0, CHUNK)
            return Scores(cumulants, far.long(), nothing, nothing)
        genotypes, risks = (pad(x[rows], (0, -x.shape[1] % CHUNK)) for x in (genotypes, risks))
        own = (risks - risks * risks).mul_(genotypes.mul_(risks > 0)).mul_(genotypes).sum(1)
        rest = variance[rows] - own
        # What is left of a difference this small is the rounding of the variance.
        rest = torch.where(rest > 1e-4 * own, rest, 0)
        cumulants[rows, 0] = rest.maximum((ROUNDING * cut[rows]).square())
        chunks = far * (genotypes.shape[1] // CHUNK)
        return Scores(cumulants, chunks, genotypes.view(-1, CHUNK), risks.view(-1, CHUNK))

    @staticmethod
    def joined(some: Sequence["Scores"], device: torch.device) -> "Scores":
        columns = zip(*(vars(one).values() for one in some), strict=True)
        return Scores(*(torch.cat([part.to(device) for part in parts]) for parts in columns))

    def tails(self, cut: Tensor) -> tuple[Tensor, Tensor]:
        """The log p of a score this far from 0 on either side, and the likelier side's tilt."""
        risks, genotypes = self.risks, self.genotypes
        variance = self.cumulants[:, 0] + self._sums(risks * (1 - risks) * genotypes * genotypes)
        odd = cut.new_tensor([(-1.0) ** order for order in ORDERS])
        mirrored = Scores(self.cumulants * odd, self.chunks, -genotypes, risks)
        both = Scores.joined([self, mirrored], cut.device)._upper(cut.repeat(2), variance.repeat(2))
        (upper, lower), (up, down) = (x.view(2, -1) for x in both)
        high, low = upper.maximum(lower), upper.minimum(lower)
        log_p = high + (low - high).nan_to_num_(-torch.inf).exp().log1p()
        # Chebyshev's bound holds whatever the terms, so no p is ever left to the normal tail.
        return log_p.fmin((variance / cut.square()).log()), up.where(upper >= lower, down)

    def at(self, t: Tensor) -> tuple[Tensor, Tensor]:
        genotypes, risks = self.genotypes, self.risks
        moved = (self._spread(t) * genotypes).clamp_(max=600).exp_().mul_(risks)
        tilted = moved.div_(moved + (1 - risks))
        slope = self._sums((tilted - risks).mul_(genotypes))
        curvature = self._sums((1 - tilted).mul_(tilted).mul_(genotypes).mul_(genotypes))
        return slope + self._series(t, 1), curvature + self._series(t, 2)

    def only(self, rows: Tensor) -> "Scores":
        chunks = self.chunks[rows]
        shifts = (self.chunks.cumsum(0)[rows] - chunks.cumsum(0)).repeat_interleave(chunks)
        own = shifts + torch.arange(len(shifts), device=rows.device)
        terms = (x.index_select(0, own) for x in (self.genotypes, self.risks))
        return Scores(self.cumulants[rows], chunks, *terms)

    def _upper(self, cut: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of the upper tail, and its tilt."""
        genotypes, risks = self.genotypes, self.risks
        # A Poisson score's root, which starts a rare variant much nearer than a normal one's.
        largest = _segments(genotypes.amax(1), self.chunks, "max").clamp(min=1e-6)
        t, total = (cut * largest / variance).log1p() / largest, cut + self._sums(risks * genotypes)
        # Past all that the exact terms can give, the normal one must make up the difference.
        beyond = total - self._sums(genotypes.clamp(min=0))
        t = t.where(self.chunks == 0, t.maximum(beyond / self.cumulants[:, 0]))
        t, (_, curvature) = saddle(self, cut, t, 1e-7)
        moved = self._spread(t) * genotypes
        # log(1 - risk + risk x exp(moved)), which neither overflows nor loses a small risk.
        high = moved.clamp(min=0)
        terms = high + ((1 - risks) * (-high).exp() + risks * (moved - high).exp()).log()
        return log_tail(2 * (t * total - self._sums(terms) - self._series(t, 0)), t, curvature), t

    def _series(self, t: Tensor, derivative: int) -> Tensor:
        divisors = t.new_tensor([math.factorial(order - derivative) for order in ORDERS])
        *lower, total = (self.cumulants / divisors).unbind(1)
        for coefficient in reversed(lower):
            total = total * t + coefficient
        return total * t ** (2 - derivative)

    def _sums(self, terms: Tensor) -> Tensor:
        return _segments(terms.sum(1), self.chunks, "sum")

    def _spread(self, by_test: Tensor) -> Tensor:
        return by_test.repeat_interleave(self.chunks)[:, None]


def _segments(values: Tensor, lengths: Tensor, how: str) -> Tensor:
    if not len(values):
        return values.new_zeros(len(lengths))
    return torch.segment_reduce(values, how, lengths=lengths, initial=0)


def _higher_cumulants(g: Tensor, risks: Tensor) -> Tensor:
    """From the third to the sixth. They are small corrections, for which float32 is ample."""
    squares, w = g * g, risks - risks * risks
    terms = g.new_empty(4, *g.shape)
    third, fourth, fifth, sixth = terms
    torch.mul(squares, w, out=fourth)
    torch.mul(risks, -2, out=third).add_(1).mul_(fourth).mul_(g)
    torch.mul(w, -12, out=fifth).add_(1).mul_(third).mul_(squares)
    torch.mul(w, 120, out=sixth).sub_(30).mul_(w).add_(1).mul_(fourth.mul_(squares)).mul_(squares)
    fourth.mul_(w.mul_(-6).add_(1))
    return terms.sum(2).T


def normal_deviate(log_p: Tensor) -> Tensor:
    """The z > 0 with this two-sided p, by Newton's method on the logarithm."""
    z, wanted = (-2 * log_p).sqrt(), log_p - math.log(2)
    for _ in range(8):
        found = torch.special.log_ndtr(-z)
        z = z + (found - wanted) * (found + z * z / 2).exp() * math.sqrt(2 * math.pi)
    return z
