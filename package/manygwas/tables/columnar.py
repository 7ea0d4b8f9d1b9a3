"""Tables whose numbers are stored as numbers: Parquet, and NumPy matrices with lists of names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.errors import InputError
from manygwas.tables.ids import read_id_list
from manygwas.tables.matrix import Matrix
from manygwas.tables.numbers import Numbers
from manygwas.tables.sheet import Rows
from manygwas.tables.text import numbered_lines

GROUP_VALUES = 2**22


class ParquetSheet:
    row_word = "row"

    def __init__(self, path: Path, numbers: Numbers) -> None:
        self.path, self.numbers = path, numbers
        try:
            self._file = pq.ParquetFile(path)
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(error) from None
        self._names = self._file.schema_arrow.names
        self.header = ["" if n == "__index_level_0__" else n.strip() for n in self._names]

    def rows(self, text: Sequence[int], numeric: Sequence[int]) -> Iterator[Rows]:
        count = self._file.metadata.num_rows
        cells = [_as_text(column) for column in self._read(text)]
        yield Rows(np.arange(1, count + 1), cells, self._numbers(numeric, count))

    def _numbers(self, numeric: Sequence[int], count: int) -> Iterator[np.ndarray]:
        width = min(4096, max(1, GROUP_VALUES // max(1, count)))
        for start in range(0, len(numeric), width):
            group = numeric[start : start + width]
            values = np.empty((len(group), count))
            for row, number, column in zip(values, group, self._read(group), strict=True):
                kind, name = column.type, self.header[number]
                if pa.types.is_integer(kind) or pa.types.is_floating(kind):
                    row[:] = column.to_numpy()
                    continue
                column = column.cast(pa.int8()) if pa.types.is_boolean(kind) else column
                row[:] = self.numbers.parse(
                    pa.array(_as_text(column), pa.string()),
                    lambda index, name=name: f"row {index + 1}, column '{name}'",  # type: ignore[misc]
                )
            yield _finite(values, self.numbers, [self.header[number] for number in group])

    def _read(self, columns: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [self._names[column] for column in columns]
        try:
            table = self._file.read(list(dict.fromkeys(names)))
            return [table[name] for name in names]
        except (OSError, KeyError, pa.ArrowException) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} cannot be read as Parquet ({error}). Write it again.")


class MatrixSheet:
    """Shows a matrix as a table, with one list down its side and the other along its top."""

    row_word = "row"

    def __init__(
        self, path: Path, samples: Path, names: Path | None, traits_in_rows: bool, numbers: Numbers
    ) -> None:
        self.numbers, self._matrix = numbers, Matrix(path)
        count, traits = self._matrix.shape[:: -1 if traits_in_rows else 1]
        listed = read_id_list(samples)
        stem = "trait" if numbers.section == "phenotypes" else "covariate"
        labels = [f"{stem}{number + 1}" for number in range(traits)]
        if names is not None:
            labels = [line.strip() for _, line in numbered_lines(names)]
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
                self._side[column][rows]
                if whole is None or column < lead
                else _as_text(pa.array(whole[:, column - lead].astype(np.float64)))
                for column in text
            ]
            yield Rows(np.arange(top, rows.stop) + 1, cells, self._numbers(rows, numeric))

    def _numbers(self, rows: slice, numeric: Sequence[int]) -> Iterator[np.ndarray]:
        width = max(1, GROUP_VALUES // (rows.stop - rows.start))
        for start in range(0, len(numeric), width):
            group = numeric[start : start + width]
            values = self._matrix.read(rows, np.array(group) - len(self._side))
            values = np.ascontiguousarray(values.T, np.float64)
            yield _finite(values, self.numbers, [self.header[n] for n in group], rows.start)


def _finite(values: np.ndarray, numbers: Numbers, names: list[str], top: int = 0) -> np.ndarray:
    values = numbers.without_codes(values)
    if np.isinf(values).any():
        column, row = np.argwhere(np.isinf(values))[0]
        place = f"row {top + row + 1}, column '{names[column]}'"
        raise numbers.not_a_number(place, values[column, row])
    return values


def _as_text(column: pa.Array | pa.ChunkedArray) -> list[str]:
    if pa.types.is_floating(column.type):  # a whole number, such as an ID, is written in full
        values = pc.cast(column, pa.float64()).fill_null(np.nan).to_pylist()
        return [f"{value:.0f}" if value.is_integer() else repr(value) for value in values]
    return ["" if value is None else str(value).strip() for value in column.to_pylist()]
