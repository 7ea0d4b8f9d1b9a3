"""A score's variance as a ratio times what it would be without K."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.scan.models import Tested

RARE = 0.01 - 1e-9  # below the minor allele frequency that K needs


@dataclass(frozen=True)
class Ratio:
    common: Tensor  # (traits, 1)
    rare: Tensor

    def times(self, plain: Tensor, tested: Tested) -> Tensor:
        eaf = tested.operands.by_trait(tested.variants.reported["eaf"][:, : len(tested.block)])
        return plain * torch.where(torch.minimum(eaf, 1 - eaf) < RARE, self.rare, self.common)
