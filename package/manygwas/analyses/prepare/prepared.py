"""The prepared arrays of one sample list, as the shards read them."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from manygwas.compute.projection import Covariates


class PreparedCohort:
    """On disk the matrices have samples in rows, in Fortran order: each column is contiguous."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.samples = folder / "samples.tsv"
        self.exposure = folder / "exposure.npy"
        self.residuals = folder / "residuals.npy"
        self.components = folder / "components.npy"  # like the residuals, and numbered on from them

    def panel(self, number: int) -> Path:
        return self.folder / "panels" / f"{number}.npz"

    def binary(self, panel: int) -> Path:
        """(2, traits, samples): 1 for a case, and the log odds that the covariates give."""
        return self.folder / "panels" / f"{panel}.binary.npy"

    def cases(self, panel: int) -> np.ndarray:
        """(traits, samples), of a binary panel."""
        return np.load(self.binary(panel), mmap_mode="r")[0] == 1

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
        return read_columns([self.residuals, self.components], traits)


def start_matrix(stream: BinaryIO, samples: int, columns: int) -> None:
    """Write the header of a .npy whose columns will follow one by one."""
    header = {"descr": "<f8", "fortran_order": True, "shape": (samples, columns)}
    np.lib.format.write_array_header_1_0(stream, header)


def write_columns(stream: BinaryIO, columns: list[int], rows: np.ndarray) -> None:
    _shape(stream)
    start = stream.tell()
    for column, row in zip(columns, rows, strict=True):
        if stream.tell() != (offset := start + column * row.nbytes):
            stream.seek(offset)
        stream.write(row.data)


def read_columns(paths: list[Path], columns: np.ndarray) -> np.ndarray:
    with paths[0].open("rb", buffering=0) as stream:
        samples, count = _shape(stream)
        if columns[0] >= count:
            return read_columns(paths[1:], columns - count)
        start, rows = stream.tell(), np.empty((len(columns), samples))
        for row, column in zip(rows, columns.tolist(), strict=True):
            stream.seek(start + column * row.nbytes)
            if stream.readinto(row.data) != row.nbytes:
                raise OSError(f"{paths[0]} is cut short")
    return rows


def _shape(stream: BinaryIO) -> tuple[int, ...]:
    """It leaves the stream at the first value."""
    stream.seek(0)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)[0]
