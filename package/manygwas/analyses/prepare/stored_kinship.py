"""A relationship matrix that is settled before the cohorts are, which each take their rows."""

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.matching import find_listed
from manygwas.cohort.sparse_matrix import SparseMatrix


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
        everyone = AlignedSamples.union(self.layout.lists())
        return np.load(self._rows)[find_listed(everyone, AlignedSamples.union([samples]))]

    def holds(self, samples: AlignedSamples) -> np.ndarray:
        return self.rows(samples) >= 0

    def sparse(self, samples: AlignedSamples) -> SparseMatrix:
        return SparseMatrix.load(self._sparse).on(self.rows(samples))

    def dense(self, samples: AlignedSamples) -> np.ndarray:
        rows = self.rows(samples)
        return np.load(self._dense, "r")[np.ix_(rows, rows)]
