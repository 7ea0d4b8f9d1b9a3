"""Moving positions between genome builds with a chain file, and telling which build a study has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.sumstats.matching import NOT_FOUND, chromosome_number
from manygwas.tables.text import numbered_lines

UNMAPPED, MULTIPLY_MAPPED = -3, -4  # beside the codes of `matching`
LOSSES = {"unmapped": UNMAPPED, "multiply_mapped": MULTIPLY_MAPPED}
LIFTED = {"position": "lifted position", "the position within the ID": "the ID's lifted position"}
OTHER = {"GRCh37": "GRCh38", "GRCh38": "GRCh37"}
FILES = {"GRCh37": "hg38ToHg19.over.chain.gz", "GRCh38": "hg19ToHg38.over.chain.gz"}
# A chain names no builds, but it has their chromosomes' lengths. These are of 1 and 22.
LENGTHS = {247249719: "NCBI36", 249250621: "GRCh37", 248956422: "GRCh38"}
LENGTHS |= {49691432: "NCBI36", 51304566: "GRCh37", 50818468: "GRCh38"}
SPAN = 2**36  # beyond any chromosome
# Of the SNPs on which two builds differ, the right one finds hundreds of times as many.
CLEAR = 4


@dataclass(frozen=True)
class Lifted:
    chromosomes: np.ndarray  # numbers; for a position without one image, a negative code
    positions: np.ndarray
    is_reversed: np.ndarray


class Chain:
    """The aligned blocks of a UCSC or Ensembl chain file, which must lead to `build`."""

    def __init__(self, path: Path, build: str, autosomes: int) -> None:
        blocks = np.array(list(_blocks(path, build, autosomes)), np.int64).reshape(-1, 5)
        if not len(blocks):
            raise InputError(f"cross_trait.chain: {path} aligns no autosome. Give {FILES[build]}.")
        self.starts, sizes, self.chromosomes, self.images, self.steps = blocks.T
        self._edges = [np.sort(one) for one in (self.starts, self.starts + sizes)]
        # Of the blocks that have begun, less those that have ended, one number may be left.
        self._sums = [
            np.append(0, np.argsort(one).cumsum()) for one in (self.starts, self.starts + sizes)
        ]

    def lift(self, chromosomes: np.ndarray, positions: np.ndarray) -> Lifted:
        """Positions count from 1. A chromosome that is no autosome has the number -1."""
        places = chromosomes * SPAN + positions
        begun, ended = (np.searchsorted(one, places, side="right") for one in self._edges)
        count = begun - ended
        block = np.where(count == 1, self._sums[0][begun] - self._sums[1][ended], 0)
        images = self.images[block] + self.steps[block] * (places - self.starts[block])
        cases = [chromosomes < 0, count == 0, count > 1]
        numbers = np.select(cases, [NOT_FOUND, UNMAPPED, MULTIPLY_MAPPED], self.chromosomes[block])
        return Lifted(numbers, np.where(count == 1, images, 0), self.steps[block] < 0)


def _blocks(path: Path, build: str, autosomes: int) -> Iterator[tuple[int, ...]]:
    """Each one's first place and size, its image's chromosome and first position, and 1 or -1."""
    head, number = list[str](), 0
    try:
        for number, line in numbered_lines(path):  # noqa: B007
            if (cells := line.split())[0][0] == "#":
                continue
            if not head:
                if (head := cells)[0] != "chain" or head[4] != "+" or head[9] not in "+-":
                    raise ValueError
                _require_direction(path, int(head[3]), int(head[8]), build)
                source, target = (chromosome_number(head[n], autosomes) for n in (2, 7))
                start, image = int(head[5]), int(head[10])
                continue
            size, skipped, inserted = map(int, cells if cells[1:] else [*cells, "0", "0"])
            if source >= 0:  # the file counts from 0, and a minus strand from its own start
                first = (image + 1, 1) if head[9] == "+" else (int(head[8]) - image, -1)
                yield source * SPAN + start + 1, size, target, *first
            start, image = start + size + skipped, image + size + inserted
            if not cells[1:]:
                if (start, image) != (int(head[6]), int(head[11])):
                    raise ValueError
                head = []
        if head:
            raise ValueError
    except (ValueError, IndexError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"cross_trait.chain: {path} is no chain file, or is damaged or cut short at line "
            f"{number:,}. Give a whole copy of {FILES[build]}."
        ) from None


def _require_direction(path: Path, source_length: int, target_length: int, build: str) -> None:
    source, target = LENGTHS.get(source_length, OTHER[build]), LENGTHS.get(target_length, build)
    if (source, target) != (OTHER[build], build):
        raise InputError(
            f"cross_trait.chain: {path} leads from {source} to {target}, and the reference is on "
            f"{build}. Give {FILES[build]}, or correct `cross_trait.reference_build`."
        )


@dataclass(frozen=True)
class Builds:
    ours: str | None = None  # the reference's
    chain: Chain | None = None
    stated: str | None = None  # the study's
    key: str = "genome_build"  # in which the config can state it

    def narrowed(
        self, found: Mapping[str, np.ndarray], agrees: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """The ways of matching, each on one build; and why some of those cannot be trusted.

        `agrees` says which rows have the alleles of their slots.
        """
        kept, doubts = dict(found), {}
        for plain, lifted in LIFTED.items():
            if plain not in found:
                continue
            # Harmonised files often keep the IDs of an earlier build.
            stated = self.stated if plain == "position" or "position" not in found else None
            if lifted not in found or stated not in (None, *OTHER):
                kept.pop(lifted, None)
                if plain == "position" and self.ours and stated not in (None, self.ours):
                    doubts[plain] = self._unliftable()
                continue
            ways = {str(self.ours): plain, OTHER[str(self.ours)]: lifted}
            moved = found[plain] != found[lifted]
            fits = {
                build: np.count_nonzero(moved & (found[way] >= 0) & agrees(found[way]))
                for build, way in ways.items()
            }
            best = max(fits, key=fits.__getitem__)
            is_clear = fits[best] > CLEAR * fits[OTHER[best]]
            build = best if is_clear else stated or best
            del kept[ways[OTHER[build]]]
            counts = " and ".join(f"{n:,} fit as {name}" for name, n in fits.items())
            evidence = f"of its SNPs that the chain moves, {counts}"
            if stated and build != stated:
                doubts[ways[build]] = (
                    f"is said to be on {stated}, but {evidence}. Set `{self.key}: {build}`, "
                    "or correct the reference's build."
                )
            elif not stated and not is_clear and fits[best]:
                doubts[ways[build]] = f"names no build, and {evidence}. Set `{self.key}`."
        return kept, doubts

    def _unliftable(self) -> str:
        lift = f"set `cross_trait.chain` to {FILES[str(self.ours)]}"
        return (
            f"is on {self.stated} and the reference is on {self.ours}, so their positions cannot "
            f"be matched. Give both rsIDs, or {lift if self.stated in OTHER else 'lift it over'}."
        )
