"""A relationship matrix that is settled before the cohorts are, which each take their rows."""

import hashlib
from pathlib import Path

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Kinship
from manygwas.analyses.prepare.steps import MAX_DENSE_SAMPLES
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.matching import match_table, split_joined_ids
from manygwas.cohort.matrix_formats import (
    MOST_NEGATIVE,
    SAME_ORDER,
    not_positive,
    read_dense,
    read_sparse,
    require_diagonal,
)
from manygwas.cohort.sparse_matrix import ROUNDING, SparseMatrix, require_small_families
from manygwas.errors import Causes, InputError
from manygwas.genotypes.source import open_source
from manygwas.steps.job import Job
from manygwas.tables.ids import SampleIds, read_id_list


class StoredKinship:
    """One that was given, or a sparse one. Its mean diagonal is about 1."""

    def __init__(self, layout: PrepareLayout) -> None:
        self.layout, self.folder = layout, layout.relatives.parent
        self._rows = self.folder / "rows.npy"  # by analysed sample of any list, or -1
        self._dense = self.folder / "given.npy"
        self._sparse = self.folder / "sparse.npz"

    def save(self, rows: np.ndarray, matrix: np.ndarray | SparseMatrix) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        np.save(self._rows, rows)
        if isinstance(matrix, SparseMatrix):
            return matrix.save(self._sparse)
        np.save(self._dense, matrix)

    def rows(self, samples: AlignedSamples) -> np.ndarray:
        return np.load(self._rows)[samples.numbers_among(self.layout.everyone())]

    def sparse(self, samples: AlignedSamples) -> SparseMatrix:
        return SparseMatrix.load(self._sparse).on(self.rows(samples))

    def dense(self, samples: AlignedSamples) -> np.ndarray:
        rows = self.rows(samples)
        return np.load(self._dense, "r")[np.ix_(rows, rows)]


def given_matrix(job: Job[PrepareLayout], everyone: SampleIds) -> Kinship:
    """The one that `mixed.kinship` names: matched to the samples, checked, scaled and kept."""
    path, listed = Path(job.config.mixed.kinship), _samples_of(job, everyone)
    with Causes() as causes:
        places = match_table(everyone, listed, job.config.samples.lookalike_ids, causes)
    held = np.unique(places[places >= 0])
    rows = np.where(places < 0, -1, np.searchsorted(held, places))
    if job.config.mixed.kind == "sparse":
        return _sparse(job, read_sparse(path, listed).on(held), rows, held)
    if len(held) > MAX_DENSE_SAMPLES:
        raise InputError(
            f"{path} has {len(held):,} of the analysed samples, and a dense matrix may have "
            f"{MAX_DENSE_SAMPLES:,}. Set `mixed.kinship: dense` or `sparse`, or name a .grm.sp."
        )
    matrix = read_dense(path, listed, held)
    matrix /= (scale := float(matrix.diagonal().mean(dtype=float)))
    lowest = _make_positive(path, matrix)
    StoredKinship(job.out).save(rows, matrix)
    return Kinship(hashlib.sha256(matrix.data).hexdigest()[:16], scale, _warnings(path, lowest))


def _sparse(
    job: Job[PrepareLayout], matrix: SparseMatrix, rows: np.ndarray, held: np.ndarray
) -> Kinship:
    require_diagonal(path := Path(job.config.mixed.kinship), matrix.diagonal, held)
    require_small_families(matrix, str(path), "Make it with a higher cutoff")
    matrix.pairs["value"] /= (scale := float(matrix.diagonal.mean()))
    matrix, lowest, member = SparseMatrix(matrix.pairs, matrix.diagonal / scale).made_positive()
    if lowest < -MOST_NEGATIVE:
        raise not_positive(path, lowest, f"in the family of row {held[member]}, ")
    StoredKinship(job.out).save(rows, matrix)
    return Kinship(matrix.digest, scale, _warnings(path, lowest))


def _samples_of(job: Job[PrepareLayout], everyone: SampleIds) -> SampleIds:
    """Without a list, the rows are those of the genotypes, as GEMMA has them."""
    if path := job.config.mixed.kinship_ids:
        if not (listed := read_id_list(Path(path))).ids:
            raise InputError(f"{path} is empty. List the samples of the matrix's rows in it.")
        return split_joined_ids(listed, [everyone])
    if len(lists := job.layout.alignment().lists) > 1:
        raise InputError(
            f"{job.config.mixed.kinship} names no samples, and {lists[0].source} and "
            f"{lists[1].source} list different ones. Please {SAME_ORDER}."
        )
    return split_joined_ids(open_source(job.layout.files()[0].file).samples(), [everyone])


def _make_positive(path: Path, given: np.ndarray) -> float:
    """In place. Gives the lowest eigenvalue, if it had to be raised to 0."""
    import torch

    torch.set_num_threads(1)
    matrix = torch.from_numpy(given)
    shifted = matrix.double()
    shifted.diagonal().add_(ROUNDING)
    if not torch.linalg.cholesky_ex(shifted).info:
        return 0.0
    del shifted
    values, vectors = torch.linalg.eigh(matrix)
    if values[0] < -MOST_NEGATIVE:
        raise not_positive(path, float(values[0]))
    below = vectors[:, values < 0] * (-values[values < 0]).sqrt()
    matrix.addmm_(below, below.T)
    return float(values[0])


def _warnings(path: Path, lowest: float) -> list[str]:
    note = f"{path} has eigenvalues down to {lowest:.2g} times its mean diagonal, taken as 0."
    return [note] * (lowest < -ROUNDING)
