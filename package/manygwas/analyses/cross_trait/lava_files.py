"""LAVA's two inputs: a table of loci, and a matrix of sample overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.analyses.cross_trait.reference import Reference
from manygwas.errors import InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.header import used_cells
from manygwas.tables.reader import Reader
from manygwas.tables.regions import RegionTable

DEFAULT_LOCUS_BP = 1_000_000


@dataclass(frozen=True)
class Place:
    locus: str
    chrom: str
    start: int
    end: int


def read_loci(path: str | None, reference: Reference, autosomes: int) -> list[Place]:
    if path is None:
        bins = (reference.column("pos") - 1) // DEFAULT_LOCUS_BP * DEFAULT_LOCUS_BP
        starts = dict.fromkeys(zip(reference.column("chrom"), bins.tolist(), strict=True))
        return [
            Place(str(number), chrom, at + 1, at + DEFAULT_LOCUS_BP)
            for number, (chrom, at) in enumerate(starts, 1)
        ]
    loci = [
        Place(one.name or str(number), chromosome_name(one.chrom, autosomes), one.start, one.end)
        for number, one in enumerate(RegionTable(Path(path), ("loc", "locus")).regions(), 1)
    ]
    if not {locus.chrom for locus in loci} & set(reference.column("chrom")):
        raise InputError(f"{path} has no locus on a chromosome of the reference. Check CHR.")
    return loci


def read_overlap(path: str, names: Sequence[str]) -> np.ndarray:
    """Rescaled to a unit diagonal, in the order of `names`."""
    reader = Reader(Path(path), ["trait", *names])
    cells = reader.read(every := range(used_cells(reader.header)))
    labels, *columns = every[-len(cells) - 1 :]
    header = [reader.header[column] for column in columns]
    matrix = np.array([cells.numbers(column) for column in columns]).T
    fits = header and cells.text[labels].to_pylist() == header
    fits = fits and np.allclose(matrix, matrix.T, atol=1e-4)
    if not (fits and (matrix.diagonal() > 0).all()):
        raise InputError(
            f"{path} must be a symmetric matrix, with the traits' names above its columns and in "
            "the same order before its rows."
        )
    places = {name: number for number, name in enumerate(header)}
    if lacking := [name for name in names if name not in places]:
        raise InputError(f"{path} lacks the trait '{lacking[0]}'. Add its row and column.")
    order, deviations = [places[name] for name in names], np.sqrt(matrix.diagonal())
    return (matrix / np.outer(deviations, deviations))[np.ix_(order, order)]
