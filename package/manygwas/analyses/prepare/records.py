"""What each step of the preparation tells the later ones."""

from dataclasses import dataclass, field
from typing import Any

FEW_CONTIGS = 64
GROUP_SHARE = 0.05  # of the relationship matrix, as a human chromosome has


@dataclass(frozen=True)
class SpooledTable:
    path: str
    names: list[str]
    binary: list[bool]
    spool: str
    pieces: list[list[int]]
    sexes: dict[str, tuple[str, float]] = field(default_factory=dict)  # as `OneSex.stated`
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SampleAccount:
    """For every sample of a list in the genotype files."""

    source: str
    genotyped: int
    dropped: dict[str, int]
    tables: list[dict[str, Any]]  # as qc.json has them


@dataclass(frozen=True)
class Aligned:
    trait_tables: list[SpooledTable]
    covariates: list[dict[str, Any]]  # each as a `Covariate`, but for its values
    lists: list[SampleAccount]
    list_of_file: list[int]
    traits_not_selected: int
    covariates_not_selected: int
    digests: dict[str, str]

    @property
    def names(self) -> list[str]:
        return [name for table in self.trait_tables for name in table.names]

    @property
    def most_samples(self) -> int:
        return max(account.genotyped for account in self.lists)


@dataclass(frozen=True)
class Kinship:
    """A relationship matrix that was given, or a sparse one."""

    digest: str
    scale: float  # its mean diagonal, which it was divided by
    warnings: list[str]
    variants: int = 0  # that gave it, if that is known


@dataclass(frozen=True)
class Relatives:
    summary: dict[str, Any]  # for qc.json
    drop: list[tuple[str, str]] = field(default_factory=list)  # FID and IID
    digests: dict[str, str] = field(default_factory=dict)
    kinship: Kinship | None = None
    poorly_called: list[tuple[str, str]] = field(default_factory=list)  # and so dropped first
    projected: list[tuple[str, str]] = field(default_factory=list)  # not in the components' fit


@dataclass(frozen=True)
class Density:
    """Of two components, or of one in a single row. It shows no individual."""

    components: list[int]  # across, then up
    limits: list[list[int]]  # of each
    counts: list[list[int]]  # by row from the bottom; 0 where there are few


@dataclass(frozen=True)
class Components:
    """Of the genotypes or of the traits."""

    summary: dict[str, Any]  # for qc.json
    densities: list[Density]
    warnings: list[str]


@dataclass(frozen=True)
class PanelRecord:
    """What a plan needs to know of a panel."""

    key: str  # of its traits' values and numbers, and all that they were prepared with
    kind: str  # "least-squares", "linear" or "binary"
    traits: int
    patterns: int
    joint: int
    skewed: int
    gathered: int
    exact_rows: int


@dataclass(frozen=True)
class CohortRecord:
    key: str  # of its samples and covariates
    account: SampleAccount
    samples: int
    exact: bool  # whether its mixed model is
    chromosomes: list[tuple[int, str]]  # with the number of the file that holds each
    covariates: list[dict[str, str]]  # as qc.json has them
    panels: dict[int, PanelRecord]
    multivariate: dict[str, Any]
    # By trait:
    status: list[str]
    n: list[int]
    outliers: list[int]
    coding: list[str | None]
    cases: list[int | None]

    @property
    def trait_panels(self) -> list[int]:
        """The others hold the joint test's components."""
        return [number for number, panel in self.panels.items() if not panel.joint]


@dataclass(frozen=True)
class Prepared:
    traits: list[str]
    traits_not_selected: int
    covariates_not_selected: int
    cohorts: list[CohortRecord]
    warnings: list[str]
    digests: dict[str, str]
    components: dict[str, Any] = field(default_factory=dict)  # as qc.json has them


@dataclass(frozen=True)
class Matrix:
    """A cohort's relationship matrix."""

    variants: int
    chromosomes: dict[str, int]  # its variants on each
    digest: str
    exact: bool = False
    # For each tested chromosome, the number of the one left out of the matrix, or -1.
    fits: dict[str, int] = field(default_factory=dict)
    kind: str = "dense"  # or "given" or "sparse", which have no chromosomes
    scale: float = 1  # what the user's matrix is of this one

    @property
    def groups(self) -> dict[str, int]:
        """Each chromosome's number. Among very many, runs of small ones are left out together."""
        groups, number, room = {}, -1, 0.0
        for name, count in self.chromosomes.items():
            is_small = (
                len(self.chromosomes) > FEW_CONTIGS and 2 * FEW_CONTIGS * count < self.variants
            )
            if room <= 0 or not is_small:
                number, room = number + 1, is_small * GROUP_SHARE * self.variants
            groups[name], room = number, room - count
        return groups

    @property
    def fitted(self) -> set[int]:
        """The numbers that are left out, each of which takes a fit."""
        return {number for number in self.fits.values() if number >= 0}

    @property
    def left_out(self) -> list[str]:
        return [chrom for chrom, number in self.fits.items() if number >= 0]


@dataclass(frozen=True)
class Matrices:
    cohorts: dict[int, Matrix]  # of those with a trait to test
    warnings: list[str]
    digests: dict[str, str]
