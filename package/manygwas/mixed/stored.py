"""Where the relationship matrix and the null models are kept, with their records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manygwas.errors import InputError
from manygwas.files import read_json
from manygwas.layout import Layout
from manygwas.receipts import Record, read_record
from manygwas.scan.checkpoints import record_problem
from manygwas.scan.plan import NullBlock


def fit_name(left_out: int) -> str:
    return "whole" if left_out < 0 else f"without{left_out}"


@dataclass(frozen=True)
class StoredRelationship:
    """A cohort's. The matrices and their eigenpairs are there for exact tests only."""

    layout: Layout
    cohort: int

    @property
    def folder(self) -> Path:
        return self.layout.relationship.with_name(f"cohort{self.cohort + 1}")

    @property
    def calls(self) -> Path:
        return self.folder / "calls.packed"

    @property
    def variants(self) -> Path:
        return self.folder / "variants.npz"

    @property
    def axes(self) -> Path:
        return self.folder / "axes.npy"

    def markers(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.markers.npy"

    def matrix(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.npy"

    def eigenvalues(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.values.npy"

    def eigenvectors(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.vectors.npy"

    def about(self) -> dict[str, Any]:
        return read_json(self.layout.relationship)["cohorts"][self.cohort]


@dataclass(frozen=True)
class StoredNull:
    """A block's. Each step of the fit has its own record, and the manifest comes last."""

    layout: Layout
    block: NullBlock

    @property
    def folder(self) -> Path:
        return self.layout.nulls / self.block.name

    def record(self, step: str) -> Path:
        return self.folder / f"{step}.json"

    def panel(self, left_out: int) -> Path:
        """Of the traits' scores, which the scan takes as it would any trait."""
        return self.folder / f"{fit_name(left_out)}.npz"

    def scores(self, left_out: int) -> Path:
        """A .npy by another name, which gets it a checksum. So are the risks."""
        return self.folder / f"{fit_name(left_out)}.scores"

    def risks(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.risks"

    def finished(self, step: str) -> Record | None:
        record = read_record(self.record(step))
        return None if record_problem(self.layout, self.block, record) else record

    def manifest(self) -> Record:
        record = read_record(path := self.layout.null_manifest(self.block.name))
        if problem := record_problem(self.layout, self.block, record, path):
            raise InputError(
                f"The null models {self.block.name} cannot be used: {problem}. Run the same "
                "command again, which fits them anew."
            )
        return record
