"""Who is haploid in the variants of a block, in as little memory as says it."""

import numpy as np


class Haploids:
    def __init__(self, variants: int, samples: int, file_marks_them: bool) -> None:
        self._shape, self._is_stated = (variants, samples), file_marks_them
        self._marked: list[tuple[np.ndarray, np.ndarray]] = []

    def mark(self, rows: np.ndarray, haploid: np.ndarray) -> None:
        """Some rows of the block, and booleans (rows, samples). Rows never marked are diploid."""
        self._marked.append((rows, haploid[:1].copy() if _is_uniform(haploid) else haploid))

    def marks(self) -> np.ndarray | None:
        """As `Block.haploid`. On X the same samples are haploid throughout, so one row will do."""
        if not any(haploid.any() for _, haploid in self._marked):
            stated = self._is_stated or self._marked
            return np.zeros((1, self._shape[1]), np.int8) if stated else None
        first = self._marked[0][1]
        every_row = len(np.unique(np.hstack([rows for rows, _ in self._marked]))) == self._shape[0]
        if every_row and all((haploid == first[0]).all() for _, haploid in self._marked):
            return first.astype(np.int8)
        marks = np.zeros(self._shape, np.int8)
        for rows, haploid in self._marked:
            marks[rows] = haploid
        return marks


def _is_uniform(haploid: np.ndarray) -> bool:
    return bool((haploid == haploid[0]).all())
