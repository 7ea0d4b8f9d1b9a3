"""What is kept of a panel's null models, and where. Free of torch."""

from dataclasses import dataclass
from pathlib import Path

from manygwas.analyses.prepare.stored_matrix import fit_name
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import NullTask
from manygwas.analyses.scan.steps import FIT_NULL
from manygwas.steps.job import task_result
from manygwas.system.files import from_json


@dataclass(frozen=True)
class Constants:
    """What the tests under one K need beside the scores, each by trait."""

    total: list[float] | None  # y'P y, of quantitative traits
    errors: list[float] | None  # their variance ratio for noise
    gain: list[float] | None  # of binary traits, as in store/gains.py
    ratio: list[list[float]] | None = None  # of common and rare variants, unless tests are exact


@dataclass(frozen=True)
class Estimates:
    traits: dict[str, list]  # columns
    fits: dict[int, Constants]  # by the chromosome left out

    @property
    def failed(self) -> list[int]:
        """The rows of the traits that get no test."""
        return [row for row, status in enumerate(self.traits["failure"]) if status]


class StoredNull:
    def __init__(self, layout: ScanLayout, task: NullTask) -> None:
        self._layout, self._name = layout, task.name
        self.folder = FIT_NULL.home(layout, task.name)

    def estimates(self) -> Estimates:
        return from_json(Estimates, task_result(self._layout, FIT_NULL, self._name))

    def panel(self, left_out: int) -> Path:
        """Of the traits' scores, which the scan takes as it would any trait."""
        return self.folder / f"{fit_name(left_out)}.npz"

    def scores(self, left_out: int) -> Path:
        """A .npy by another name, which gets it a checksum. So are the risks."""
        return self.folder / f"{fit_name(left_out)}.scores"

    def risks(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.risks"
