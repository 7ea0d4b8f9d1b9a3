"""Relationship matrices as other programs have them: GEMMA's text, and GCTA's files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.cohort.sparse_matrix import SparseMatrix, as_pairs
from manygwas.errors import InputError
from manygwas.tables.ids import SampleIds
from manygwas.tables.reader import Reader

# Both are shares of the mean diagonal. Rounding and missing calls leave eigenvalues below 0.
MOST_ASYMMETRY, MOST_NEGATIVE = 1e-4, 0.05
SAME_ORDER = "list its rows' samples, one a line, in `mixed.kinship_samples: FILE`"


def read_dense(path: Path, samples: SampleIds, rows: np.ndarray) -> np.ndarray:
    """Some rows, in increasing order, and the same columns, of a matrix of these samples."""
    is_binary = path.suffix == ".bin"
    matrix = (_triangle if is_binary else _square)(path, samples, rows)
    for row, values in enumerate(matrix):
        if not np.isfinite(values).all():
            column = rows[np.isfinite(values).argmin()]
            raise InputError(
                f"{path} has no number in row {rows[row] + 1}, column {column + 1}. Make the "
                "matrix again, or leave that sample out with `samples.remove: FILE`."
            )
    require_diagonal(path, matrix.diagonal(), rows)
    most = MOST_ASYMMETRY * matrix.diagonal().mean()
    for row in range(0 if is_binary else len(matrix)):
        if (gaps := np.abs(matrix[row, :row] - matrix[:row, row]) > most).any():
            first, second = rows[[row, column := gaps.argmax()]] + 1
            raise InputError(
                f"{path} is not symmetric: row {first}, column {second} has "
                f"{matrix[row, column]:.6g}, and row {second}, column {first} has "
                f"{matrix[column, row]:.6g}. Give both halves, with rows and columns in one order."
            )
        matrix[:row, row] = matrix[row, :row]
    return matrix


def read_sparse(path: Path, samples: SampleIds) -> SparseMatrix:
    """GCTA's .grm.sp: a row, a column and a value on each line. A pair may come both ways."""
    reader, count = Reader(path, optional_header=True), len(samples.ids)
    lines, cells = list[int](), list[str]()
    for line, row in reader.rows():
        if len(row) < 3 or any(row[3:]):
            raise InputError(
                f"{path}, line {line}: a .grm.sp has a row, a column and a value on each line, and "
                "no header. Make it with gcta64 --make-bK-sparse, or set `mixed.kinship: sparse`."
            )
        lines.append(line)
        cells += row[:3]
    text = pa.array(cells, pa.string())
    table = reader.numbers.parse(text, lambda n: reader.place(lines[n // 3], n % 3)).reshape(-1, 3)
    reader.numbers.finish()
    wrong = ~np.isin(table[:, :2], np.arange(count)).all(axis=1) | np.isnan(table[:, 2])
    if wrong.any():
        shown = cells[3 * (first := int(wrong.argmax())) :][:3]
        raise InputError(
            f"{path}, line {lines[first]} reads '{' '.join(shown)[:60]}', but needs a value after "
            f"a row and a column from 0 to {count - 1:,}, since {samples.path} has {count:,} "
            "samples. Use the list that was written with it."
        )
    pairs = as_pairs(table[:, 0], table[:, 1], table[:, 2])
    pairs = pairs[order := np.lexsort((pairs["second"], pairs["first"]))]
    again = (np.diff(pairs["first"]) == 0) & (np.diff(pairs["second"]) == 0)
    if (wrong := again & (np.abs(np.diff(pairs["value"])) > MOST_ASYMMETRY)).any():
        both = (lines[n] for n in order[wrong.argmax() :][:2])
        raise InputError(
            f"{path} is not symmetric: lines {' and '.join(map(str, both))} give one pair two "
            "values. Keep one of them."
        )
    pairs, diagonal = np.delete(pairs, np.flatnonzero(again)), np.zeros(count)
    is_own = pairs["first"] == pairs["second"]
    diagonal[pairs["first"][is_own]] = pairs["value"][is_own]
    return SparseMatrix(pairs[~is_own & (pairs["value"] != 0)], diagonal)


def require_diagonal(path: Path, diagonal: np.ndarray, rows: np.ndarray) -> None:
    if not (diagonal > 0).all():
        row = int((diagonal > 0).argmin())
        raise InputError(
            f"{path} is not positive definite: sample {rows[row] + 1} of its list has "
            f"{diagonal[row]:.6g} on the diagonal, or nothing. Give a matrix of relationships, and "
            "not of distances, with each sample's own."
        )


def not_positive(path: Path, lowest: float, where: str = "") -> InputError:
    return InputError(
        f"{path} is not positive definite: {where}it has an eigenvalue of {lowest:.3g} times its "
        "mean diagonal, so it is no covariance. Make it again from one set of variants, or set "
        "`mixed.kinship: dense` or `sparse` to have it made."
    )


def _triangle(path: Path, samples: SampleIds, rows: np.ndarray) -> np.ndarray:
    """The lower one, row by row, in float32."""
    count, size = len(samples.ids), path.stat().st_size
    if path.name.endswith(".N.bin"):
        raise InputError(f"{path} holds counts of variants. Name the .grm.bin beside it.")
    if size != 2 * count * (count + 1):
        raise InputError(
            f"{path} has {size:,} bytes, and a .grm.bin of the {count:,} samples in "
            f"{samples.path} has {2 * count * (count + 1):,}. Use the list that was written with "
            "it, or copy it again."
        )
    values, matrix = np.memmap(path, "<f4", "r"), np.empty((len(rows), len(rows)), np.float32)
    for place, row in enumerate(rows.tolist()):
        own = values[row * (row + 1) // 2 + rows[: place + 1]]
        matrix[place, : place + 1] = matrix[: place + 1, place] = own
    return matrix


def _square(path: Path, samples: SampleIds, rows: np.ndarray) -> np.ndarray:
    matrix, count = np.empty((len(rows), len(rows)), np.float32), len(samples.ids)
    places, found = dict(zip(rows.tolist(), range(len(rows)), strict=True)), 0
    for line, values in _lines(path):
        if len(values) != count:
            raise InputError(
                f"{path}, line {line}: {len(values):,} values, where {samples.path} has {count:,} "
                "samples. A matrix in text is square, with a row and a column for each, in that "
                f"order, and no names. If it is of other samples, {SAME_ORDER}."
            )
        if found in places:
            matrix[places[found]] = values[rows]
        found += 1
    if found != count:
        raise InputError(
            f"{path} has {found:,} rows, where {samples.path} has {count:,} samples. Remove any "
            "line of names. If the file is cut short, copy it again."
        )
    return matrix


def _lines(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    reader = Reader(path, optional_header=True)
    for number, (line, cells) in enumerate(reader.rows()):
        while not cells[-1]:
            cells.pop()
        if number == 0 and not reader.numbers.look_like_numbers(cells[:2]).all():
            raise InputError(
                f"{path}, line {line} starts with '{' '.join(cells[:2])[:40]}', and a matrix holds "
                f"only numbers. Save it without the names of rows and columns, and {SAME_ORDER}."
            )
        place = partial(reader.place, line)
        yield line, reader.numbers.parse(pa.array(cells, pa.string()), place)
    reader.numbers.finish()


def write_dense(stem: Path, form: str, matrix: np.ndarray, ids: SampleIds, variants: int) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if form == "gemma":
        np.savetxt(stem.with_suffix(".txt"), matrix, "%.9g", "\t")
        return _write_ids(stem.with_suffix(".txt.id"), ids)
    paths = stem.with_suffix(".grm.bin"), stem.with_suffix(".grm.N.bin")
    with paths[0].open("wb") as values, paths[1].open("wb") as counts:
        for size, row in enumerate(matrix, 1):
            values.write(row[:size].astype("<f4").data)
            counts.write(np.full(size, variants, "<f4").data)
    _write_ids(stem.with_suffix(".grm.id"), ids)


def write_sparse(stem: Path, matrix: SparseMatrix, samples: SampleIds) -> None:
    """As GCTA's .grm.sp: the lower triangle, with rows and columns counted from 0."""
    everyone = np.arange(len(matrix.diagonal))
    cells = np.hstack([matrix.pairs, as_pairs(everyone, everyone, matrix.diagonal)])
    cells = np.sort(cells, order=["second", "first"])[["second", "first", "value"]]
    stem.with_suffix(".grm.sp").write_text(
        "".join("{}\t{}\t{!r}\n".format(*cell) for cell in cells.tolist())
    )
    _write_ids(stem.with_suffix(".grm.id"), samples)


def _write_ids(path: Path, samples: SampleIds) -> None:
    pairs = zip(samples.families, samples.ids, strict=True)
    path.write_text("".join(f"{family or 0}\t{name}\n" for family, name in pairs), "utf-8")
