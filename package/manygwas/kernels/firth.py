"""Many small logistic regressions with Firth's penalty, at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from manygwas.kernels.saddlepoint import CHUNK

MAX_STEPS, LONGEST_STEP, TOLERANCE = 100, 2.0, 1e-7


@dataclass(frozen=True)
class Firth:
    """The fits of (tests, terms, samples) designs, whose rows are 0 for an absent sample."""

    design: Tensor
    offset: Tensor  # (tests, samples)
    cases: Tensor  # likewise

    def estimates(self) -> Tensor:
        """(tests, terms), and NaN without convergence. Each fit stops by itself."""
        going = torch.arange(len(self.design), device=self.design.device)
        fits = Firth(*(pad(x, (0, -x.shape[-1] % CHUNK)) for x in vars(self).values()))
        found = self.offset.new_full(self.design.shape[:2], torch.nan)
        beta = torch.zeros_like(found)
        for _ in range(MAX_STEPS):
            step = fits._step(beta)
            size = step.abs().amax(1)
            beta = beta + step * (LONGEST_STEP / size).clamp(max=1)[:, None]
            found[going[size <= TOLERANCE]] = beta[size <= TOLERANCE]
            if not (rest := size > TOLERANCE).all():
                going, beta = going[rest], beta[rest]
                fits = Firth(*(x[rest] for x in vars(fits).values()))
            if not len(going):
                break
        return found

    def information(self, beta: Tensor) -> Tensor:
        risks = self._logits(beta).sigmoid_()
        return self._gram(risks * (1 - risks))

    def penalised_likelihood(self, beta: Tensor) -> Tensor:
        """Its logarithm, up to a constant."""
        signed = self._logits(beta) * (2 * self.cases.double() - 1)
        return logsigmoid(signed).sum(1) + self.information(beta).logdet() / 2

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
