"""Where a cohort's relationship matrix is kept."""

from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Matrix

RARE = 0.01 - 1e-9  # below the minor allele frequency that the matrix needs


def fit_name(left_out: int) -> str:
    return "whole" if left_out < 0 else f"without{left_out}"


class StoredRelationship:
    """A cohort's. The matrices and their eigenpairs are there for exact tests only."""

    def __init__(self, layout: PrepareLayout, cohort: int) -> None:
        self.layout, self.cohort = layout, cohort
        self.folder = layout.relationship.with_name(f"cohort{cohort + 1}")
        self.calls = self.folder / "calls.packed"
        self.variants = self.folder / "variants.npz"
        self.axes = self.folder / "axes.npy"
        self.sparse = self.folder / "sparse.npz"

    def markers(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.markers.npy"

    def matrix(self, left_out: int) -> Path:
        return self.folder / f"{fit_name(left_out)}.npy"

    def eigenpairs(self, left_out: int) -> list[Path]:
        """The values, and the vectors."""
        return [self.folder / f"{fit_name(left_out)}.{name}.npy" for name in ("values", "vectors")]

    def about(self) -> Matrix:
        return self.layout.matrices().cohorts[self.cohort]
