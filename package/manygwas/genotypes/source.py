"""What every genotype format provides."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError
from manygwas.genotypes.files import GenotypeFile
from manygwas.tables.ids import SampleIds

LABELS = ("chrom", "pos", "id", "effect_allele", "other_allele")
# A variant is one allele of one record. Only its reader knows what `record` counts.
VARIANT_SCHEMA = pa.schema(
    [(name, pa.int64() if name == "pos" else pa.string()) for name in LABELS]
    + [("record", pa.int64()), ("allele", pa.int16())]
)

# Dosages of no known precision are kept to 2**-21, about that of a float32.
FLOAT_UNIT = 2**21


@dataclass(frozen=True)
class Block:
    """Genotypes as the integers that files hold them in."""

    # Rows are padded with zeros to a multiple of 8, as the product wants, which saves it a copy.
    padded: np.ndarray  # int8 if unit is 1, else int32; negative where the call is missing
    samples: int
    unit: int  # the code for one copy of the effect allele

    @staticmethod
    def empty(variants: int, samples: int, unit: int) -> "Block":
        padded = np.empty((variants, -(-samples // 8) * 8), np.int8 if unit == 1 else np.int32)
        padded[:, samples:] = 0
        return Block(padded, samples, unit)

    @property
    def codes(self) -> np.ndarray:
        """(variants, samples)"""
        return self.padded[:, : self.samples]


class Reader(Protocol):
    """Decodes a fixed subset of the samples. Each thread needs its own."""

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block: ...

    def close(self) -> None: ...


class Source(Protocol):
    """A genotype file. `notes` is a folder where indexing may leave files for the readers."""

    def samples(self) -> SampleIds: ...

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        """Every variant in file order. Refuses a file that is damaged or misfits its tables."""

    def unit(self) -> int: ...

    def reader(self, positions: np.ndarray, unit: int, notes: Path) -> Reader:
        """`positions` are the wanted samples' places in the file, in increasing order."""


_MODULES = {".bed": "plink", ".pgen": "plink"}


def open_source(file: GenotypeFile) -> Source:
    """Each format's library is imported only when it is needed."""
    return import_module(f"manygwas.genotypes.{_MODULES[Path(file.path).suffix]}").Source(file)


def unit_of(dosages: np.ndarray) -> int:
    """1 for a matrix of hard calls, else the unit that keeps its fractions."""
    if dosages.dtype.kind == "f":
        rows = max(1, 2**22 // max(1, dosages.shape[1]))
        for start in range(0, len(dosages), rows):
            run = dosages[start : start + rows]
            if (run > np.floor(run)).any():
                return FLOAT_UNIT
    return 1


def encode_dosages(dosages: np.ndarray, unit: int, name: str, first_variant: int) -> Block:
    """A block from numbers (variants, samples) between 0 and 2; NaN, -1 and -9 are missing."""
    missing = np.isnan(dosages) | (dosages == -1) | (dosages == -9)
    wrong = ~missing & ((dosages < 0) | (dosages > 2))
    if wrong.any():
        variant, sample = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}: variant {first_variant + variant + 1} has the value "
            f"{dosages[variant, sample]}. Genotypes count copies of an allele, from 0 to 2, with "
            "NaN, -1 or -9 for a missing call."
        )
    codes = dosages if unit == 1 else np.rint(dosages.astype(np.float64) * unit)
    block = Block.empty(len(dosages), dosages.shape[1], unit)
    block.codes[:] = np.where(missing, np.int8(-1), codes)
    return block
