"""The config's keys for outside summary statistics."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from manygwas.config.types import FilePath, Names, Paths, Section, as_list
from manygwas.sumstats.formats import NAMES

URL = re.compile(r"(?i)(https?|ftp)://")
ACCESSION = re.compile(r"GCST\d+")
OPENGWAS = re.compile(r"(?a)opengwas:(?P<id>\w[\w.-]*)")
NEALE = re.compile(r"(?a)neale:(?P<code>\w+)(\.(?P<sex>both_sexes|female|male))?")
SOLE_POPULATION = "reference"

Build = Literal["GRCh37", "GRCh38"]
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
    return bool(URL.match(path)) or any(one.fullmatch(path) for one in (ACCESSION, OPENGWAS, NEALE))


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
    ] = Field(description="A file, a {chrom} pattern, a URL, a study's name, or a list of files.")
    format: FormatName | None = Field(None, description="By default recognised from the header.")
    columns: dict[Column, str | None] = Field({}, description="Headings; null ignores a column.")
    n: float | None = Field(None, gt=2, description="Takes the place of the file's sample size.")
    n_default: float | None = Field(None, gt=2, description="For a file without a sample size.")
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
    group: str = Field("", description="By which a catalogue's traits are chosen.")
    description: str = Field("", description="What the trait is.")
    citation: str = Field("", description="Whom to cite for it.")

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
    opengwas: str = Field(
        "https://api.opengwas.io/api",
        description="Its API, if this ends in /api; or else a folder with each ID/ID.vcf.gz.",
    )
    neale: str = Field(
        "https://broad-ukb-sumstats-us-east-1.s3.amazonaws.com/round2/additive-tsvs",
        description="Where the Neale lab's files are.",
    )

    @field_validator("*")
    @classmethod
    def _without_slash(cls, address: str) -> str:
        return address.rstrip("/")


class Compared(Section):
    catalogue: FilePath | None = Field(None, description="It is only read. By default the run's.")
    groups: Names = Field([], description="Its groups that take part.")
    traits: Names = Field([], description="Its traits that do. With neither key, all do.")

    @model_validator(mode="before")
    @classmethod
    def _folder_alone(cls, given: Any) -> Any:
        return {"catalogue": given} if isinstance(given, str) else given

    @field_validator("groups", "traits")
    @classmethod
    def _none_blank(cls, names: list[str]) -> list[str]:
        if "" in names:
            raise ValueError("a name is empty; remove it")
        return names


class Outside(Section):
    """Which studies there are, and how they are harmonised."""

    sumstats: dict[str, Sumstats] = Field({}, description="Outside statistics, by trait.")
    manifest: Paths | None = Field(None, description="Tables that list more of them.")
    skip_faulty: bool = Field(False, description="Go on without a file that cannot be used.")
    mirrors: Mirrors = Mirrors.model_validate({})
    max_download_mb: float | None = Field(None, gt=0, description="A larger file is refused.")
    reference_build: Build | None = Field(None, description="By default `genome_build`.")
    chain: FilePath | None = Field(None, description="From the other build to the reference's.")
    catalogue: FilePath | None = Field(None, description="A lasting folder of harmonised traits.")
    compare_with: Annotated[
        list[Compared],
        BeforeValidator(as_list, json_schema_input_type=str | Compared | list[str | Compared]),
    ] = Field([], description="Catalogues, or groups of them, to compare the run's traits with.")
    min_info: float = Field(0.9, ge=0, description="The least INFO, where there is one.")
    min_maf: float = Field(0.01, ge=0, lt=0.5, description="A study's MAF must be above it.")

    @property
    def order(self) -> list[str]:
        """That of the results, which a digest of `sumstats` does not show."""
        return list(self.sumstats)

    def folder_of(self, compared: Compared) -> Path:
        return Path(compared.catalogue or self.catalogue or "")

    @field_validator("sumstats", "prevalence", mode="before", check_fields=False)
    @classmethod
    def _nothing_listed(cls, given: Any) -> Any:
        return {} if given is None else given
