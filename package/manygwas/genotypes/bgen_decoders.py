"""BGEN genotypes without the compiled decoder: by NumPy, or through either of two libraries."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.bgen_layout import BgenFile
from manygwas.genotypes.bgen_usual import UsualReader
from manygwas.genotypes.haploids import Haploids
from manygwas.genotypes.source import Allocator, Block, fixed_point, quantise

# What 8-bit and 16-bit probabilities count in. Any other depth is kept as it was decoded.
UNITS = (255, 65535)
LIBRARY_ERRORS = (ValueError, RuntimeError, IndexError, MemoryError)


class BgenPackage:
    def __init__(self, file: BgenFile) -> None:
        import bgen

        self.file, self._reader = file, bgen.BgenReader(file.path)
        # The package seeks by its own index only. Its recipe for copying a variant takes any
        # offset, which lets every shard use the index that the workflow made once.
        with warnings.catch_warnings(action="ignore"):
            self._make, (self._stream, _, *self._format) = next(self._reader).__reduce__()

    def decode(self, start: int, allele: int) -> tuple[np.ndarray, np.ndarray]:
        """An allele's copies in each sample, NaN if missing, and each sample's ploidy."""
        variant: Any = self._make(self._stream, start, *self._format)
        alleles = len(variant.alleles)
        if alleles == 2 and self.file.layout == 2:
            return variant.alt_dosage, variant.ploidy
        probabilities = variant.probabilities
        copies = _copies(probabilities, variant.is_phased, variant.ploidy, alleles, allele)
        return copies, variant.ploidy


class BgenReaderCore:
    """cbgen, which decodes for bgen-reader. The layer above it writes an index beside the data."""

    def __init__(self, file: BgenFile) -> None:
        if file.layout == 1 or not file.compression:
            raise InputError(
                f"{file.path} is BGEN 1.1 or uncompressed, which bgen-reader cannot read. "
                "Set genotypes.reader: bgen."
            )
        try:
            # On import it makes a cache folder, in a home that may be read-only.
            with tempfile.TemporaryDirectory() as os.environ["BGEN_CACHE_HOME"]:
                import cbgen
        except ImportError:
            raise InputError(
                "genotypes.reader is bgen-reader, which is not installed. Install it with "
                "`pip install bgen-reader`, or set genotypes.reader: bgen."
            ) from None
        self.file, self._reader = file, cbgen.bgen_file(file.path)

    def decode(self, start: int, allele: int) -> tuple[np.ndarray, np.ndarray]:
        record = self.file.record(start)
        found = self._reader.read_genotype(record.data)
        copies = _copies(found.probability, found.phased, found.ploidy, len(record.alleles), allele)
        return np.where(found.missing, np.nan, copies), found.ploidy


def _copies(
    probabilities: np.ndarray, phased: bool, ploidy: np.ndarray, alleles: int, allele: int
) -> np.ndarray:
    """The expected count of one allele. Rows of haploid samples are padded at their end."""
    if allele >= alleles:  # a record with a single allele
        return np.zeros(len(ploidy))
    probabilities = probabilities.astype(np.float64)
    single = probabilities[:, allele]
    if ploidy.max() < 2:
        return single
    if phased:
        return np.where(ploidy == 2, single + probabilities[:, alleles + allele], single)
    counts = [(a == allele) + (b == allele) for b in range(alleles) for a in range(b + 1)]
    pairs = probabilities[:, : len(counts)]
    with np.errstate(invalid="ignore"):  # BGEN 1.1 lets them sum to less than 1, or to 0 if missing
        return np.where(ploidy == 2, pairs @ counts / pairs.sum(axis=1), single)


class _Malformed(logging.Handler):
    """The bgen package only logs that a variant's probabilities exceed 1, and carries on."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(record.getMessage())


class LibraryReader:
    """For a process of its own, whose end closes the file."""

    def __init__(
        self, path: Path, library: str, try_usual: bool, positions: np.ndarray, marks_haploids: bool
    ) -> None:
        self.file, self.library = BgenFile(path, path.open("rb")), library
        self.positions, self.marks_haploids = positions, marks_haploids
        self.subset = positions if len(positions) < self.file.samples else slice(None)
        self._usual = UsualReader(self.file, positions, marks_haploids, None) if try_usual else None

    def read(self, records: np.ndarray, alleles: np.ndarray, allocate: Allocator) -> Block:
        """In the first unit that holds every variant, each rounded while it is in the cache."""
        if self._usual and (usual := self._usual.read(records, allocate)) is not None:
            return usual
        haploids = Haploids(len(records), self.positions, self.marks_haploids)

        def dosages() -> Iterator[np.ndarray]:
            for row, wanted in enumerate(zip(records.tolist(), alleles.tolist(), strict=True)):
                copies, ploidy = self._decode(*wanted)
                if ploidy.min() < 2:
                    haploids.mark(np.array([row]), ploidy[None] == 1)
                    ploidy = ploidy[self.subset]
                    copies = copies * np.array([np.nan, 2, 1], np.float32)[ploidy]
                yield copies

        for unit in UNITS:
            block = Block.empty(len(records), len(self.positions), unit, allocate)
            if all(map(quantise, dosages(), repeat(unit), block.codes)):
                break
        else:
            block = fixed_point(np.stack(list(dosages())), allocate)
        return replace(block, haploid=haploids.marks())

    @cached_property
    def _decoder(self) -> BgenPackage | BgenReaderCore:
        logging.getLogger().addHandler(_Malformed(logging.WARNING))
        try:
            return (BgenPackage if self.library == "bgen" else BgenReaderCore)(self.file)
        except InputError:
            raise
        except LIBRARY_ERRORS as error:
            raise self.file.damaged(str(error)) from None

    def _decode(self, start: int, allele: int) -> tuple[np.ndarray, np.ndarray]:
        """The wanted samples' copies, and every sample's ploidy."""
        decoder = self._decoder
        try:
            copies, ploidy = decoder.decode(start, allele)
            if (most := ploidy.max()) > 2:
                raise ValueError(f"it has ploidy {most}, and only 1 and 2 are supported")
        except LIBRARY_ERRORS as error:
            raise self.file.undecodable(start, str(error)) from None
        return copies[self.subset].astype(np.float32, copy=False), ploidy
