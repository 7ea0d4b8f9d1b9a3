"""What is kept of a block's null models, and where. Free of torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manygwas.analyses.prepare.stored_matrix import fit_name
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import NullBlock
from manygwas.analyses.scan.steps import FIT_NULL


@dataclass(frozen=True)
class Estimates:
    traits: dict[str, list]  # columns
    fits: dict[int, dict[str, Any]]  # by the chromosome left out: constants, each by trait


class StoredNull:
    def __init__(self, layout: ScanLayout, block: NullBlock) -> None:
        self.folder = FIT_NULL.home(layout, block.name)

    def panel(self, left_out: int) -> Path:
        """Of the traits' scores, which the scan takes as it would any trait."""
        return self.folder / f"{fit_name(left_out)}.npz"

    def scores(self, left_out: int) -> Path:
        """A .npy by another name, which gets it a checksum. So are the risks."""
        return self.folder / f"{fit_name(left_out)}.scores"

    def risks(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.risks"
