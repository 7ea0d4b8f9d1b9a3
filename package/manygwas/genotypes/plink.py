"""PLINK's .bed and .pgen, through pgenlib."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pgenlib
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.plink_headers import BED, SAMPLE_COUNT, check_fit, read_header
from manygwas.genotypes.plink_tables import read_samples, read_variants
from manygwas.genotypes.source import Block
from manygwas.tables.ids import SampleIds

DOSAGE_UNIT = 2**14
ALLELE_OFFSETS = "allele_offsets.npy"


class Source:
    def __init__(self, file: GenotypeFile) -> None:
        self.path = Path(file.path)
        self.sample_table, self.variant_table = str(file.samples), str(file.variants)

    def samples(self) -> SampleIds:
        return read_samples(Path(self.sample_table))

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        alleles = [np.zeros(0, np.int16)]
        for table in read_variants(Path(self.variant_table), read_header(self.path).mode != BED):
            alleles.append(table["allele"].to_numpy())
            yield table
        firsts = np.flatnonzero(np.concatenate(alleles) == 1)
        variants, samples = sum(map(len, alleles)), len(self.samples().ids)
        check_fit(self.path, self.sample_table, samples, self.variant_table, len(firsts))
        (notes / SAMPLE_COUNT).write_text(str(samples))
        if len(firsts) < variants:  # without these, pgenlib adds a record's ALT alleles together
            offsets = np.append(firsts, variants) + np.arange(len(firsts) + 1)
            np.save(notes / ALLELE_OFFSETS, offsets.astype(np.uintp))

    def has_dosages(self) -> bool:
        return read_header(self.path).has_dosages

    def reader(self, positions: np.ndarray, notes: Path) -> "Reader":
        return Reader(self.path, positions, DOSAGE_UNIT if self.has_dosages() else 1, notes)


class Reader:
    def __init__(self, path: Path, positions: np.ndarray, unit: int, notes: Path) -> None:
        self.path, self.samples, self.unit = path, len(positions), unit
        in_file, offsets = int((notes / SAMPLE_COUNT).read_text()), notes / ALLELE_OFFSETS
        try:
            self.pgen = pgenlib.PgenReader(
                os.fsencode(path),
                raw_sample_ct=in_file,
                sample_subset=positions.astype(np.uint32) if len(positions) < in_file else None,
                allele_idx_offsets=np.load(offsets) if offsets.exists() else None,
            )
        except RuntimeError as error:
            raise self._damaged("its header", error) from None

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block:
        block = Block.empty(len(records), self.samples, self.unit)
        values = block.padded if self.unit == 1 else np.empty(block.codes.shape, np.float32)
        decode = self.pgen.read_list if self.unit == 1 else self.pgen.read_dosages_list
        cuts = [0, *(np.flatnonzero(np.diff(alleles)) + 1), len(records)]
        for start, stop in pairwise(cuts):
            try:
                decode(records[start:stop].astype(np.uint32), values[start:stop], alleles[start])
            except RuntimeError as error:
                place = f"variants {records[start] + 1:,} to {records[stop - 1] + 1:,}"
                raise self._damaged(place, error) from None
        if self.unit != 1:
            np.multiply(values, self.unit, out=block.codes, casting="unsafe")
        return block

    def close(self) -> None:
        self.pgen.close()

    def _damaged(self, place: str, error: Exception) -> InputError:
        return InputError(
            f"{self.path} cannot be decoded in {place} (pgenlib: {str(error).strip()}). "
            "Check it with plink2 --validate, and copy it again if it is damaged."
        )
