"""The variant index: every file's variants, read and checked once, before any shard starts."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.errors import InputError
from manygwas.files import file_digest, fingerprint, read_json, sampled_digest, write_json
from manygwas.genotypes.chromosomes import chromosome_name, is_autosome
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.source import (
    VARIANT_SCHEMA,
    Allocator,
    Block,
    Reader,
    Reading,
    new_bytes,
    open_source,
)
from manygwas.layout import Layout

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexedFile:
    number: int
    file: GenotypeFile
    has_dosages: bool
    first_variant: int  # variants are numbered through all files
    chromosomes: dict[str, int]  # variants on each, in order of first appearance
    extents: dict[str, list[int]]  # the first and last position on each
    digests: dict[str, str]  # by path
    fingerprint: list[int]  # size and time, if the file's digest is of a sample only

    @property
    def variants(self) -> int:
        return sum(self.chromosomes.values())

    @property
    def autosomes(self) -> dict[str, int]:
        return {name: count for name, count in self.chromosomes.items() if is_autosome(name)}

    @property
    def can_pack(self) -> bool:
        return self.file.path.endswith((".bed", ".pgen")) and not self.has_dosages

    def reader(self, layout: Layout, positions: np.ndarray) -> Reader:
        return self.scan_reader(layout, positions, new_bytes, packed=False)

    def scan_reader(
        self, layout: Layout, positions: np.ndarray, allocate: Allocator, packed: bool
    ) -> Any:
        """Its blocks lie in memory from `allocate`. They are packed if asked, and `can_pack`."""
        notes, packed = _notes(layout, self.number), packed and self.can_pack
        reading = Reading(positions, notes, self.has_dosages, allocate, packed)
        return open_source(self.file).reader(reading)


def index_variants(layout: Layout, files: Sequence[GenotypeFile], autosomes: int) -> None:
    indexed: list[IndexedFile] = []
    for number, file in enumerate(files):
        source, chromosomes = open_source(file), Counter[str]()
        extents: dict[str, list[int]] = {}
        _notes(layout, number).mkdir(parents=True, exist_ok=True)
        with pq.ParquetWriter(layout.variants(number), VARIANT_SCHEMA) as writer:
            for table in source.variants(_notes(layout, number)):
                raw = table["chrom"].combine_chunks().dictionary_encode()
                names = [chromosome_name(name, autosomes) for name in raw.dictionary.to_pylist()]
                chrom = pa.array(names, pa.string()).take(raw.indices)
                spans = pa.table({"chrom": chrom, "pos": table["pos"]}).group_by(
                    "chrom", use_threads=False
                )
                for row in spans.aggregate(
                    [("pos", n) for n in ("count", "min", "max")]
                ).to_pylist():
                    chromosomes[row["chrom"]] += row["pos_count"]
                    ends = [row["pos_min"], row["pos_max"], *extents.get(row["chrom"], [])]
                    extents[row["chrom"]] = [min(ends), max(ends)]
                writer.write_table(table.set_column(0, "chrom", chrom), row_group_size=2**16)
        if not chromosomes:
            raise InputError(f"{file.path} holds no variant. Remove it from genotypes.path.")
        digests = {file.path: sampled_digest(file.parts[0])}
        digests |= {str(path): file_digest(path) for path in file.parts[1:]}
        first = sum(entry.variants for entry in indexed)
        seen = fingerprint(file.parts[0]) if digests[file.path].startswith("sampled") else []
        indexed.append(
            IndexedFile(
                number, file, source.has_dosages(), first, dict(chromosomes), extents, digests, seen
            )
        )
        logger.info(f"{file.path}: {indexed[-1].variants:,} variants")
    write_json(layout.index, [asdict(entry) for entry in indexed])


def read_index(layout: Layout) -> list[IndexedFile]:
    return [
        IndexedFile(**entry | {"file": GenotypeFile(**entry["file"])})
        for entry in read_json(layout.index)
    ]


def read_rows(path: Path, rows: np.ndarray) -> pa.Table:
    """Some rows of a variant index, given in increasing order, without loading the rest."""
    with pq.ParquetFile(path) as index:
        sizes = [index.metadata.row_group(n).num_rows for n in range(index.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        groups = np.searchsorted(starts, rows, side="right") - 1
        return pa.concat_tables(
            index.read_row_group(n, use_threads=False).take(rows[groups == n] - starts[n])
            for n in np.unique(groups).tolist()
        )


def read_in_any_order(reader: Reader, variants: pa.Table) -> Block:
    """Rows of the index. A reader is given them in the order of its file."""
    order = np.argsort(variants["record"].to_numpy(), kind="stable")
    block = reader.read(*(variants[name].to_numpy()[order] for name in ("record", "allele")))
    return block if (np.diff(order) > 0).all() else block[np.argsort(order)]


def _notes(layout: Layout, number: int) -> Path:
    return layout.variants(number).with_suffix("")
