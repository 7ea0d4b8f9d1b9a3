"""The table of the traits' positions."""

import csv
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.text import numbered_lines

HEADINGS = {
    "trait": ("trait", "phenotype_id", "pid", "gene_id", "name", "id"),
    "chrom": ("chrom", "chr", "chromosome", "seqnames"),
    "start": ("start", "pos", "position"),
    "end": ("end", "stop", "pos", "position", "start"),
}
UNKNOWN = ("", "NA", "NaN", "nan", ".")


@dataclass(frozen=True)
class Positions:
    """By trait, from 1 and with both ends included. `chrom` is an index, or -1 for no position."""

    chromosomes: list[str]
    chrom: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def labels(self, traits: np.ndarray, variants: pa.Table, window_bp: int) -> pa.Array:
        """`cis` or `trans` for each pair of a trait and a variant."""
        names, pos = np.array([*self.chromosomes, ""], object), variants["pos"].to_numpy()
        near = (pos >= self.start[traits] - window_bp) & (pos <= self.end[traits] + window_bp)
        near &= names[self.chrom[traits]] == variants["chrom"].to_numpy()
        return pa.array(np.where(near, "cis", "trans"), pa.string(), mask=self.chrom[traits] < 0)


def read_positions(path: Path, traits: Sequence[str], autosomes: int) -> Positions:
    """A file named .bed counts its starts from 0, as that format does."""
    lines = (one for one in numbered_lines(path) if not one[1].startswith(("##", "# ")))
    first = next(lines, (1, ""))[1]
    separator = next((mark for mark in "\t,;" if mark in first), " ")

    def split(line: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    header = [cell.lstrip("#").lower() for cell in split(first)]
    found = [[header.index(n) for n in names if n in header] for names in HEADINGS.values()]
    if not all(found):
        raise InputError(
            f"cis.positions: {path} starts with {a_few(header, 6)}. It needs a header with trait, "
            "chrom, start and end."
        )
    numbers, offset = (
        {name: n for n, name in enumerate(traits)},
        bool(re.search(r"\.bed\b", path.name)),
    )
    (chrom, start, end), seen = np.full((3, len(traits)), -1), array("q", bytes(8 * len(traits)))
    chromosomes, examples = dict[str, int](), list[str]()
    for line, text in lines:
        cells = split(text) + [""] * len(header)
        name, raw, *ends = (cells[places[0]] for places in found)
        examples += [name] * (len(examples) < 4)
        if (number := numbers.get(name)) is None:
            continue
        if seen[number]:
            raise InputError(f"{path}: '{name}' is in lines {seen[number]} and {line}. Remove one.")
        seen[number] = line
        if raw in UNKNOWN or all(cell in UNKNOWN for cell in ends):
            continue
        low, high = (_whole(cell) for cell in ends)
        if not 1 <= low + offset <= high:
            raise InputError(
                f"{path}, line {line}: '{name}' runs from '{ends[0]}' to '{ends[1]}'. Give whole "
                "numbers from 1, with the start no later than the end, whatever the strand."
                + " A file named .bed counts starts from 0, so they come before the end."
                * offset
            )
        chrom[number] = chromosomes.setdefault(
            chromosome_name(raw.removesuffix(".0"), autosomes), len(chromosomes)
        )
        start[number], end[number] = low + offset, high
    if not chromosomes:
        raise InputError(
            f"cis.positions: {path} places none of the traits. Its names look like "
            f"{a_few(examples)}, theirs like {a_few(traits)}."
        )
    return Positions(list(chromosomes), chrom, start, end)


def _whole(cell: str) -> int:
    """Or -1. R writes a round number such as 1e+05."""
    try:
        value = float(cell)
    except ValueError:
        return -1
    return int(value) if value.is_integer() and value < 2**40 else -1
