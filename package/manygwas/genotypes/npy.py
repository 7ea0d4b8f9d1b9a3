"""A NumPy matrix of genotypes, with samples in rows, and optional tables that label it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError, a_few
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.plink_tables import read_any_samples, read_variants
from manygwas.genotypes.source import VARIANT_SCHEMA, Block, Reading, encode_dosages, has_fractions
from manygwas.tables.ids import SampleIds
from manygwas.tables.matrix import Matrix
from manygwas.tables.reader import Reader as TableReader
from manygwas.tables.regions import CHROM

# For each label: its default, and the headings it may have.
VARIANT_COLUMNS = {
    "chrom": ("0", CHROM),
    "pos": (None, ("pos", "position", "bp")),
    "id": (".", ("id", "rsid", "snp", "variant", "variant_id")),
    "effect_allele": (".", ("effect_allele", "alt", "a1")),
    "other_allele": (".", ("other_allele", "ref", "a2")),
}


class Source:
    def __init__(self, file: GenotypeFile) -> None:
        self.file, self.matrix = file, Matrix(Path(file.path))

    def samples(self) -> SampleIds:
        if self.file.samples is None:
            rows = list(range(1, self.matrix.shape[0] + 1))
            return SampleIds(self.matrix.path, "row", list(map(str, rows)), rows, by_position=True)
        path = Path(self.file.samples)
        samples = read_any_samples(path)
        self._require_fit(path, len(samples.ids), 0)
        return samples

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        count = self.matrix.shape[1]
        labels: dict[str, list] = {"id": [f"variant{number + 1}" for number in range(count)]}
        if self.file.variants is not None:
            path = Path(self.file.variants)
            if {".bim", ".pvar"} & set(path.suffixes):
                tables = list(read_variants(path, split_alleles=False))
                self._require_fit(path, sum(map(len, tables)), 1)
                yield from tables
                return
            labels = _read_labels(path)
            self._require_fit(path, len(next(iter(labels.values()))), 1)
        columns = [
            labels.get(name, [default] * count if default else range(1, count + 1))
            for name, (default, _) in VARIANT_COLUMNS.items()
        ]
        yield pa.table([*columns, np.arange(count), np.ones(count, int)], schema=VARIANT_SCHEMA)

    def records(self) -> int:
        return self.matrix.shape[1]

    def has_dosages(self) -> bool:
        if self.matrix.dtype.kind != "f":
            return False
        along = int(self.matrix.fortran)  # the axis whose slices are contiguous
        step = max(1, 2**24 // self.matrix.shape[1 - along])
        runs = (slice(start, start + step) for start in range(0, self.matrix.shape[along], step))
        pieces = ((slice(None), run) if along else (run, slice(None)) for run in runs)
        return any(has_fractions(self.matrix.read(*piece)) for piece in pieces)

    def reader(self, reading: Reading) -> "Reader":
        return Reader(self.matrix, reading)

    def _require_fit(self, table: Path, entries: int, axis: int) -> None:
        if entries != self.matrix.shape[axis]:
            raise InputError(
                f"{table} has {entries:,} entries, but {self.matrix.path} has shape "
                f"{self.matrix.shape}. The matrix needs a row a sample and a column a variant."
            )


class Reader:
    def __init__(self, matrix: Matrix, reading: Reading) -> None:
        self.matrix, self.positions, self.allocate = matrix, reading.positions, reading.allocate

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block:
        dosages = self.matrix.read(self.positions[:, None], records).T
        return encode_dosages(dosages, str(self.matrix.path), records, self.allocate)

    def close(self) -> None:
        """Nothing stays open between reads."""


def _read_labels(path: Path) -> dict[str, list]:
    known = [heading for _, headings in VARIANT_COLUMNS.values() for heading in headings]
    table = TableReader(path, known, optional_header=True)
    found = {name: table.find(*headings) for name, (_, headings) in VARIANT_COLUMNS.items()}
    columns = {name: column for name, column in found.items() if column is not None}
    if not columns:
        rows = [cells for _, cells in table.rows()]
        if not rows or any(rows[0][1:]):
            raise InputError(
                f"{path} starts with {a_few(rows[0] if rows else [])}. Give one variant ID a line, "
                f"or a header with some of {', '.join(VARIANT_COLUMNS)}."
            )
        return {"id": [cells[0] for cells in rows]}
    cells = table.read(columns.values())
    labels = {name: cells.text[column].to_pylist() for name, column in columns.items()}
    if "pos" in columns:
        positions = cells.numbers(columns["pos"])
        is_whole = (positions % 1 == 0) & (positions >= 0) & (positions < 2**40)
        cells.require(is_whole, columns["pos"], "Give a whole number for the position.")
        labels["pos"] = positions.astype(int).tolist()
    return labels
