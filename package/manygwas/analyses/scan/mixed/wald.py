"""Quantitative traits: generalised least squares, with the null model's share of K."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.analyses.scan.mixed.quadratic import Quadratic
from manygwas.analyses.scan.mixed.ratio import Ratio
from manygwas.compute.engine import Tested
from manygwas.compute.filters import METHODS
from manygwas.kernels.linear import root

# The least share of a trait that a variant is taken to leave: below it, the error in g'P g decides.
MIN_LEFT_EXACT, MIN_LEFT_RATIO = 1e-4, 1e-2


@dataclass(frozen=True)
class Wald:
    total: Tensor  # y'P y, as (traits, 1)
    variance: Quadratic | Ratio
    gives_student = True

    def test(self, tested: Tested) -> dict[str, Tensor]:
        if isinstance(self.variance, Quadratic):
            variance, least, method = self.variance.variances(tested), MIN_LEFT_EXACT, "exact"
        else:
            variance = self.variance.times(tested.operands.by_trait(tested.genotype_ss), tested)
            least, method = MIN_LEFT_RATIO, "ratio"
        beta = tested.score / variance
        left = (self.total - beta * tested.score).clamp_(min=least * self.total)
        se = root(left.div_(tested.operands.df * variance))
        code = torch.full_like(se, METHODS.index(f"mixed-{method}"), dtype=torch.int8)
        return {"t": beta.div_(se).float(), "se": se.float(), "method": code}
