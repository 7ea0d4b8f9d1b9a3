"""LAVA's two inputs: a table of loci, and a matrix of sample overlap."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.cross_trait.reference import Reference
from manygwas.errors import InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.ids import word_rows

DEFAULT_LOCUS_BP = 1_000_000
HEADINGS = {"loc": "locus", "chr": "chrom", "stop": "end"}


def read_loci(path: str | None, reference: Reference, autosomes: int) -> list[dict[str, Any]]:
    if path is None:
        bins = (reference.column("pos") - 1) // DEFAULT_LOCUS_BP * DEFAULT_LOCUS_BP
        starts = dict.fromkeys(zip(reference.column("chrom"), bins.tolist(), strict=True))
        return [
            {"locus": str(number), "chrom": chrom, "start": at + 1, "end": at + DEFAULT_LOCUS_BP}
            for number, (chrom, at) in enumerate(starts, 1)
        ]
    (_, first), *rows = word_rows(Path(path)) or [(1, [])]
    header, loci = [HEADINGS.get(cell.lower(), cell.lower()) for cell in first], list[dict]()
    for line, cells in rows or [(1, [])]:
        row = dict(zip(header, cells, strict=False))
        try:
            start, end, chrom = int(float(row["start"])), int(float(row["end"])), row["chrom"]
        except (KeyError, ValueError, OverflowError):
            start, end = 1, 0
        if start > end:
            raise InputError(
                f"{path}, line {line}: a locus needs CHR, START and STOP, under a header that "
                "names them, and cannot stop before it starts."
            )
        locus = {"locus": row.get("locus", str(len(loci) + 1))}
        loci.append(
            locus | {"chrom": chromosome_name(chrom, autosomes), "start": start, "end": end}
        )
    if not {locus["chrom"] for locus in loci} & set(reference.column("chrom")):
        raise InputError(f"{path} has no locus on a chromosome of the reference. Check CHR.")
    return loci


def read_overlap(path: str, names: Sequence[str]) -> np.ndarray:
    """Rescaled to a unit diagonal, in the order of `names`."""
    (_, header), *rows = word_rows(Path(path)) or [(1, [])]
    header = header[-len(rows) :]
    try:
        matrix = np.array([cells[1:] for _, cells in rows], float).reshape(len(header), len(header))
        fits = [cells[0] for _, cells in rows] == header and np.allclose(
            matrix, matrix.T, atol=1e-4
        )
    except ValueError:
        fits = False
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
