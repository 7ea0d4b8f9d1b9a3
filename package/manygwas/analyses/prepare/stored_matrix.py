"""Where a cohort's relationship matrix is kept."""

from dataclasses import dataclass
from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Matrix

RARE = 0.01 - 1e-9  # below the minor allele frequency that the matrix needs


def fit_name(left_out: int) -> str:
    return "whole" if left_out < 0 else f"without{left_out}"


@dataclass(frozen=True)
class StoredRelationship:
    """A cohort's. The matrices and their eigenpairs are there for exact tests only."""

    layout: PrepareLayout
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

    def about(self) -> Matrix:
        return self.layout.matrices().cohorts[self.cohort]
