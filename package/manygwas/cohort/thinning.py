"""Common, well-called variants that are spread evenly over the genome."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Block

MAX_ROUNDS = 16
TILE_SAMPLES = 2048

Place = tuple[str, int]  # chromosome and position
# Gives a block's codes (variants, samples) in int8, and which of its variants are usable.
Encoder = Callable[[Block], tuple[np.ndarray, np.ndarray]]


def thinned(
    sources: Sequence[tuple[IndexedFile, list[str]]],
    positions: np.ndarray,
    wanted: int,
    encode: Encoder,
) -> tuple[np.ndarray, list[Place]]:
    """Codes (samples, variants) at up to `wanted` variants of these files' chromosomes.

    Also gives their places, which are in order, whatever the order in the files.
    """
    total = sum(file.chromosomes[chrom] for file, chromosomes in sources for chrom in chromosomes)
    stride = max(1, math.ceil(total / wanted))
    codes = np.empty((len(positions), min(wanted, total)), np.int8)
    places: list[Place] = []
    height, seen = max(1, 2**23 // len(positions)), 0
    for file, chromosomes in sources:
        table = pq.read_table(file.table, columns=["chrom", "pos", "record", "allele"])
        rows = np.flatnonzero(pc.is_in(table["chrom"], pc.cast(chromosomes, "string")))
        # Each file gives its share, from as many evenly spaced rounds as it takes.
        before, seen = seen, seen + len(rows)
        first, last = (codes.shape[1] * count // max(1, total) for count in (before, seen))
        quota = len(places) + last - first
        rounds = [rows[start::stride] for start in range(0, stride, -(-stride // MAX_ROUNDS))]
        with ExitStack() as stack:
            reader = None
            for chosen in rounds:
                # In an order that stays spread out wherever the quota cuts it short.
                batches = max(1, -(-len(chosen) // height))
                for batch in (chosen[start::batches] for start in range(batches)):
                    if len(places) == quota or not len(batch):
                        break
                    reader = reader or stack.enter_context(closing(file.reader(positions)))
                    picked = table.take(batch)
                    block = reader.read(*(picked[c].to_numpy() for c in ("record", "allele")))
                    found, is_usable = encode(block)
                    usable = np.flatnonzero(is_usable)
                    room = min(len(usable), quota - len(places))
                    usable = usable[np.linspace(0, len(usable) - 1, room).astype(int)]
                    codes[:, len(places) : len(places) + room] = found[usable].T
                    labels = (picked[c].take(usable).to_pylist() for c in ("chrom", "pos"))
                    places += zip(*labels, strict=True)
    order = np.array(sorted(range(len(places)), key=places.__getitem__), int)
    return keep_columns(codes, order), sorted(places)


def keep_columns(codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`codes[:, columns]`, in place of `codes`, which may be gigabytes."""
    if (columns != np.arange(len(columns))).any():
        for tile in np.split(codes, range(TILE_SAMPLES, len(codes), TILE_SAMPLES)):
            tile[:, : len(columns)] = tile.take(columns, axis=1)
    return codes[:, : len(columns)]
