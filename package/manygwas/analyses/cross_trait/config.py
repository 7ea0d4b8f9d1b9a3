"""The `cross_trait` section of the config."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from manygwas.config.types import FilePath, Names, Paths, Section, as_list
from manygwas.sumstats.formats import NAMES

URL = re.compile(r"(?i)(https?|ftp)://")
ACCESSION = re.compile(r"GCST\d+")
SOLE_POPULATION = "reference"

Build = Literal["GRCh37", "GRCh38"]
Method = Literal["ldsc", "sumher", "lava", "popcorn"]
Share = Annotated[float, Field(gt=0, lt=1)]
Column = Literal[
    "id",
    "chrom",
    "pos",
    "effect_allele",
    "other_allele",
    "beta",
    "odds_ratio",
    "z",
    "se",
    "p",
    "neg_log10_p",
    "eaf",
    "maf",
    "info",
    "n",
    "n_effective",
    "n_cases",
    "n_controls",
    "test",
]
FormatName = Literal[*NAMES]  # type: ignore[valid-type]


def is_remote(path: str) -> bool:
    return bool(URL.match(path) or ACCESSION.fullmatch(path))


Place = Annotated[
    str,
    Field(min_length=1),
    AfterValidator(lambda path: path if is_remote(path) else str(Path(path).expanduser())),
]


class Sumstats(Section):
    path: Annotated[
        list[Place],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = Field(description="A file, a {chrom} pattern, a URL or an accession, or a list of files.")
    format: FormatName | None = Field(None, description="By default recognised from the header.")
    columns: dict[Column, str | None] = Field({}, description="Headings; null ignores a column.")
    n: float | None = Field(None, gt=2, description="Takes the place of the file's sample size.")
    n_cases: float | None = Field(None, gt=0, description="Of a binary trait.")
    n_controls: float | None = Field(None, gt=0, description="Of a binary trait.")
    n_is: Literal["total", "effective", "half-effective"] | None = Field(
        None, description="What N counts, where the cases and controls leave that open."
    )
    variance: float | None = Field(None, gt=0, description="Of the trait; N then follows from se.")
    oriented: bool = Field(False, description="Effect alleles were chosen to give one sign.")
    prevalence: Share | None = Field(None, description="In the population, for liability h2.")
    population: str | None = Field(None, description="Its reference; by default the first.")
    genome_build: Build | None = Field(None, description="Of the file's positions.")
    _pattern: str = ""  # the {chrom} pattern that `path` has come from

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | list) else given

    @model_validator(mode="after")
    def _cases_with_controls(self) -> "Sumstats":
        if (self.n_cases is None) != (self.n_controls is None):
            raise ValueError("give n_cases and n_controls together")
        return self


class Mirrors(Section):
    gwas_catalog: str = Field(
        "https://ftp.ebi.ac.uk/pub/databases/gwas/summary_statistics",
        description="Where GWAS Catalog accessions are.",
    )
    opengwas: str = Field("https://gwas.mrcieu.ac.uk/files", description="Where its files are.")


class Ldsc(Section):
    estimator: Literal["auto", "ldsc", "batched"] = Field("auto", description="Of correlations.")
    pairs: list[tuple[str, str]] = Field([], description="Always by ldsc's own estimator.")
    free_intercept: bool = Field(True, description="Or fix it at 1, and at 0 between traits.")
    two_step_rg: bool = Field(False, description="As ldsc's --two-step 30, in its estimator.")


class Sumher(Section):
    alpha: float = Field(-0.25, ge=-3, le=3, description="How h2 depends on allele frequency.")
    thin: bool | FilePath = Field(False, description="LDAK-Thin, or the variants that it kept.")
    inflation: Literal["none", "intercept", "genomic-control"] = Field(
        "none", description="The allowance for confounding in a heritability."
    )


class Lava(Section):
    loci: FilePath | None = Field(None, description="By default each megabase is a locus.")
    p: float | None = Field(None, gt=0, le=1, description="Both traits' local h2 must reach it.")
    overlap: bool | FilePath = Field(True, description="From LDSC, none, or a file's matrix.")


class Popcorn(Section):
    effects: Literal["standardised", "per-allele"] = Field(
        "standardised", description="Genetic-impact or genetic-effect correlation."
    )


class CrossTrait(Section):
    reference: Paths | dict[Annotated[str, Field(pattern=r"^\w+$")], Paths] | None = Field(
        None, description="Genotypes for LD, or those of each of two populations."
    )
    reference_samples: FilePath | None = Field(None, description="The only samples to use of it.")
    ld_scores: FilePath | None = Field(None, description="Or a folder in ldsc's layout.")
    chromosomes: Annotated[list[Annotated[int, Field(gt=0)]], Field(min_length=1)] | None = Field(
        None, description="The only ones whose h2 is wanted; by default all autosomes."
    )
    regression_variants: FilePath | None = Field(None, description="Such as the HapMap3 list.")
    annotations: FilePath | None = Field(None, description="ldsc .annot files, with {chrom}.")
    window_bp: int | None = Field(None, gt=0, description="On each side; by default 1,000,000.")
    window_cm: float | None = Field(None, gt=0, description="Or in centimorgans.")
    window_snps: int | None = Field(None, gt=0, description="Or in variants.")
    traits: Names | None = Field(None, description="Of the scan: names or globs; by default all.")
    prevalence: dict[str, Share] = Field({}, description="By the name of a binary trait.")
    sumstats: dict[str, Sumstats] = Field({}, description="Outside statistics, by trait.")
    manifest: Paths | None = Field(None, description="Tables that list more of them.")
    skip_faulty: bool = Field(False, description="Go on without a file that cannot be used.")
    mirrors: Mirrors = Mirrors.model_validate({})
    catalogue: FilePath | None = Field(None, description="A lasting folder of harmonised traits.")
    min_info: float = Field(0.9, ge=0, description="The least INFO, where there is one.")
    min_maf: float = Field(0.01, ge=0, lt=0.5, description="A study's MAF must be above it.")
    against: Names | None = Field(None, description="Only pairs with one of these traits.")
    methods: Annotated[
        list[Method],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=Method | list[Method]),
    ] = Field(["ldsc"], description="Any of ldsc, sumher, lava and popcorn.")
    ldsc: Ldsc = Ldsc.model_validate({})
    sumher: Sumher = Sumher.model_validate({})
    lava: Lava = Lava.model_validate({})
    popcorn: Popcorn = Popcorn.model_validate({})

    @property
    def panels(self) -> dict[str, list[str]]:
        if isinstance(self.reference, dict):
            return self.reference
        return {SOLE_POPULATION: self.reference} if self.reference else {}

    @property
    def populations(self) -> list[str]:
        return list(self.panels) or [SOLE_POPULATION]

    @property
    def has_outside_traits(self) -> bool:
        return bool(self.sumstats or self.manifest or self.catalogue)

    def takes(self, chrom: object) -> bool:
        return not self.chromosomes or str(chrom) in map(str, self.chromosomes)

    def uses(self, method: str) -> bool:
        """LAVA takes the overlap of samples from LDSC."""
        for_lava = "lava" in self.methods and self.lava.overlap is True
        return method in self.methods or (method == "ldsc" and for_lava)

    @field_validator("sumstats", "prevalence", mode="before")
    @classmethod
    def _nothing_listed(cls, given: Any) -> Any:
        return {} if given is None else given

    @model_validator(mode="after")
    def _fits_together(self) -> "CrossTrait":
        if bool(self.panels) == bool(self.ld_scores):
            raise ValueError("give either reference, with genotypes for LD, or ld_scores")
        windows = [key for key in ("window_bp", "window_cm", "window_snps") if getattr(self, key)]
        if len(windows) > 1:
            raise ValueError(f"{' and '.join(windows)} are both given; keep one")
        needs: list[str] = [method for method in self.methods if method != "ldsc"]
        needs += [key for key in ("annotations", "reference_samples") if getattr(self, key)]
        if self.ld_scores and needs:
            raise ValueError(f"{needs[0]} needs genotypes; give reference in place of ld_scores")
        if len(self.panels) > 2 or ("popcorn" in self.methods and len(self.panels) != 2):
            raise ValueError(
                "popcorn needs two references, as in `reference: {EUR: eur.bed, EAS: eas.bed}`, "
                "and no run takes more"
            )
        if self.ldsc.estimator == "batched" and self.ldsc.two_step_rg and not self.ldsc.pairs:
            raise ValueError("ldsc.two_step_rg does not apply to the batched estimator; remove it")
        return self
