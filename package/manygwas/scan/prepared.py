"""The prepared arrays of one sample list, as the shards read them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.cohort.projection import Covariates


@dataclass(frozen=True)
class PreparedCohort:
    """On disk the matrices have samples in rows, in Fortran order: each column is contiguous."""

    folder: Path

    @property
    def residuals(self) -> Path:
        return self.folder / "residuals.npy"

    def panel(self, number: int) -> Path:
        return self.folder / "panels" / f"{number}.npz"

    def save(self, positions: np.ndarray, males: np.ndarray, covariates: Covariates) -> None:
        self.panel(0).parent.mkdir(parents=True, exist_ok=True)
        np.save(self.folder / "positions.npy", positions)
        np.save(self.folder / "males.npy", males)
        np.save(self.folder / "covariates.npy", covariates.design.T)
        np.save(self.folder / "basis.npy", covariates.basis.T)

    def positions(self) -> np.ndarray:
        return np.load(self.folder / "positions.npy")

    def haploid(self, chrom: str) -> np.ndarray:
        """Which samples have one copy of a chromosome, for a file that does not say."""
        males = np.load(self.folder / "males.npy")
        return males if chrom == "X" else np.full(len(males), chrom in ("Y", "MT"))

    def covariates(self) -> Covariates:
        design, basis = (np.load(self.folder / name) for name in ("covariates.npy", "basis.npy"))
        return Covariates(np.ascontiguousarray(design.T), np.ascontiguousarray(basis.T))

    def read_residuals(self, traits: np.ndarray) -> np.ndarray:
        """(traits, samples). Read rather than mapped, so that the pages do not stay resident."""
        with self.residuals.open("rb", buffering=0) as stream:
            np.lib.format.read_magic(stream)
            (samples, _), _, _ = np.lib.format.read_array_header_1_0(stream)
            start, rows = stream.tell(), np.empty((len(traits), samples))
            for row, trait in zip(rows, traits.tolist(), strict=True):
                stream.seek(start + trait * row.nbytes)
                if stream.readinto(row.data) != row.nbytes:
                    raise OSError(f"{self.residuals} is cut short")
        return rows
