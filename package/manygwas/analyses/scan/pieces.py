"""Tables that one part leaves for later work: quick to write and read, with their types intact."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

PACKED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def write_piece(path: Path, first: pa.Table, others: Iterable[pa.Table] = ()) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(str(path), first.schema, options=PACKED) as writer:
        for table in chain([first], others):
            writer.write_table(table)


def read_pieces(paths: Iterable[Path]) -> Iterator[pa.Table]:
    """A run of rows at a time, and for each file an empty table too, which has its columns."""
    for path in paths:
        with pa.OSFile(str(path)) as file, pa.ipc.open_stream(file) as reader:
            yield pa.Table.from_batches([], reader.schema)
            yield from (pa.Table.from_batches([batch]) for batch in reader)
