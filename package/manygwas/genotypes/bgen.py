"""BGEN 1.1 to 1.3: its samples, its index, and the choice of a decoder."""

import itertools
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.genotypes.bgen_decoders import LibraryReader
from manygwas.genotypes.bgen_layout import BgenFile, Record
from manygwas.genotypes.bgen_usual import UsualReader
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.isolated import IsolatedReader
from manygwas.genotypes.source import VARIANT_SCHEMA, Block, Reading
from manygwas.kernels.compiled import library
from manygwas.system.progress import Progress
from manygwas.tables.ids import SEXES, SampleIds
from manygwas.tables.reader import Reader

logger = logging.getLogger(__name__)

MARKS_HAPLOIDS = "marks_haploids"
CHECKED_INDEX_ROWS = 256
BGI_COLUMNS = (
    "file_start_position, rsid, chromosome, position, allele1, allele2, size_in_bytes, "
    "number_of_alleles"
)


class Source:
    def __init__(self, file: GenotypeFile) -> None:
        self.file, self.path = file, Path(file.path)

    def samples(self) -> SampleIds:
        with self._open() as bgen:
            embedded, count = bgen.embedded_ids(), bgen.samples
        if self.file.samples is None:
            if embedded is None:
                raise InputError(
                    f"{self.path} holds no sample IDs, and there is no .sample file beside it. "
                    "Name that file in genotypes.sample."
                )
            return SampleIds(self.path, "place", embedded, list(range(1, count + 1)))
        listed = _read_sample_file(Path(self.file.samples))
        # Placeholders, as in UK Biobank, differ from the real IDs; the same IDs must line up.
        joined = list(map("_".join, zip(listed.families, listed.ids, strict=False)))
        shuffled = embedded is not None and any(
            _out_of_order(embedded, names) for names in (listed.ids, joined)
        )
        if len(listed.ids) != count or shuffled:
            problem = "in another order" if shuffled else f"where it has {count:,}"
            raise InputError(
                f"{listed.path} does not fit {self.path}: it lists {len(listed.ids):,} samples "
                f"{problem}. Give genotypes.sample the file that came with these genotypes."
            )
        return listed

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        with self._open() as bgen:
            indexed = (_indexed(bgen, row) for row in self._index_rows())
            records = indexed if self._index_fits(bgen) else _walk(bgen)
            progress = Progress(f"variants of {self.path.name} indexed", bgen.records)
            while batch := list(itertools.islice(records, 2**16)):
                rows = [
                    (one.chrom, one.position, one.name, allele, one.alleles[0], one.start, number)
                    for one in batch
                    for number, allele in enumerate(one.alleles[1:] or ["."], 1)
                ]
                yield pa.table(list(map(list, zip(*rows, strict=True))), schema=VARIANT_SCHEMA)
                names = {r.chrom for r in batch}
                names = {name for name in names if chromosome_name(name, 22) == "X"}
                on_x = [record for record in batch if record.chrom in names]
                if on_x and bgen.has_haploids(bgen.record(on_x[len(on_x) // 2].start)):
                    (notes / MARKS_HAPLOIDS).touch()
                progress.advance(len(batch))

    def records(self) -> int:
        with self._open() as bgen:
            return bgen.records

    def has_dosages(self) -> bool:
        return True

    def reader(self, reading: Reading) -> "BgenReader":
        return BgenReader(self.path, self.file.reader, reading)

    @contextmanager
    def _open(self) -> Iterator[BgenFile]:
        with self.path.open("rb", buffering=4096) as stream:
            yield BgenFile(self.path, stream)

    def _index_rows(self) -> Iterator[tuple]:
        address = Path(f"{self.path}.bgi").absolute().as_uri() + "?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as index:
            yield from index.execute(f"SELECT {BGI_COLUMNS} FROM Variant ORDER BY 1")

    def _index_fits(self, bgen: BgenFile) -> bool:
        """Whether a .bgi, which saves a walk through the file, accounts for its every byte."""
        if not Path(f"{self.path}.bgi").is_file():
            return False
        end, count, stride = bgen.first_record, 0, max(1, bgen.records // CHECKED_INDEX_ROWS)
        try:
            for row in self._index_rows():
                if row[0] != end:
                    break
                if count % stride == 0 and _indexed(bgen, row) != bgen.record(end):
                    break
                end, count = end + row[6], count + 1
        except (sqlite3.Error, InputError, TypeError):
            count = -1
        fits = (end, count) == (bgen.size, bgen.records)
        if not fits:
            logger.info(f"{self.path}.bgi does not describe {self.path.name}, so it is not used")
        return fits


class BgenReader:
    """The compiled decoder runs in the caller's thread. NumPy and the libraries hold Python's lock
    too much for threads to scale, so they run in a process, which starts only if it is needed."""

    def __init__(self, path: Path, package: str, reading: Reading) -> None:
        self.path, self.allocate, code = path, reading.allocate, library.for_decoding()
        wanted = reading.positions, (reading.notes / MARKS_HAPLOIDS).exists()
        is_direct = package == "bgen"  # whoever asks for bgen-reader gets it for every variant
        self._arguments = path, package, is_direct and not code, *wanted
        with ExitStack() as stack:
            file = BgenFile(path, stack.enter_context(path.open("rb")))
            self._usual = UsualReader(file, *wanted, code) if is_direct and code else None
            self._open = stack.pop_all()

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block:
        block = self._usual.read(records, self.allocate) if self._usual else None
        return self._isolated.read(records, alleles) if block is None else block

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _isolated(self) -> IsolatedReader:
        reader = IsolatedReader(self.path, LibraryReader, self._arguments, self.allocate)
        return self._open.enter_context(closing(reader))


def _out_of_order(embedded: list[str], names: list[str]) -> bool:
    """Placeholders that only count the samples may coincide with a few real IDs, but not most."""
    known = set(embedded)
    shared = [
        ours == theirs for ours, theirs in zip(embedded, names, strict=False) if theirs in known
    ]
    return 2 * len(shared) > len(embedded) and not all(shared)


def _indexed(bgen: BgenFile, row: tuple) -> Record:
    start, rsid, chrom, position, first, second, size, alleles = row
    if alleles != 2 or rsid in (None, "", "."):  # the index lacks further alleles and names
        return bgen.record(start)
    return Record(start, rsid, chrom, position, [first, second], 0, start + size)


def _walk(bgen: BgenFile) -> Iterator[Record]:
    start = bgen.first_record
    for _ in range(bgen.records):
        record = bgen.record(start)
        yield record
        start = record.end
    if start != bgen.size:
        raise bgen.damaged(f"it goes on after the {bgen.records:,} variants that its header counts")


def _read_sample_file(path: Path) -> SampleIds:
    """Oxford's format: a header, a row of column types, then ID_1 and ID_2, or a single ID."""
    rows = list(Reader(path, optional_header=True).rows())
    header = [cell.lower() for cell in rows[0][1]] if rows else []
    if len(rows) < 2 or rows[1][1][0] != "0":
        raise InputError(
            f"{path} is not a .sample file. It needs a header such as 'ID_1 ID_2 missing', then a "
            "line of column types such as '0 0 0', then a line for each sample."
        )
    two_ids = len(header) > 1 and header[1] != "missing" and rows[1][1][1:2] == ["0"]
    samples = SampleIds(path)
    for number, cells in rows[2:]:
        if len(cells) != len(header):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells where the header has {len(header)}. "
                "Restore the file that came with the genotypes."
            )
        samples.ids.append(cells[two_ids])
        samples.places.append(number)
        samples.families.extend(cells[:two_ids])
        if "sex" in header:
            samples.sexes.append(SEXES.get(cells[header.index("sex")].lower(), ""))
    return samples
