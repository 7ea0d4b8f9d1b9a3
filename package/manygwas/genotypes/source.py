"""What every genotype format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError

if TYPE_CHECKING:  # each decoder's process imports this, and these would double its start
    from manygwas.genotypes.files import GenotypeFile
    from manygwas.tables.ids import SampleIds

LABELS = ("chrom", "pos", "id", "effect_allele", "other_allele")
# A variant is one allele of one record. Only its reader knows what `record` counts.
VARIANT_SCHEMA = pa.schema(
    [(name, pa.int64() if name == "pos" else pa.string()) for name in LABELS]
    + [("record", pa.int64()), ("allele", pa.int16())]
)

# Dosages of no known precision are rounded to this, about what a float32 holds.
FLOAT_UNIT = 2**22
# How far float32 arithmetic in a decoder may leave a dosage from its stored value.
DECODING_ERROR = 5e-7

# Gives that many bytes, such as in pinned or shared memory.
Allocator = Callable[[int], np.ndarray]


def new_bytes(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


@dataclass(frozen=True)
class Block:
    """Genotypes (variants, samples) as the integers that files hold them in."""

    # Rows are padded with zeros to a multiple of 8, as the product wants, which saves it a copy.
    # A missing call is negative, or 65535 in uint16, which is the same bits as -1.
    padded: np.ndarray
    samples: int
    unit: int  # the code for one copy of the effect allele
    unrounded: np.ndarray | None = None  # the dosages, where the codes only approximate them
    # 1 where haploid, if the file says who is. A single row stands for every variant.
    haploid: np.ndarray | None = None

    @staticmethod
    def empty(variants: int, samples: int, unit: int, allocate: Allocator = new_bytes) -> "Block":
        """Of the narrowest type for the unit. A .pgen's dosages fit 16 bits only without a sign."""
        kind = np.min_scalar_type(-2 * unit - 1)
        if kind.itemsize > 2 and 2 * unit < 2**16 - 1:
            kind = np.dtype(np.uint16)
        width = -(-samples // 8) * 8
        padded = allocate(variants * width * kind.itemsize).view(kind).reshape(variants, width)
        padded[:, samples:] = 0
        return Block(padded, samples, unit)

    def __len__(self) -> int:
        return len(self.padded)

    def __getitem__(self, variants: slice | np.ndarray) -> "Block":
        unrounded, haploid = self.unrounded, self.haploid
        return Block(
            self.padded[variants],
            self.samples,
            self.unit,
            None if unrounded is None else unrounded[variants],
            haploid if haploid is None or len(haploid) == 1 else haploid[variants],
        )

    def checksums(self) -> np.ndarray:
        return row_checksums(self.padded.view(np.uint8))

    @cached_property
    def signed(self) -> np.ndarray:
        """`padded`, in a type that makes every missing call negative."""
        return _signed(self.padded)

    @property
    def codes(self) -> np.ndarray:
        """Negative where the call is missing."""
        codes = self.signed[:, : self.samples]
        codes.flags.writeable &= self.signed is self.padded  # a copy's changes would be lost
        return codes

    def dosages(self, variants: np.ndarray) -> np.ndarray:
        """Of some variants, in float64, with NaN for a missing call."""
        codes = _signed(self.padded[variants, : self.samples])
        values = codes / self.unit if self.unrounded is None else self.unrounded[variants]
        return np.where(codes < 0, np.nan, values.astype(np.float64))


def _signed(codes: np.ndarray) -> np.ndarray:
    if codes.dtype != np.uint16:
        return codes
    return np.subtract(codes + np.uint16(1), 1, dtype=np.int32)  # 65535 goes round to 0


def row_checksums(rows: np.ndarray) -> np.ndarray:
    """Of rows of bytes. A weighted sum of words is several times faster than a CRC."""
    whole, weights = rows.shape[1] // 8 * 8, _odd_weights(rows.shape[1] // 8 + 8)
    words, rest = rows[:, :whole].view(np.uint64), rows[:, whole:]
    return np.einsum("ij,j->i", words, weights[:-8]) + rest @ weights[-8:][: rest.shape[1]]


@cache
def _odd_weights(count: int) -> np.ndarray:
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


@dataclass(frozen=True)
class Reading:
    """What a reader is opened for."""

    positions: np.ndarray  # the wanted samples' places in the file, in increasing order
    notes: Path
    has_dosages: bool  # as indexing found, since finding out may take a pass through the file
    allocate: Allocator = new_bytes  # gives each block its memory
    packed: bool = False  # whether PLINK's hard calls should come as a `PackedBlock`


class Reader(Protocol):
    """Decodes a fixed subset of the samples. Each thread needs its own."""

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block: ...

    def close(self) -> None: ...


class Source(Protocol):
    """A genotype file. `notes` is a folder where indexing may leave files for the readers."""

    def samples(self) -> "SampleIds": ...

    def variants(self, notes: Path) -> Iterator[pa.Table]:
        """Every variant in file order. Refuses a file that is damaged or misfits its tables."""

    def records(self) -> int:
        """From its header or its size alone."""

    def has_dosages(self) -> bool: ...

    def reader(self, reading: Reading) -> Any:
        """A `Reader`, or its like that gives packed blocks."""


_MODULES = {".bed": "plink", ".pgen": "plink", ".bgen": "bgen", ".npy": "npy"}


def open_source(file: "GenotypeFile") -> Source:
    """Each format's library is imported only when it is needed."""
    module = "converted.source" if file.needs_conversion else _MODULES[Path(file.path).suffix]
    return import_module(f"manygwas.genotypes.{module}").Source(file)


def runs_of(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each run of equal values: the value, and where the run is."""
    starts = np.flatnonzero(np.diff(values, prepend=values[:1] - 1)).tolist()
    for start, stop in pairwise([*starts, len(values)]):
        yield int(values[start]), slice(start, stop)


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values > np.floor(values)).any())


def encode_dosages(
    dosages: np.ndarray, name: str, variants: np.ndarray, allocate: Allocator = new_bytes
) -> Block:
    """A block from a user's numbers between 0 and 2, where NaN, -1 and -9 are missing."""
    missing = np.isnan(dosages) | (dosages == -1) | (dosages == -9)
    wrong = ~missing & ((dosages < 0) | (dosages > 2 + DECODING_ERROR))
    if wrong.any():
        row, sample = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}: variant {variants[row] + 1} has the value {dosages[row, sample]}. Genotypes "
            "count copies of an allele, from 0 to 2, with NaN, -1 or -9 for a missing call."
        )
    if has_fractions(dosages):
        return fixed_point(np.where(missing, np.nan, dosages.astype(np.float64)), allocate)
    block = Block.empty(len(dosages), dosages.shape[1], 1, allocate)
    block.codes[:] = np.where(missing, np.int8(-1), dosages)
    return block


def fixed_point(dosages: np.ndarray, allocate: Allocator = new_bytes) -> Block:
    """Dosages of no known precision, with NaN for missing."""
    block = Block.empty(len(dosages), dosages.shape[1], FLOAT_UNIT, allocate)
    for row, codes in zip(dosages, block.codes, strict=True):
        quantise(row, FLOAT_UNIT, codes)
    return Block(block.padded, block.samples, FLOAT_UNIT, dosages)


def quantise(dosages: np.ndarray, unit: int, codes: np.ndarray) -> bool:
    """Fill in one variant's codes, and say whether they hold its dosages exactly."""
    scaled = dosages * unit
    rounded = np.rint(scaled)
    scaled -= rounded
    worst = np.abs(scaled, out=scaled).max()
    if np.isnan(worst):
        worst = np.fmax.reduce(scaled)
        np.fmax(rounded, -1, out=rounded)  # NaN becomes -1
    codes[:] = rounded
    return not worst > DECODING_ERROR * unit
