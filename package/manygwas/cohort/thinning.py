"""Reading some of a file's variants, such as common ones that are spread evenly over the genome."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block
from manygwas.system.progress import Progress

MAX_ROUNDS = 16
TILE_SAMPLES = 2048

Place = tuple[str, int]  # chromosome and position
Run: TypeAlias = pa.Table | pa.RecordBatch  # of a file's index
Chromosomes = Sequence[tuple[IndexedFile, list[str]]]  # files, each with some of its chromosomes
# Gives a block's codes (variants, samples) in int8, and which of its variants are usable.
Encoder = Callable[[Block], tuple[np.ndarray, np.ndarray]]


def by_file(index: Sequence[IndexedFile], chromosomes: Iterable[tuple[int, str]]) -> Chromosomes:
    """From chromosomes with the number of the file that holds each."""
    names = defaultdict(list)
    for number, chrom in chromosomes:
        names[number].append(chrom)
    return [(index[number], own) for number, own in names.items()]


def autosomes_of(files: Iterable[IndexedFile]) -> Chromosomes:
    return [(file, list(file.autosomes)) for file in files]


def variants_on(
    file: IndexedFile, chromosomes: Iterable[str], labels: Sequence[str] = ()
) -> pa.Table:
    wanted = pc.field("chrom").isin(pa.array(chromosomes, pa.string()))
    columns = ["chrom", "pos", "record", "allele", *labels]
    table = pq.read_table(file.table, columns=columns, filters=wanted)
    return table.combine_chunks()  # or its batches could be empty


def read_runs(
    file: IndexedFile, positions: np.ndarray, runs: Iterable[Run]
) -> Iterator[tuple[Run, Block]]:
    """Each run of a file's variants, with its genotypes."""
    with closing(file.reader(positions)) as reader:
        for run in runs:
            yield run, reader.read(run["record"].to_numpy(), run["allele"].to_numpy())


def in_places(
    values: np.ndarray, positions: np.ndarray, places: np.ndarray, absent: float = -1
) -> np.ndarray:
    """(variants, samples) that were read at `positions`, for samples in any order. A place of -1
    is one that the file lacks."""
    if not np.array_equal(places, positions):
        values = values.take(np.searchsorted(positions, places), axis=1)
        values[:, places < 0] = absent
    return values


def whole_calls(block: Block, margin: float = 0.5) -> np.ndarray:
    """0, 1 or 2, and negative if missing or further than `margin` from those."""
    if block.unit == 1:
        return block.codes
    dosages = block.codes.astype(np.float32) / block.unit
    calls = np.rint(dosages)
    unsure = (block.codes < 0) | (np.abs(dosages - calls) > margin)
    return np.where(unsure, -1, calls).astype(np.int8)


def frequencies(
    calls: np.ndarray, min_maf: float, max_missing: float, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """By variant: whether it is common and well called, and its frequency. `among` marks the
    samples that count."""
    among = np.ones(calls.shape[1], bool) if among is None else among
    samples, counted = np.count_nonzero(among), np.packbits(among)
    called, one, two = (
        np.bitwise_count(np.packbits(calls >= least, axis=1) & counted).sum(axis=1, dtype=int)
        for least in range(3)
    )
    copies, alleles = one + two, (2 * called).clip(1)
    common = np.minimum(copies, alleles - copies) / alleles >= min_maf
    return common & (samples - called <= max_missing * samples), copies / alleles


def common_calls(min_maf: float, max_missing: float, margin: float = 0.5) -> Encoder:
    def encode(block: Block) -> tuple[np.ndarray, np.ndarray]:
        calls = whole_calls(block, margin)
        return calls, frequencies(calls, min_maf, max_missing)[0]

    return encode


def thinned(
    files: Chromosomes, positions: np.ndarray, wanted: int, encode: Encoder
) -> tuple[np.ndarray, list[Place]]:
    """Codes (samples, variants) at up to `wanted` variants of these files' chromosomes.

    Also gives their places, which are in order, whatever the order in the files.
    """
    codes = np.empty((len(positions), min(wanted, count_variants(files))), np.int8)
    places: list[Place] = []
    for run, found in thinned_runs(files, positions, wanted, encode):
        codes[:, len(places) : len(places) + len(run)] = found.T
        places += zip(run["chrom"].to_pylist(), run["pos"].to_pylist(), strict=True)
    order = np.array(sorted(range(len(places)), key=places.__getitem__), int)
    return keep_columns(codes, order), sorted(places)


def thinned_runs(
    files: Chromosomes,
    positions: np.ndarray,
    wanted: int,
    encode: Encoder,
    labels: Sequence[str] = (),
) -> Iterator[tuple[Run, np.ndarray]]:
    """The same variants a few at a time, in no order: rows of the index, with any further
    `labels`, and codes (variants, samples)."""
    total = count_variants(files)
    stride, wanted = max(1, math.ceil(total / wanted)), min(wanted, total)
    height, progress = max(1, 2**23 // len(positions)), Progress("variants read", wanted)
    # Each file gives its share, from as many evenly spaced rounds as it takes.
    for (file, chromosomes), quota in zip(files, quotas(files, wanted), strict=True):
        runs = _spread(variants_on(file, chromosomes, labels), stride, height)
        for run, block in read_runs(file, positions, runs) if quota else ():
            found, is_usable = encode(block)
            usable = np.flatnonzero(is_usable)
            room = min(len(usable), quota)
            usable = usable[np.linspace(0, len(usable) - 1, room).astype(int)]
            yield run.take(usable), found[usable]
            progress.advance(room)
            if not (quota := quota - room):
                break


def quotas(files: Chromosomes, wanted: int) -> list[int]:
    """Each file's share of so many variants."""
    seen = np.cumsum([0, *(count_variants([pair]) for pair in files)])
    return np.diff(wanted * seen // max(1, seen[-1])).tolist()


def count_variants(files: Chromosomes) -> int:
    return sum(file.chromosomes[chrom] for file, chromosomes in files for chrom in chromosomes)


def _spread(table: pa.Table, stride: int, height: int) -> Iterator[pa.Table]:
    """In an order that stays spread out wherever it is cut short."""
    for start in range(0, stride, -(-stride // MAX_ROUNDS)):
        rows = np.arange(start, len(table), stride)
        runs = -(-len(rows) // height)
        yield from (table.take(rows[run::runs]) for run in range(runs))


def keep_columns(codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`codes[:, columns]`, in place of `codes`, which may be gigabytes."""
    if (columns != np.arange(len(columns))).any():
        for tile in np.split(codes, range(TILE_SAMPLES, len(codes), TILE_SAMPLES)):
            tile[:, : len(columns)] = tile.take(columns, axis=1)
    return codes[:, : len(columns)]
