"""`cis.pairs`: the test of every variant in each trait's window."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cis.cutting import Shard
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.parts import in_parts, row_groups
from manygwas.analyses.cis.signals import association_of, frequencies, with_methods
from manygwas.analyses.cis.tables import PAIRS
from manygwas.analyses.cis.windows import Piece, Windows
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.store.export import file_stems
from manygwas.system.progress import Progress

GROUP_ROWS = 2**18


def write_pairs(job: Job[CisLayout]) -> list[tuple[str, str]]:
    """Gives its files in order, each as its chromosome and its stem."""
    with Windows(job.layout, job.config) as windows:
        parts = in_parts(job, job.spec(Shard).edges, "traits", partial(_write_part, windows))
    return [file for files in parts.values() for file in files]


def join_pairs(job: Job[CisLayout], files: list[tuple[str, Path]]) -> dict[str, str]:
    """The shards' files, by chromosome and in order, as one for each. Gives the names of those."""
    stems = file_stems(list(dict.fromkeys(chrom for chrom, _ in files)))
    names = {chrom: f"chr{stem}.parquet" for chrom, stem in stems.items()}
    progress = Progress("chromosomes of pairs", len(names))
    for chrom, own in groupby(files, lambda file: file[0]):
        tables = (table for _, path in own for table in row_groups(path))
        write_parquet(job.out.pairs / names[chrom], tables, PAIRS)
        progress.advance(1)
    if not files:
        write_parquet(job.out.pairs / "none.parquet", [], PAIRS)
    return names


def write_parquet(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """In row groups of one size, however the tables are cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    texts = [field.name for field in schema if not pa.types.is_floating(field.type)]
    options = {"compression": "zstd", "use_dictionary": texts, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, **options) as writer:
        held = schema.empty_table()
        for table in tables:
            held = pa.concat_tables([held, table])
            while len(held) >= GROUP_ROWS:
                writer.write_table(held[:GROUP_ROWS].combine_chunks())
                held = held[GROUP_ROWS:]
        writer.write_table(held.combine_chunks())


def _write_part(windows: Windows, first: int, last: int, stem: Path) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    pieces = (piece for piece in windows.pieces(windows.units(first, last)) if len(piece.variants))
    for chrom, own in groupby(pieces, lambda piece: piece.units["chrom"][0]):
        found.append((chrom, name := f"{stem.name}-{len(found)}"))
        tables = (table for piece in own for table in _tests(piece))
        write_parquet(stem.with_name(f"{name}.parquet"), tables, PAIRS)
    return found


def _tests(piece: Piece) -> Iterator[pa.Table]:
    for pattern in piece.testable():
        association = association_of(pattern)
        if not len(variants := np.flatnonzero(association.testable)):
            continue
        about = piece.variants.select(LABELS).take(variants)
        for key, values in frequencies(pattern, variants).items():
            about = about.append_column(key, [values])
        height = max(1, GROUP_ROWS // len(variants))
        for some in (slice(top, top + height) for top in range(0, len(pattern.rows), height)):
            rows = pattern.rows[some]
            test = association.every(pattern.residuals[some], piece.units["scale"][rows])
            names = pa.array(piece.units["trait"][rows], pa.string())
            columns = {"trait": pc.take(names, np.arange(len(rows)).repeat(len(variants)))}
            repeated = pa.concat_tables([about] * len(rows))
            columns |= dict(zip(about.column_names, repeated.columns, strict=True))
            columns |= with_methods(piece, test)
            yield pa.table(columns).select(PAIRS.names).cast(PAIRS, safe=False)
