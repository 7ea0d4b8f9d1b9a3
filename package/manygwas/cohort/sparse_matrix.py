"""A relationship matrix of close relatives only, which falls apart into families."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.errors import InputError

PAIR = np.dtype([("first", "<i8"), ("second", "<i8"), ("value", "<f8")])
# A ragged trait decomposes each family again, which takes about a second at this size.
MAX_FAMILY = 2000
ROUNDING = 1e-4  # an eigenvalue that is no further below 0 is left as it is


def as_pairs(first: np.ndarray, second: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With the lower number first."""
    pairs = np.empty(len(values), PAIR)
    pairs["first"], pairs["second"] = np.minimum(first, second), np.maximum(first, second)
    pairs["value"] = values
    return pairs


@dataclass(frozen=True)
class SparseMatrix:
    pairs: np.ndarray  # of PAIR, each once
    diagonal: np.ndarray

    def save(self, path: Path) -> None:
        np.savez(path, pairs=self.pairs, diagonal=self.diagonal)

    @staticmethod
    def load(path: Path) -> "SparseMatrix":
        with np.load(path) as saved:
            return SparseMatrix(**saved)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.pairs.tobytes() + self.diagonal.tobytes()).hexdigest()[:16]

    def on(self, rows: np.ndarray) -> "SparseMatrix":
        places = np.full(len(self.diagonal), -1)
        places[rows] = np.arange(len(rows))
        pairs = as_pairs(
            places[self.pairs["first"]], places[self.pairs["second"]], self.pairs["value"]
        )
        return SparseMatrix(np.sort(pairs[pairs["first"] >= 0]), self.diagonal[rows])

    def dense(self) -> np.ndarray:
        matrix, pairs = np.diag(self.diagonal.astype(np.float32)), self.pairs
        matrix[pairs["first"], pairs["second"]] = pairs["value"]
        matrix[pairs["second"], pairs["first"]] = pairs["value"]
        return matrix

    def eldest(self) -> np.ndarray:
        """By sample: the first of all that a chain of pairs joins it to."""
        first, second = self.pairs["first"], self.pairs["second"]
        labels = np.arange(len(self.diagonal))
        while (labels[first] != labels[second]).any():
            ends = labels[first], labels[second]
            np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
            while not np.array_equal(labels, further := labels[labels]):
                labels = further
        return labels

    @property
    def largest_family(self) -> int:
        return int(np.bincount(self.eldest()).max())

    def families(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each size from 1: the members (families, size) and their blocks of the matrix."""
        labels = self.eldest()
        sizes = np.bincount(labels)[labels]
        order, places = np.lexsort((labels, sizes)), np.empty_like(labels)
        for size in np.unique(sizes).tolist():
            members = order[sizes[order] == size].reshape(-1, size)
            places[members.ravel()] = np.arange(members.size)
            blocks = self.diagonal[members][..., None] * np.eye(size)
            own = self.pairs[sizes[self.pairs["first"]] == size]
            family, row = np.divmod(places[own["first"]], size)
            column = places[own["second"]] % size
            blocks[family, row, column] = blocks[family, column, row] = own["value"]
            yield members, blocks

    def made_positive(self) -> tuple["SparseMatrix", float, int]:
        """With its eigenvalues raised to 0, which fills in the blocks of the families concerned.

        Also gives the lowest eigenvalue, and a member of its family.
        """
        diagonal, found, lowest = self.diagonal.copy(), [], (np.inf, 0)
        is_changed = np.zeros(len(diagonal), bool)
        for members, blocks in self.families():
            values, vectors = np.linalg.eigh(blocks)
            lowest = min(lowest, (float(values.min()), int(members[values[:, 0].argmin(), 0])))
            members, values, vectors = (
                x[values[:, 0] < -ROUNDING] for x in (members, values, vectors)
            )
            blocks = vectors * values.clip(0)[:, None] @ vectors.mT
            diagonal[members], is_changed[members] = blocks.diagonal(0, 1, 2), True
            rows, columns = np.triu_indices(members.shape[1], 1)
            cells = members[:, rows], members[:, columns], blocks[:, rows, columns]
            found.append(as_pairs(*map(np.ravel, cells)))
        pairs = np.hstack([self.pairs[~is_changed[self.pairs["first"]]], *found])
        return SparseMatrix(np.sort(pairs), diagonal), *lowest


def require_small_families(matrix: SparseMatrix, source: str, fix: str) -> None:
    if (largest := matrix.largest_family) > MAX_FAMILY:
        raise InputError(
            f"The pairs in {source} join {largest:,} samples into one family, and a sparse matrix "
            f"may have families of up to {MAX_FAMILY:,}. {fix}. Or, where most samples are related "
            "or ancestry joins them, set `mixed.kinship: dense`."
        )
