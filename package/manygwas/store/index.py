"""The store's index: which parts may hold a variant, by its ID or its position.

It is sorted in runs, so that memory is bounded, and a look-up reads one row group of each run.
"""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.store.tiles import Store

RUN_KEYS, GROUP_KEYS, POSITION_BITS = 2**23, 2**15, 40
SCHEMA = pa.schema([("key", pa.int64()), ("part", pa.int32())])

Span = tuple[str, int, int]  # a chromosome, and both ends


def write_index(store: Store, parts: Iterable[pa.Table]) -> None:
    """`parts` have each one's `chrom`, `pos` and `id`, in the order of run.json's shards."""
    options = {"use_dictionary": ["part"], "column_encoding": {"key": "DELTA_BINARY_PACKED"}}
    with store.writer(store.index, SCHEMA, **options) as write:

        def write_run(run: dict[int, np.ndarray]) -> None:
            keys = np.hstack(list(run.values()))
            numbers = np.repeat(np.array(list(run), np.int32), list(map(len, run.values())))
            for rows in np.split(np.argsort(keys), range(GROUP_KEYS, len(keys), GROUP_KEYS)):
                write(pa.table([keys[rows], numbers[rows]], schema=SCHEMA))

        run, size = dict[int, np.ndarray](), 0
        for number, part in enumerate(parts):
            if size >= RUN_KEYS:
                write_run(run)
                run, size = {}, 0
            chrom = part["chrom"].combine_chunks().dictionary_encode()
            places = _place_keys(_checksums(chrom.dictionary)[chrom.indices], part["pos"])
            run[number] = np.hstack([-1 - _checksums(part["id"]), places])
            size += len(run[number])
        write_run(run)


def parts_with(store: Store, ids: pa.Array, spans: Sequence[Span]) -> set[int]:
    """Keys can collide, so a part's own labels have the last word."""
    named = -1 - _checksums(ids)
    chroms = _checksums(pa.array([span[0] for span in spans], pa.string()))
    lows = np.hstack([named, _place_keys(chroms, [span[1] for span in spans])])
    highs = np.hstack([named, _place_keys(chroms, [span[2] for span in spans])])

    def groups(file: pq.FileMetaData) -> list[int]:
        keys = [file.row_group(n).column(0).statistics for n in range(file.num_row_groups)]
        least, most = np.array([(one.min, one.max) for one in keys]).T
        return np.flatnonzero(overlapping(least, most, lows, highs)).tolist()

    found = store.read(store.index, None, groups)
    keys = found["key"].to_numpy()
    return set(np.unique(found["part"].to_numpy()[overlapping(keys, keys, lows, highs)]).tolist())


def overlapping(
    starts: np.ndarray, ends: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> np.ndarray:
    """Which of the first intervals meet any of the second: more have begun than have ended."""
    return np.searchsorted(np.sort(lows), ends, "right") > np.searchsorted(np.sort(highs), starts)


def _checksums(names: pa.Array | pa.ChunkedArray) -> np.ndarray:
    encoded = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(zlib.crc32, encoded), np.int64, len(encoded))


def _place_keys(chroms: np.ndarray, positions: Iterable[int]) -> np.ndarray:
    within = np.asarray(positions, float).clip(0, 2**POSITION_BITS - 1).astype(np.int64)
    return (chroms % 2 ** (63 - POSITION_BITS) << POSITION_BITS) + within
