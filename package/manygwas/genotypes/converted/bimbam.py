"""BIMBAM's mean genotypes, as GEMMA reads them: a line a variant, and positions elsewhere."""

from collections.abc import Generator
from itertools import islice
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.converted.folder import Part
from manygwas.genotypes.converted.parts import Converter, Parts, Records
from manygwas.genotypes.converted.source import Source
from manygwas.genotypes.converted.writer import ROUNDING, Writer
from manygwas.genotypes.files import GenotypeFile
from manygwas.tables.numbers import MISSING
from manygwas.tables.text import line_runs, numbered_lines

UNPLACED = ("0", 0)
_MISSING = frozenset([*MISSING, *map(str.upper, MISSING), "??"])


class BimbamConverter(Converter):
    def __init__(self, file: GenotypeFile, parts: Parts) -> None:
        super().__init__(Path(file.path), len(Source(file).samples().ids), parts, Part())
        self.file, self.places = file, _read_places(Path(file.variants)) if file.variants else {}

    def records(self, after: Part) -> Generator[bytes, None, None]:
        """Passing over a line takes little of the time that its numbers do."""
        lines = (line for _, run in line_runs(self.path) for line in run.splitlines())
        yield from islice(lines, after.place, None)

    def write(self, records: Records, writer: Writer) -> None:
        for number, line in records:
            if not (cells := _cells(line.decode())):
                continue
            if len(cells) != 3 + self.samples:
                raise InputError(
                    f"{self.path}, line {number}: expected an ID, two alleles and the "
                    f"{self.samples:,} samples of {self.file.samples}, but found {len(cells):,} "
                    "cells. Check that list, or copy the file again if it is cut short."
                )
            name, counted, other = cells[:3]
            self.part.has_places |= name in self.places
            labels = *self.places.get(name, UNPLACED), name, counted, other
            writer.add(labels, _dosages(cells[3:], f"{self.path}, line {number}"))

    def require_sense(self) -> None:
        if self.file.variants and self.part.variants and not self.part.has_places:
            raise InputError(
                f"{self.file.variants} names no variant of {self.path}. Each of its lines must "
                "have a variant's ID, position and chromosome."
            )


def _cells(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _dosages(cells: list[str], place: str) -> np.ndarray:
    fix = "Each genotype must be a number from 0 to 2, or NA."
    try:
        dosages = np.array(["nan" if cell in _MISSING else cell for cell in cells], np.float32)
    except ValueError as error:
        raise InputError(f"{place}: {str(error)[:80]}. {fix}") from None
    if (wrong := (dosages < -ROUNDING) | (dosages > 2 + ROUNDING)).any():
        raise InputError(f"{place} has the value {dosages[wrong][0]:g}. {fix}")
    return np.nan_to_num(dosages.clip(0, 2), nan=-9)


def _read_places(path: Path) -> dict[str, tuple[str, int]]:
    """GEMMA's annotation file, which has no header, and need not be in the genotypes' order."""
    places: dict[str, tuple[str, int]] = {}
    for number, line in numbered_lines(path):
        name, position, chrom = [*_cells(line), "", "", ""][:3]
        try:
            place = "0" if chrom == "NA" else chrom, 0 if position == "NA" else int(float(position))
        except (ValueError, OverflowError):
            chrom = ""
        if not chrom:
            raise InputError(
                f"{path}, line {number}: expected a variant's ID, position and chromosome, but "
                f"found '{line[:60]}'. Correct it, or remove it if it is a header."
            )
        if places.setdefault(name, place) != place:
            raise InputError(f"{path}, line {number}: '{name}' has a second position. Keep one.")
    return places
