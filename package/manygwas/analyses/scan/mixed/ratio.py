"""A score's variance as a ratio times what it would be without K."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.analyses.prepare.stored_matrix import RARE
from manygwas.analyses.scan.mixed.quadratic import Quadratic
from manygwas.compute.engine import Tested

MIN_LEFT = 0.01  # below this, the error in the axes would decide
# Errors of calling may be this share of a variant. They count where covariates leave under half.
ERRORS, MOST_LEFT = 0.1, 0.5


@dataclass(frozen=True)
class Ratio:
    common: Tensor  # (traits, 1)
    rare: Tensor
    errors: Tensor | None = None  # the ratio of noise, which runs in no family
    along_axes: Quadratic | None = None  # what K's leading axes take of the plain variance

    def times(self, plain: Tensor, tested: Tested) -> Tensor:
        if self.along_axes:
            plain = (plain - self.along_axes.variances(tested)).maximum(MIN_LEFT * plain)
        eaf = tested.operands.by_trait(tested.variants.reported["eaf"][:, : len(tested.block)])
        ratio = torch.where(torch.minimum(eaf, 1 - eaf) < RARE, self.rare, self.common)
        if self.errors is None:
            return plain * ratio
        # What is left of a near copy of a conditioning variant may be errors alone.
        left = tested.variants.unexplained[:, : len(tested.block)].clamp(ERRORS, MOST_LEFT)
        share = tested.operands.by_trait((MOST_LEFT - left) / (left * (MOST_LEFT / ERRORS - 1)))
        return plain * (ratio + share * (self.errors - ratio).clamp_(min=0))
