"""The table of the traits' positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.regions import RegionTable

NAMES = (
    *("trait", "phenotype_id", "pid", "gene_id", "name", "id", "gene", "geneid", "gene_name"),
    *("ensembl_gene_id", "symbol", "feature", "feature_id", "probe", "probe_id", "phenotype"),
)


@dataclass(frozen=True)
class Positions:
    """By trait, from 1 and with both ends included. `chrom` is an index, or -1 for no position."""

    chromosomes: list[str]
    chrom: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @property
    def names(self) -> pa.Array:
        """Of each trait's chromosome, or null."""
        return pa.array(self.chromosomes).take(pa.array(self.chrom, mask=self.chrom < 0))


def read_positions(path: Path, traits: Sequence[str], autosomes: int) -> Positions:
    numbers = {name: number for number, name in enumerate(traits)}
    table, lines = RegionTable(path, NAMES, sites=True), dict[str, int]()
    (chrom, start, end), chromosomes = np.full((3, len(traits)), -1), dict[str, int]()
    for region in table.regions(only=numbers):
        if (first := lines.setdefault(region.name, region.line)) != region.line:
            raise InputError(
                f"{path}: '{region.name}' is in lines {first} and {region.line}. Remove one."
            )
        number, name = numbers[region.name], chromosome_name(region.chrom, autosomes)
        chrom[number] = chromosomes.setdefault(name, len(chromosomes))
        start[number], end[number] = region.start, region.end
    if not chromosomes:
        names = table.names(numbers)
        found = f"Its names look like {a_few(names)}, theirs like {a_few(traits)}."
        raise InputError(
            f"cis.positions: {path} places none of the traits. "
            + (found if any(names) else "It needs a header with trait, chrom, start and end.")
        )
    return Positions(list(chromosomes), chrom, start, end)
