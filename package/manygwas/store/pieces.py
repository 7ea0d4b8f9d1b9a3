"""A trait's tests a piece at a time, so that an export's memory does not grow with the genome."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from manygwas.store.parts import Part
from manygwas.store.reader import Choice, Results
from manygwas.store.tiles import in_column_order

PIECE_VARIANTS = 2**17


class Pieces:
    """`order` gives the keys that variants will be sorted by, of those that will be kept. Pieces
    follow that order. Parts whose keys interleave, as in an unsorted file, share a piece."""

    def __init__(self, results: Results, order: Callable[[pa.Table], np.ndarray]) -> None:
        self._results, self._folder, spans = results, results._store.folder, []
        for part in results._parts:
            keys = order(variants := part.read(self._folder, ["variant", "chrom", "pos"]))
            ends = (int(keys.min()), int(keys.max())) if len(keys) else (-1, -2)
            spans.append((*ends, len(variants), part))
        self._pieces: list[list[Part]] = []
        size, reach = PIECE_VARIANTS, -2
        for first, last, count, part in sorted(spans, key=lambda span: span[0]):
            if size >= PIECE_VARIANTS and first > reach:
                self._pieces.append([])
                size = 0
            self._pieces[-1].append(part)
            size, reach = size + count, max(reach, last)

    def tests(self, trait: str) -> Iterator[pa.Table]:
        """All with the same columns, though only some files may have dosages, say."""
        results, like = self._results, []
        if len(self._pieces) > 1:
            entries = results._entries([trait])
            firsts = (one for one in results._parts if not one.part)  # a shard is of one file
            empty = (results._tests(one, Choice(), entries, skip_empty=False) for one in firsts)
            like = [in_column_order(table) for tables in empty for table in tables]
        names = {name for table in like for name in table.column_names}
        for piece in self._pieces:
            tests = results._table(None, [trait], piece)
            tests = pa.concat_tables([tests, *like], promote_options="default")
            yield in_column_order(tests.select(list(names)) if like else tests)

    def namesakes(self, trait: str) -> pa.Table:
        """Its tests of any variants that share an ID, where one piece may not hold them all."""
        return self._results._chosen(self._repeated_ids, [], [trait])[0]

    @cached_property
    def _repeated_ids(self) -> list[str]:
        """By their hashes, which take a tenth of the memory. A chance match does no harm."""
        if len(self._pieces) == 1:
            return []

        def hashed() -> Iterator[tuple[pa.ChunkedArray, np.ndarray]]:
            for part in self._results._parts:
                ids = part.read(self._folder, ["id"])["id"]
                yield ids, np.fromiter(map(hash, ids.to_numpy()), np.int64, len(ids))

        every = np.hstack([hashes[hashes != hash(".")] for _, hashes in hashed()])
        every.sort()
        if not len(twice := np.unique(every[1:][every[1:] == every[:-1]])):
            return []
        found = set[str]()
        for ids, hashes in hashed():
            is_twice = twice.take(np.searchsorted(twice, hashes), mode="clip") == hashes
            found.update(ids.filter(is_twice).to_pylist())
        return sorted(found)
