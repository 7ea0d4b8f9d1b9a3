"""Reading the results' TSV files a block at a time."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from manygwas.tables.tsv import FORMULA

TEXT, INTEGER, REAL = pa.string(), pa.int64(), pa.float64()


def blocks(path: Path, columns: Mapping[str, pa.DataType], block_mb: int = 2) -> Iterator[pa.Table]:
    """At least one table. A row must fit in a block; a column that the file lacks is null."""
    yield pa.schema(columns.items()).empty_table()
    with csv.open_csv(
        path,
        csv.ReadOptions(block_size=block_mb * 2**20),
        csv.ParseOptions(delimiter="\t", newlines_in_values=True),
        csv.ConvertOptions(
            column_types=dict(columns), include_columns=list(columns), include_missing_columns=True
        ),
    ) as reader:
        for batch in reader:
            yield pa.Table.from_batches([batch])


def plain(cell: str) -> str:
    """Text without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and re.match(FORMULA, cell[1:]) else cell
