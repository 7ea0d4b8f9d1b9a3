"""How a null model takes part in the scan.

Its scores P y are scanned as any trait is. That gives g'P y, filtered and checked, and the model
turns it into its own test.
"""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from manygwas.compute.operands import PanelOperands
from manygwas.compute.projection import Covariates
from manygwas.compute.sums import BlockSums, Variants
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block


@dataclass(frozen=True)
class Tested:
    """A block against a panel of scores. `sums` and `variants` may have columns to spare."""

    block: Block | PackedBlock
    sums: BlockSums
    variants: Variants
    operands: PanelOperands
    covariates: Covariates
    score: Tensor  # (traits, variants): g'P y, and NaN where there is no test
    genotype_ss: Tensor  # (patterns, variants)
    check: bool


class Model(Protocol):
    @property
    def gives_student(self) -> bool:
        """Whether its t assumes normal residuals, and so is corrected where they are not."""

    def test(self, tested: Tested) -> dict[str, Tensor]:
        """`t`, `se` and `method`, shaped like the score."""
