"""The genotypes of a .pgen, by the compiled decoder where it applies and else through pgenlib."""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.packed import PackedBlock, pack
from manygwas.genotypes.plink_headers import (
    MULTIALLELIC_BIT,
    RECORDS_PER_BLOCK,
    IndexBlock,
    read_header,
    read_index_block,
)
from manygwas.genotypes.source import Block, Reading, runs_of
from manygwas.genotypes.subset import copy_steps
from manygwas.kernels.compiled import library

DOSAGE_UNIT = 2**14
ALLELE_OFFSETS = "allele_offsets.npy"
# pgenlib's bytes and floats are narrowed this many at a time, and never a whole block's.
RUN_CODES = 2**21


def empty_block(variants: int, in_file: int, reading: Reading) -> Block | PackedBlock:
    if reading.packed:
        return PackedBlock.empty(variants, in_file, reading.positions, reading.allocate)
    unit = DOSAGE_UNIT if reading.has_dosages else 1
    return Block.empty(variants, len(reading.positions), unit, reading.allocate)


def rows_of(block: Block | PackedBlock) -> np.ndarray:
    return block.data if isinstance(block, PackedBlock) else block.padded


class PgenReader:
    """Also reads a .bed, as pgenlib does. Packed blocks hold every sample of the file."""

    def __init__(self, path: Path, in_file: int, reading: Reading) -> None:
        self.path, self.in_file, self.reading = path, in_file, reading
        self.header, self._open = read_header(path), ExitStack()
        narrow = reading.packed or reading.has_dosages
        self._library = library.for_decoding() if narrow and self.header.has_index else None
        self._steps = copy_steps(reading.positions, in_file) if reading.has_dosages else None
        self._stream = self._open.enter_context(path.open("rb"))
        self._index: dict[int, IndexBlock] = {}

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block | PackedBlock:
        block = empty_block(len(records), self.in_file, self.reading)
        self.fill(records, alleles, rows_of(block))
        return block

    def fill(self, records: np.ndarray, alleles: np.ndarray, rows: np.ndarray) -> None:
        left = np.arange(len(records))
        if self._library:
            left = left[self._decode(self._library, records, rows) | (alleles != 1)]
        for allele, run in runs_of(alleles[left]):
            if self.reading.packed or self.reading.has_dosages:
                self._narrow(records, allele, left[run], rows)
            else:  # so all are left
                self._through_pgenlib(records[run], allele, rows[run])

    def close(self) -> None:
        self._open.close()

    def _decode(self, code: library.Library, records: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fill the rows of biallelic records, and mark the others."""
        header = self.header
        if header.samples != self.in_file or (records >= header.records).any():
            raise InputError(f"{self.path} has changed since it was indexed. Run again.")
        numbers, places = np.divmod(records.astype(np.int64), RECORDS_PER_BLOCK)
        wanted = 0 if self.reading.packed else len(self.reading.positions)
        multiallelic = np.empty(len(records), bool)
        for number, run in runs_of(numbers):
            index, some = self._index_block(number), places[run]
            done = code.call(
                "read_pgen",
                *(self._stream.fileno(), index.kinds, index.offsets, index.longest),
                *(some, len(some), self.in_file, self._steps, wanted),
                *(rows[run], rows.strides[0]),
            )
            if library.checked(done, self.path) < len(some):
                raise self._damaged(f"variant {records[run][done] + 1:,}")
            multiallelic[run] = index.kinds[some] & MULTIALLELIC_BIT
        return multiallelic

    def _index_block(self, number: int) -> IndexBlock:
        if number not in self._index:
            self._index = {number: read_index_block(self._stream, self.header, number)}
        return self._index[number]

    def _narrow(self, records: np.ndarray, allele: int, run: np.ndarray, rows: np.ndarray) -> None:
        """Fill the rows that `run` numbers, from pgenlib's wider values."""
        packed = self.reading.packed
        samples = self.in_file if packed else len(self.reading.positions)
        height = min(len(run), max(1, RUN_CODES // samples))
        buffer = np.empty((height, samples), np.int8 if packed else np.float32)
        for some in np.split(run, range(height, len(run), height)):
            values = buffer[: len(some)]
            self._through_pgenlib(records[some], allele, values)
            if packed:
                rows[some] = pack(values)
                continue
            if values.max() > 2:
                row = some[values.max(axis=1).argmax()]
                raise self._damaged(f"variant {records[row] + 1:,} (a dosage is above 2)")
            values *= DOSAGE_UNIT
            rows[some, :samples] = values.astype(np.int32).clip(-1)  # -1 goes round to 65535

    def _through_pgenlib(self, records: np.ndarray, allele: int, values: np.ndarray) -> None:
        pgen = self._pgenlib
        decode = pgen.read_list if values.dtype == np.int8 else pgen.read_dosages_list
        try:
            decode(records.astype(np.uint32), values, allele)
        except RuntimeError as error:
            place = f"variants {records[0] + 1:,} to {records[-1] + 1:,}"
            raise self._damaged(f"{place} (pgenlib: {str(error).strip()})") from None

    @cached_property
    def _pgenlib(self) -> Any:
        """Opened only if it is needed, since it loads the whole index under Python's lock."""
        import pgenlib

        positions, offsets = self.reading.positions, self.reading.notes / ALLELE_OFFSETS
        every = self.reading.packed or len(positions) == self.in_file
        try:
            pgen = pgenlib.PgenReader(
                os.fsencode(self.path),
                raw_sample_ct=self.in_file,
                sample_subset=None if every else positions.astype(np.uint32),
                allele_idx_offsets=np.load(offsets) if offsets.exists() else None,
            )
        except RuntimeError as error:
            raise self._damaged(f"its header (pgenlib: {str(error).strip()})") from None
        self._open.callback(pgen.close)
        return pgen

    def _damaged(self, place: str) -> InputError:
        return InputError(
            f"{self.path} cannot be decoded in {place}. "
            "Check it with plink2 --validate, and copy it again if it is damaged."
        )
