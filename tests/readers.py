"""A scan's readers on their own, with and without the compiled decoders."""

from contextlib import closing
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from manygwas.genotypes.files import find_genotypes
from manygwas.genotypes.index import index_variants, read_index
from manygwas.kernels.compiled import library

DECODERS = [None, *library.usable().values()]


class Indexed:
    def __init__(self, path, reader="bgen"):
        folder = path.with_name(f"{path.name}-index")
        index_variants(folder, find_genotypes([str(path)], None, None, reader)[0], 22)
        [self.file] = read_index(folder)
        self.variants = pq.read_table(self.file.table)

    def read(self, decoder, positions, rows=slice(None), packed=True):
        """A block, which must lie in the allocator's memory and leave none of that as it was."""
        given = []

        def allocate(size):
            given.append(np.full(size, 0xA5, np.uint8))
            return given[-1]

        wanted = (self.variants[name].to_numpy()[rows] for name in ("record", "allele"))
        with (
            patch.object(library, "for_decoding", lambda: decoder),
            closing(self.file.scan_reader(positions, allocate, packed)) as reader,
        ):
            block = reader.read(*wanted)
        array = block.padded if hasattr(block, "padded") else block.data
        assert np.shares_memory(array, given[-1])
        assert not hasattr(block, "padded") or not array[:, block.samples :].any()
        return block


def some_of(random, count):
    """All, most, half or a few of the numbers below `count`, and never none."""
    chosen = random.random(count) < random.choice([1, 0.9, 0.5, 0.05])
    chosen[random.integers(count)] = True
    return np.flatnonzero(chosen)
