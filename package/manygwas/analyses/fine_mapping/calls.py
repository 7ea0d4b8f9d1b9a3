"""A region's genotypes, decoded once."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.genotypes.index import read_in_any_order
from manygwas.genotypes.source import Block, Reader

HELD_BYTES, BLOCK_CALLS, BLOCK_VARIANTS = 2**28, 2**24, 512


class Calls(ExitStack):
    """What outgrows HELD_BYTES waits in a nameless file; the page cache holds what fits."""

    def __init__(self, private: Path, block_variants: int | None = None) -> None:
        super().__init__()
        self._block_variants = block_variants or BLOCK_VARIANTS
        self.private, self.variants, self.samples, self._held = private, 0, 0, 0
        self._blocks: list[tuple[slice, Callable[[], Block]]] = []
        self._file: Any = None

    def __iter__(self) -> Iterator[tuple[slice, Block]]:
        """Each block, with its rows in the region."""
        return ((rows, load()) for rows, load in self._blocks)

    def read(self, variants: pa.Table, reader_of: Callable[[int], Reader], samples: int) -> None:
        """Adds rows of the index, with their `file`. A block has one, and one `chrom`."""
        height = int(np.clip(BLOCK_CALLS // samples, 16, self._block_variants))
        keys, first = zip(*variants.select(["file", "chrom"]).to_pydict().values(), strict=True), 0
        for (file, _), run in groupby(keys):
            own = variants.slice(first, len([*run]))
            for top in range(0, len(own), height):
                self.add(read_in_any_order(reader_of(file), own[top : top + height]))
            first += len(own)

    def add(self, block: Block) -> None:
        rows = slice(self.variants, self.variants + len(block))
        self.variants, self.samples = rows.stop, block.samples
        self._held += block.padded.nbytes
        block = replace(block, unrounded=None)
        # A copy of the block shares its codes, and keeps no other form of them alive.
        load = self._spilled(block) if self._held > HELD_BYTES else lambda: replace(block)
        self._blocks.append((rows, load))

    def keep(self, wanted: np.ndarray) -> None:
        if not wanted.all():
            blocks, self._blocks, self.variants, self._held = self._blocks, [], 0, 0
            while blocks:
                rows, load = blocks.pop(0)
                if len(own := np.flatnonzero(wanted[rows])):
                    self.add(load()[own])

    def dosages(self, variants: np.ndarray) -> np.ndarray:
        """Of some, in increasing order, with NaN for a missing call."""
        parts = []
        for rows, load in self._blocks:
            if len(own := variants[(variants >= rows.start) & (variants < rows.stop)]):
                parts.append(load().dosages(own - rows.start))
        return np.concatenate(parts)

    def _spilled(self, block: Block) -> Callable[[], Block]:
        file = self._file = self._file or self.enter_context(
            tempfile.TemporaryFile(dir=self.private)  # noqa: SIM115
        )
        place, shape, kind = file.seek(0, 2), block.padded.shape, block.padded.dtype
        file.write(np.ascontiguousarray(block.padded).data)
        bare = replace(block, padded=np.empty(0))

        def load() -> Block:
            file.seek(place)
            file.readinto((padded := np.empty(shape, kind)).data)
            return replace(bare, padded=padded)

        return load
