"""Where a block's null models are kept."""

from dataclasses import dataclass
from pathlib import Path

from manygwas.analyses.prepare.stored_matrix import fit_name
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import NullBlock
from manygwas.analyses.scan.steps import FIT_NULL


@dataclass(frozen=True)
class StoredNull:
    layout: ScanLayout
    block: NullBlock

    @property
    def folder(self) -> Path:
        return FIT_NULL.home(self.layout, self.block.name)

    def panel(self, left_out: int) -> Path:
        """Of the traits' scores, which the scan takes as it would any trait."""
        return self.folder / f"{fit_name(left_out)}.npz"

    def scores(self, left_out: int) -> Path:
        """A .npy by another name, which gets it a checksum. So are the risks."""
        return self.folder / f"{fit_name(left_out)}.scores"

    def risks(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.risks"
