"""Many small logistic regressions with Firth's penalty, at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.saddlepoint import CHUNK

MAX_STEPS, LONGEST_STEP, TOLERANCE = 100, 2.0, 1e-7
GROUP_STEPS, LONGEST_GROUP_STEP, GROUP_TOLERANCE = 25, 1.0, 5e-3


@dataclass(frozen=True)
class Firth:
    """The fits of (tests, terms, samples) designs, whose rows are 0 for an absent sample."""

    design: Tensor
    offset: Tensor  # (tests, samples)
    cases: Tensor  # likewise

    def estimates(self) -> Tensor:
        """(tests, terms), and NaN without convergence. Each fit stops by itself."""
        going = torch.arange(len(self.design), device=self.design.device)
        fits = self._padded()
        found = self.offset.new_full(self.design.shape[:2], torch.nan)
        beta = torch.zeros_like(found)
        for _ in range(MAX_STEPS):
            step = fits._step(beta)
            size = step.abs().amax(1)
            beta = beta + step * (LONGEST_STEP / size).clamp(max=1)[:, None]
            found[going[size <= TOLERANCE]] = beta[size <= TOLERANCE]
            if not (rest := size > TOLERANCE).all():
                going, beta = going[rest], beta[rest]
                fits = fits._each(itemgetter(rest))
            if not len(going):
                break
        return found

    def information(self, beta: Tensor) -> Tensor:
        risks = self._logits(beta).sigmoid_()
        return self._gram(risks * (1 - risks))

    def _padded(self) -> Self:
        spare = -self.offset.shape[1] % CHUNK
        return self._each(lambda x: pad(x, (0, spare))) if spare else self

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        design, offset, cases = map(change, (self.design, self.offset, self.cases))
        return replace(self, design=design, offset=offset, cases=cases)

    def _step(self, beta: Tensor) -> Tensor:
        risks = self._logits(beta).sigmoid_()
        weights = risks * (1 - risks)
        inverse, terms = torch.linalg.inv_ex(self._gram(weights))[0], self.design.unbind(1)
        leverage = torch.zeros_like(risks)
        for row, term in zip(inverse.unbind(1), terms, strict=True):
            leverage += self._combined(row).mul_(term)
        leverage *= weights
        residuals = (0.5 - risks).mul_(leverage).add_(self.cases).sub_(risks)
        score = torch.stack([(term * residuals).sum(1) for term in terms], 1)
        # The penalty acts as further observations. Steps that ignore their weight can oscillate.
        return torch.linalg.solve_ex(self._gram(leverage.add_(1).mul_(weights)), score)[0]

    def _logits(self, beta: Tensor) -> Tensor:
        return self._combined(beta).add_(self.offset)

    def _combined(self, beta: Tensor) -> Tensor:
        total = torch.zeros_like(self.offset)
        for term, size in zip(self.design.unbind(1), beta.unbind(1), strict=True):
            total += term * size[:, None]
        return total

    def _gram(self, weights: Tensor) -> Tensor:
        rows = [(self.design * (term * weights)[:, None]).sum(2) for term in self.design.unbind(1)]
        return torch.stack(rows, 1)


@dataclass(frozen=True)
class Groups:
    """Fits of an intercept and a slope to groups of like samples, beside their fitted risks.

    Those risks add up to the cases, so the variant's score is all that a fit needs of the outcomes.
    """

    dosages: Tensor  # tests along one axis, and groups along the other
    risks: Tensor
    trials: Tensor  # how many samples a group stands for
    score: Tensor  # with one group
    axis: int  # of the groups

    def fitted(self) -> tuple[Tensor, Tensor]:
        """Each slope and its standard error, or NaN without convergence. Each stops by itself."""
        x, trials, score, tests = self.dosages, self.trials, self.score, 1 - self.axis
        odds, expected = self.risks / (1 - self.risks), trials * self.risks
        found = score.new_full((2, score.numel()), torch.nan)
        going = torch.arange(score.numel(), device=score.device)
        # The root for Poisson counts starts a rare variant's fit near its end.
        _, mean, variance = self._moments(expected * (1 - self.risks), x)
        half = (0.5 - self._sum(expected * x * self.risks) / self._sum(expected * x)) * (1 - mean)
        slope = ((score + half) / variance).clamp_(min=-0.9).log1p_().clamp_(max=8)
        level = -slope * mean
        for _ in range(GROUP_STEPS):
            tilted = torch.addcmul(level, slope, x).exp_().mul_(odds)
            risks = tilted / (1 + tilted)
            cases = trials * risks
            weights = cases * (1 - risks)
            total, mean, variance = self._moments(weights, x)
            leverage = (x - mean).square_().div_(variance).add_(1 / total).mul_(weights)
            residuals = (0.5 - risks).mul_(leverage).add_(expected).sub_(cases)
            # The penalty acts as further observations, as in `Firth`.
            total, mean, wider = self._moments(leverage.mul_(risks * (1 - risks)).add_(weights), x)
            step = (self._sum((x - mean).mul_(residuals)) + score) / wider
            shift = self._sum(residuals) / total - step * mean
            size = step.abs().maximum(shift.abs())
            length = (LONGEST_GROUP_STEP / size).clamp_(max=1)
            slope, level = slope + step * length, level + shift * length
            size = size.flatten()
            if len(done := (size <= GROUP_TOLERANCE).nonzero()[:, 0]):
                found[0, going[done]] = slope.flatten()[done]
                found[1, going[done]] = variance.flatten()[done].rsqrt()
            if not len(rest := (size > GROUP_TOLERANCE).nonzero()[:, 0]):
                break
            if len(rest) < len(going):
                if self.axis == 0:  # whole vectors of tests, or the last would round differently
                    rest = torch.cat([rest, rest[:1].expand(-len(rest) % CHUNK)])
                going, arrays = going[rest], (x, trials, score, odds, expected, slope, level)
                x, trials, score, odds, expected, slope, level = (
                    array.index_select(tests, rest) for array in arrays
                )
        return found[0], found[1]

    def _moments(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The total weight, and the dosages' mean and sum of squares about it."""
        total, weighted = self._sum(weights), weights * x
        first = self._sum(weighted)
        mean = first / total
        return total, mean, self._sum(weighted.mul_(x)) - mean * first

    def _sum(self, terms: Tensor) -> Tensor:
        return terms.sum(self.axis, keepdim=True)
