"""Two-sided saddlepoint tails of many score statistics at once. docs/mixed.md gives the method.

A test's sums depend on its own terms alone, and so not on the batch that it is in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

CHUNK = 32  # terms, a multiple of every vector width
# The series serves while no sample's log odds move further than this. It is then within 1e-4.
SERIES_REACH = 0.5
ORDERS = range(2, 7)
MAX_STEPS = 100
# Of a score. As a normal term, it keeps a rounded score within what its samples can give.
ROUNDING = 2e-4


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
        logits, mean = (risks / (1 - risks)).log(), self._sums(risks * genotypes)
        variance = self.cumulants[:, 0] + self._sums(risks * (1 - risks) * genotypes * genotypes)
        odd = cut.new_tensor([(-1.0) ** order for order in ORDERS])
        mirrored = Scores(self.cumulants * odd, self.chunks, -genotypes, risks)
        upper, up = self._log_tail(cut, logits, mean, variance)
        lower, down = mirrored._log_tail(cut, logits, -mean, variance)
        high, low = upper.maximum(lower), upper.minimum(lower)
        log_p = high + (low - high).nan_to_num_(-torch.inf).exp().log1p()
        # Chebyshev's bound holds whatever the terms, so no p is ever left to the normal tail.
        return log_p.fmin((variance / cut.square()).log()), up.where(upper >= lower, down)

    def _log_tail(
        self, cut: Tensor, logits: Tensor, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, Tensor]:
        genotypes, risks = self.genotypes, self.risks
        t, curvature = self._root(cut, logits, mean, variance)
        moved = self._spread(t) * genotypes
        # log(1 - risk + risk x exp(moved)), which neither overflows nor loses a small risk.
        high = moved.clamp(min=0)
        terms = high + ((1 - risks) * (-high).exp() + risks * (moved - high).exp()).log()
        bound = self._sums(terms) - t * (mean + cut) + self._series(t, 0)
        w, v = (-2 * bound).sqrt(), t * curvature.sqrt()
        # Chernoff's bound holds at any tilt. It is exact at the most that the terms can give,
        # where the approximation fails.
        return torch.special.log_ndtr(-w - (v / w).log() / w).fmin(bound), t

    def _root(
        self, cut: Tensor, logits: Tensor, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Where the slope equals the cut, by Newton's steps within a bracket; and the curvature."""
        genotypes, going = self.genotypes, cut > 0
        # A Poisson score's root, which starts a rare variant much nearer than a normal one's.
        largest = _segments(genotypes.amax(1), self.chunks, "max").clamp(min=1e-6)
        t = (cut * largest / variance).log1p() / largest
        # Past all that the exact terms can give, the normal one must make up the difference.
        beyond = cut + mean - self._sums(genotypes.clamp(min=0))
        t = t.where(self.chunks == 0, t.maximum(beyond / self.cumulants[:, 0]))
        low, high = torch.zeros_like(t), torch.full_like(t, torch.inf)
        curvature, scores = torch.full_like(t, torch.nan), self
        for _ in range(MAX_STEPS):
            if 2 * (scores.chunks * going).sum() < len(logits):  # drop the finished tests' terms
                rows = going.repeat_interleave(scores.chunks)
                logits, kept = logits[rows], (scores.genotypes[rows], scores.risks[rows])
                scores = Scores(self.cumulants, scores.chunks * going, *kept)
            tilted = (scores._spread(t) * scores.genotypes).add_(logits).sigmoid_()
            first = tilted * scores.genotypes
            excess = scores._sums(first) - mean + self._series(t, 1) - cut
            second = scores._sums((scores.genotypes - first).mul_(first)) + self._series(t, 2)
            found = going & ((excess / second).abs() <= 1e-7 * t)
            curvature, going = torch.where(found, second, curvature), going & ~found
            if not going.any():
                break
            low, high = torch.where(excess < 0, t, low), torch.where(excess < 0, high, t)
            newton = t - excess / second
            middle = torch.minimum((low + high) / 2, 8 * t)
            inside = (newton > low) & (newton < high.minimum(8 * t))
            t = torch.where(going, torch.where(inside, newton, middle), t)
        return t, curvature

    def _series(self, t: Tensor, derivative: int) -> Tensor:
        total = torch.zeros_like(t)
        for order in reversed(ORDERS):
            total = total * t + self.cumulants[:, order - 2] / math.factorial(order - derivative)
        for _ in range(2 - derivative):
            total = total * t
        return total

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
    z, log_tail = (-2 * log_p).sqrt(), log_p - math.log(2)
    for _ in range(8):
        found = torch.special.log_ndtr(-z)
        z = z + (found - log_tail) * (found + z * z / 2).exp() * math.sqrt(2 * math.pi)
    return z
