"""A converted file as a source. Its samples come from the user's file, the rest from the copy."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.genotypes.converted.folder import Folder, Ploidy
from manygwas.genotypes.converted.heads import COLUMNS, estimate_records, read_head
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.haploids import Haploids
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.pgen import PgenReader, empty_block, rows_of
from manygwas.genotypes.plink_headers import holds_dosages
from manygwas.genotypes.plink_tables import read_any_samples
from manygwas.genotypes.source import Block, Reading, runs_of
from manygwas.tables.ids import SampleIds


class Source:
    """Before the conversion, it can give its samples and estimates only."""

    def __init__(self, file: GenotypeFile) -> None:
        self.file, self.path, self.folder = file, Path(file.path), Folder(Path(file.converted))

    def samples(self) -> SampleIds:
        if self.file.samples:
            return read_any_samples(Path(self.file.samples))
        ids, first = read_head(self.path).samples, len(COLUMNS) + 1
        return SampleIds(self.path, "column", ids, list(range(first, first + len(ids))))

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        for part in range(len(self.folder.conversion().starts)):
            with pq.ParquetFile(self.folder.variants(part)) as table:
                for batch in table.iter_batches(2**16, use_threads=False):
                    yield pa.Table.from_batches([batch])

    def records(self) -> int:
        return estimate_records(self.path, self.file.is_vcf)

    def has_dosages(self) -> bool:
        if self.file.converted:
            parts = range(len(self.folder.conversion().starts))
            return any(holds_dosages(self.folder.genotypes(part)) for part in parts)
        return not self.file.is_vcf or "DS" in read_head(self.path).fields

    def reader(self, reading: Reading) -> "CopyReader":
        return CopyReader(self.folder, reading)


class CopyReader:
    """Of all the parts, with one open at a time."""

    def __init__(self, folder: Folder, reading: Reading) -> None:
        about, self.folder, self.reading = folder.conversion(), folder, reading
        self.samples, self.starts = about.samples, np.array(about.starts)
        self._open: dict[int, PgenReader] = {}
        self._ploidy = np.memmap(folder.ploidy, np.uint8, "r") if folder.ploidy.exists() else None

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block | PackedBlock:
        block = empty_block(len(records), self.samples, self.reading)
        for part, run in runs_of(self.starts.searchsorted(records, "right") - 1):
            if part not in self._open:
                self.close()
                self._open[part] = PgenReader(
                    self.folder.genotypes(part), self.samples, self.reading
                )
            own = records[run] - self.starts[part]
            self._open[part].fill(own, alleles[run], rows_of(block)[run])
        if self._ploidy is None or isinstance(block, PackedBlock):
            return block
        return replace(block, haploid=self._haploids(self._ploidy, records))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _haploids(self, stored: np.ndarray, records: np.ndarray) -> np.ndarray | None:
        """A VCF has the pseudoautosomal regions within X, so who is haploid varies."""
        haploids = Haploids(len(records), self.reading.positions, file_marks_them=True)
        mixed, ploidies = np.asarray(stored[: self.samples]) > 0, stored[self.samples + records]
        for ploidy, marks in ((Ploidy.MIXED, mixed), (Ploidy.HAPLOID, np.ones_like(mixed))):
            if len(rows := np.flatnonzero(ploidies == ploidy)):
                haploids.mark(rows, marks[None])
        return haploids.marks()
