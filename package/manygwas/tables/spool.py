"""A table's numbers on disk, in the pieces they were parsed in, to be read back by trait."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.tables.table import Rectangle


@dataclass(frozen=True)
class Spool:
    path: Path
    pieces: list[list[int]]  # first trait, traits, first sample, samples, byte offset

    @staticmethod
    def write(path: Path, rectangles: Iterable[Rectangle]) -> "Spool":
        pieces = []
        with path.open("wb") as stream:
            for piece in rectangles:
                traits, samples = piece.values.shape
                pieces.append(
                    [piece.first_name, traits, piece.first_sample, samples, stream.tell()]
                )
                stream.write(np.ascontiguousarray(piece.values, np.float64).data)
        return Spool(path, pieces)

    def read(self, start: int, stop: int, rows: np.ndarray) -> np.ndarray:
        """Traits `start` to `stop` of the samples in `rows`, where -1 gives NaN."""
        width = max(first_sample + samples for _, _, first_sample, samples, _ in self.pieces)
        values = np.empty((stop - start, len(rows)))
        batch = max(1, min(stop - start, 2**19 // width))
        whole = np.full((batch, width + 1), np.nan)
        with self.path.open("rb") as stream:
            for top in range(start, stop, batch):
                end = min(stop, top + batch)
                for first, traits, first_sample, samples, offset in self.pieces:
                    low, high = max(top, first), min(end, first + traits)
                    if low < high and samples:
                        stream.seek(offset + 8 * samples * (low - first))
                        piece = np.frombuffer(stream.read(8 * samples * (high - low)))
                        columns = slice(first_sample, first_sample + samples)
                        whole[low - top : high - top, columns] = piece.reshape(-1, samples)
                whole[: end - top].take(rows, 1, values[top - start : end - start], mode="wrap")
        return values

    def keep_only(self, rows: np.ndarray) -> None:
        """Erase the values of every other sample."""
        for _, traits, first, samples, offset in self.pieces:
            if traits and len(others := np.setdiff1d(np.arange(samples), rows - first)):
                piece = np.memmap(self.path, np.float64, "r+", offset, (traits, samples))
                piece[:, others] = np.nan
