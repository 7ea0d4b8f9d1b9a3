"""A NumPy matrix with lists of names, as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.tables.ids import read_id_list
from manygwas.tables.matrix import Matrix
from manygwas.tables.numbers import Numbers
from manygwas.tables.parquet import as_text, require_finite
from manygwas.tables.sheet import Rows
from manygwas.tables.text import numbered_lines

GROUP_VALUES = 2**22


class MatrixSheet:
    """Shows a matrix as a table, with one list down its side and the other along its top."""

    row_word = "row"

    def __init__(
        self, path: Path, samples: str, names: str | None, traits_in_rows: bool, numbers: Numbers
    ) -> None:
        self.numbers, self._matrix, self.preamble = numbers, Matrix(path), list[str]()
        count, traits = self._matrix.shape[:: -1 if traits_in_rows else 1]
        listed = read_id_list(Path(samples))
        stem = "trait" if numbers.section == "phenotypes" else "covariate"
        labels = [f"{stem}{number + 1}" for number in range(traits)]
        if names is not None:
            labels = [line.strip() for _, line in numbered_lines(Path(names))]
        for file, found, wanted in ((samples, listed.ids, count), (names, labels, traits)):
            if len(found) != wanted:
                raise InputError(
                    f"{file} has {len(found):,} entries, but {path}, of shape "
                    f"{self._matrix.shape}, needs {wanted:,}. Check the list, and "
                    f"{numbers.section}.layout."
                )
        if traits_in_rows:
            self.header, self._side = ["trait", *listed.ids], [labels]
        else:
            self._side = [listed.ids, listed.families] if listed.families else [listed.ids]
            self.header = [*["IID", "FID"][: len(self._side)], *labels]

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]:
        (count, width), lead = self._matrix.shape, len(self._side)
        # Pieces follow the order on disk, so that the file is read once.
        height = count if self._matrix.fortran else max(1, GROUP_VALUES // width)
        for top in range(0, count, height):
            rows = slice(top, min(count, top + height))
            whole = self._matrix.read(rows, slice(None)) if max(text) >= lead else None
            cells = [
                pa.array(self._side[column][rows], pa.string())
                if whole is None or column < lead
                else as_text(pa.array(whole[:, column - lead].astype(np.float64)))
                for column in text
            ]
            yield Rows(np.arange(top, rows.stop) + 1, cells, self._numbers(rows, numeric))

    def _numbers(self, rows: slice, numeric: Sequence[int]) -> Iterator[np.ndarray]:
        width = max(1, GROUP_VALUES // (rows.stop - rows.start))
        for start in range(0, len(numeric), width):
            group = numeric[start : start + width]
            values = self._matrix.read(rows, np.array(group) - len(self._side))
            values = np.ascontiguousarray(values.T, np.float64)
            yield require_finite(values, self.numbers, [self.header[n] for n in group], rows.start)
