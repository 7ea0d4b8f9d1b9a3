"""A source is a store that a study's tests are read from: a results folder's, or the small one that
an outside file is turned into."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.steps import READ
from manygwas.genotypes.source import LABELS
from manygwas.store.parts import Part

MARK_STEP, SKETCHED = 256, 1024


@dataclass(frozen=True)
class Piece(Part):
    """One part of a source."""

    extents: dict[str, list[int]] = field(default_factory=dict)  # by chromosome: both ends

    def variants(self, folder: Path) -> pa.Table:
        """Those that were tested and have a position, each with its `row`."""
        table = self.read(folder, [*LABELS, "status"])
        table = table.append_column("row", [np.arange(len(table), dtype=np.int32)])
        placed = pc.and_(pc.greater(table["pos"], 0), pc.not_equal(table["chrom"], "0"))
        usable = pc.and_(placed, pc.equal(table["status"], "tested"))
        return table.drop_columns("status").filter(usable)


@dataclass(frozen=True)
class Source:
    study: int
    name: str  # for messages
    task: str  # that read it, if it is an outside file
    is_by_test: bool  # whether each test has its own `eaf` and `n`, as a scan's do not
    pieces: list[Piece]

    def folder(self, layout: MetaLayout, settings: Meta) -> Path:
        if self.task:
            return READ.home(layout, self.task)
        return Path(settings.studies[settings.order[self.study]], "store")


@dataclass(frozen=True)
class Survey:
    """Where a source's variants lie."""

    pieces: list[Piece]
    variants: int
    marks: dict[str, list[int]]  # by chromosome: the position of one variant in MARK_STEP
    sketch: dict[str, str]  # the places of some rsIDs, which all sources choose alike

    @staticmethod
    def of(folder: Path, pieces: Iterable[Piece]) -> "Survey":
        found, count, marks = [], 0, dict[str, list[int]]()
        sketch: dict[int, tuple[str, str]] = {}
        for piece in pieces:
            table, extents = piece.variants(folder), {}
            for chrom, pos in _by_chromosome(table):
                extents[chrom] = [int(pos[0]), int(pos[-1])]
                marks.setdefault(chrom, []).extend(pos[::MARK_STEP].tolist())
            found.append(replace(piece, extents=extents))
            count += len(table)
            sketch = dict(sorted((sketch | _sketch(table, sketch)).items())[:SKETCHED])
        return Survey(found, count, marks, dict(sketch.values()))


def _by_chromosome(table: pa.Table) -> Iterable[tuple[str, np.ndarray]]:
    chrom, pos = table["chrom"].combine_chunks().dictionary_encode(), table["pos"].to_numpy()
    order = np.lexsort((pos, chrom.indices))
    runs = np.split(pos[order], np.flatnonzero(np.diff(np.asarray(chrom.indices)[order])) + 1)
    return zip(chrom.dictionary.to_pylist(), runs, strict=False)


def _sketch(table: pa.Table, known: dict[int, tuple[str, str]]) -> dict[int, tuple[str, str]]:
    """The rsIDs with the smallest hashes, as far as they would enter those that are `known`."""
    named = table.filter(pc.match_substring_regex(table["id"], r"^rs[0-9]{1,18}$"))
    numbers = pc.utf8_slice_codeunits(named["id"], 2).cast(pa.uint64()).to_numpy()
    hashes = numbers * np.uint64(0x9E3779B97F4A7C15)
    rows = np.flatnonzero(hashes < (max(known) if len(known) == SKETCHED else 2**64 - 1))
    rows = rows[np.argsort(hashes[rows])[:SKETCHED]]
    chosen = zip(hashes[rows].tolist(), named.take(rows).to_pylist(), strict=True)
    return {key: (row["id"], str(row["pos"])) for key, row in chosen}
