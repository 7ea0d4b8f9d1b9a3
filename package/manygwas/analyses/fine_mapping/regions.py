"""The regions: from the scan's loci, from the cis windows, or from the user's table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from manygwas.errors import InputError
from manygwas.figures.tables import INTEGER, TEXT, blocks, plain
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.numbers import MISSING
from manygwas.tables.regions import RegionTable


@dataclass(frozen=True)
class Region:
    name: str
    chrom: str
    start: int
    end: int  # included
    traits: list[int] | None = None  # the places of those that may have a signal, or else all
    loci: list[int] = field(default_factory=list)
    capped: str | None = None  # what the limit on its size did to it
    shadowed: list[int] = field(default_factory=list)  # the traits that have only shadows here
    first: int = 0  # among the planned variants, as are the rest
    last: int = 0
    reach: tuple[int, int] = (0, 0)  # the first and last of those that could cast a shadow here
    # With a scan, only a trait's own index variants are tried.
    neighbours: dict[int, list[int]] | None = None

    @staticmethod
    def at(chrom: str, start: int, end: int, traits: list[int] | None = None) -> "Region":
        return Region(f"{chrom}:{start}-{end}", chrom, start, end, traits)

    def outside(self, traits: Iterable[int]) -> np.ndarray:
        """The variants that could cast a shadow here, for any of these traits."""
        if self.neighbours is None:
            return np.r_[self.reach[0] : self.first, self.last : self.reach[1]]
        return np.unique([row for one in traits for row in self.neighbours.get(one, ())])


@dataclass(frozen=True)
class Locus:
    number: int
    start: int
    end: int
    indexes: list[tuple[int, int]]  # the position and the trait of each clump but the shadows
    shadows: list[tuple[int, int]] = field(default_factory=list)


def from_table(path: Path, autosomes: int) -> list[Region]:
    """A row that repeats another is dropped, and names that repeat get their positions."""
    found = []
    for row in RegionTable(path, ("region", "name", "locus", "id", "gene")).regions():
        region = Region.at(chromosome_name(row.chrom, autosomes), row.start, row.end)
        found.append((row.name if row.name.lower() not in MISSING else "", region))
    if not found:
        raise InputError(f"fine_mapping.regions: {path} has no region. Give chrom, start and end.")
    distinct = {(name, region.name): region for name, region in found}
    counts = Counter(name for name, _ in distinct)
    return [
        replace(region, name=name if name and counts[name] == 1 else f"{name} {place}".strip())
        for (name, place), region in distinct.items()
    ]


def from_windows(planned_units: Path) -> list[Region]:
    """Traits with the same window are in one region."""
    columns = ["chrom", "window_start", "window_end", "number"]
    units, traits = pq.read_table(planned_units, columns=columns).drop_null(), defaultdict(list)
    for chrom, start, end, trait in zip(*units.to_pydict().values(), strict=True):
        traits[chrom, start, end].append(trait)
    return [Region.at(*window, sorted(own)) for window, own in traits.items()]


def read_loci(clumps: Path, traits: list[str]) -> dict[str, list[Locus]]:
    """By chromosome, in order."""
    columns = dict.fromkeys(("trait", "chrom", "test"), TEXT)
    columns |= dict.fromkeys(("locus", "pos", "start", "end", "shadow_of"), INTEGER)
    # A name that a spreadsheet would run is written behind an apostrophe.
    places = {mark + name: place for mark in ("'", "") for place, name in enumerate(traits)}
    found: dict[str, dict[int, Locus]] = defaultdict(dict)
    for block in blocks(clumps, columns, block_mb=32):
        for row in block.to_pylist():
            if row["test"] not in (None, "main"):  # only a variant's own effect is fine-mapped
                continue
            loci, number = found[plain(row["chrom"])], row["locus"]
            start, end = row["start"], row["end"]
            one = loci.get(number) or Locus(number, start, end, [])
            loci[number] = replace(one, start=min(one.start, start), end=max(one.end, end))
            own = one.shadows if row["shadow_of"] else one.indexes
            own.append((row["pos"], places[row["trait"]]))
    return {chrom: [loci[number] for number in sorted(loci)] for chrom, loci in found.items()}


def around(
    chrom: str, loci: list[Locus], positions: np.ndarray, flank: int, most: int
) -> Iterator[Region]:
    """Loci with their flanks, merged where they overlap, in regions of at most `most` variants."""

    def rows(start: int, end: int) -> tuple[int, int]:
        return int(positions.searchsorted(start)), int(positions.searchsorted(end, "right"))

    def region(own: list[Locus], start: int, end: int, capped: str | None) -> Iterator[Region]:
        traits = {trait for locus in own for pos, trait in locus.indexes if start <= pos <= end}
        shaded = {trait for locus in own for pos, trait in locus.shadows if start <= pos <= end}
        if traits or shaded:
            found = Region.at(chrom, start, end, sorted(traits))
            numbers, shadowed = [locus.number for locus in own], sorted(shaded - traits)
            yield replace(found, loci=numbers, capped=capped, shadowed=shadowed)

    def limited(own: list[Locus], start: int, end: int, capped: str | None) -> Iterator[Region]:
        (first, last), (left, right) = rows(start, end), rows(own[0].start, own[-1].end)
        if last - first <= most:
            yield from region(own, start, end, capped)
        elif len(own) > 1:
            cut = 1 + int(np.argmax([b.start - a.end for a, b in pairwise(own)]))
            middle = (own[cut - 1].end + own[cut].start) // 2
            yield from limited(own[:cut], start, middle, "parted from the next locus")
            yield from limited(own[cut:], middle + 1, end, "parted from the next locus")
        elif right - left <= most:
            low = int(np.clip((left + right - most) // 2, first, last - most))
            ends = positions[[low, low + most - 1]].tolist()
            yield from region(own, ends[0], ends[1], "flanks shortened")
        else:
            pieces = np.array_split(positions[left:right], -(-(right - left) // most))
            edges = sorted({*(int(piece[0]) for piece in pieces), own[0].end + 1})
            for low, high in pairwise(edges):
                yield from region(own, low, high - 1, "locus cut in pieces")

    gaps = [n for n, (a, b) in enumerate(pairwise(loci), 1) if b.start - a.end > 2 * flank]
    for low, high in pairwise([0, *gaps, len(loci)]):
        own = loci[low:high]
        yield from limited(own, max(1, own[0].start - flank), own[-1].end + flank, None)
