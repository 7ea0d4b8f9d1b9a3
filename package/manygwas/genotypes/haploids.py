"""Who is haploid in the variants of a block, in as little memory as says it."""

import numpy as np


class Haploids:
    def __init__(self, variants: int, positions: np.ndarray, file_marks_them: bool) -> None:
        self._variants, self._positions, self._is_stated = variants, positions, file_marks_them
        self._marked: list[tuple[np.ndarray, np.ndarray]] = []

    def mark(self, rows: np.ndarray, haploid: np.ndarray) -> None:
        """Rows of the block, and booleans (rows, the file's samples). Other rows are diploid."""
        if len(haploid) > 1 and (haploid == haploid[0]).all():
            haploid = haploid[:1]
        self._marked.append((rows, haploid.take(self._positions, axis=1)))

    def marks(self) -> np.ndarray | None:
        """As `Block.haploid`. On X the same samples are haploid throughout, so one row will do."""
        if not any(haploid.any() for _, haploid in self._marked):
            is_stated = self._is_stated or self._marked
            return np.zeros((1, len(self._positions)), np.int8) if is_stated else None
        first = self._marked[0][1][:1]
        every_row = len(np.unique(np.hstack([rows for rows, _ in self._marked]))) == self._variants
        if every_row and all((haploid == first).all() for _, haploid in self._marked):
            return first.astype(np.int8)
        marks = np.zeros((self._variants, len(self._positions)), np.int8)
        for rows, haploid in self._marked:
            marks[rows] = haploid
        return marks
