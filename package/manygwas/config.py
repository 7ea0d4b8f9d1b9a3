"""The config: the one source of its keys, defaults and JSON schema."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import yaml
from pydantic import BaseModel, Field, ValidationError, model_validator

from manygwas.cis.config import Cis
from manygwas.config_types import Codes, FilePath, Names, Paths, Section, as_list
from manygwas.cross_trait.config import CrossTrait
from manygwas.errors import InputError, suggestion

PATH_KEYS = (
    "path",
    "keep",
    "remove",
    "extract",
    "exclude",
    "genes",
    "genotypes",
    "unrelated",
    "sample",
    "names",
    "variants",
)


class Genotypes(Section):
    path: Paths = Field([], description="One file, a {chrom} pattern, or a list of either.")
    sample: FilePath | None = Field(None, description="Sample IDs of a .bgen or .npy.")
    variants: FilePath | None = Field(None, description="The variant table of a .npy.")
    reader: Literal["bgen", "bgen-reader"] = Field("bgen", description="Decodes BGEN files.")
    autosomes: int = Field(22, ge=1, description="23 to 26 mean X, Y, XY and MT while this is 22.")


class TableSection(Section):
    layout: Literal["samples-in-rows", "traits-in-rows"] = Field(
        "samples-in-rows", description="What each row of the table holds."
    )
    sheet: str | None = Field(None, description="Of a workbook with several tables.")
    sample: FilePath | None = Field(None, description="Sample IDs of a .npy.")
    names: FilePath | None = Field(None, description="Trait or covariate names of a .npy.")
    id_column: str | None = Field(None, description="By default IID, eid, ID, sample or the like.")
    missing_codes: Codes = Field([], description="More values that mean missing, such as -9.")
    real_values: Codes = Field([], description="Values that look like missing codes but are data.")

    def lists_of(self, path: str) -> tuple[str | None, str | None]:
        """The sample list and the name list of a .npy: those given, or those beside it."""
        if not path.endswith(".npy"):
            return None, None
        samples, names = (
            f"{path.removesuffix('.npy')}.{kind}.txt" for kind in ("samples", "names")
        )
        return self.sample or samples, self.names or (names if Path(names).exists() else None)


class Phenotypes(TableSection):
    path: Paths = Field([], description="A table of traits, or several to join by ID.")
    traits: Names | None = Field(None, description="Names or globs; by default all but the IDs.")
    binary: Names = Field([], description="Names or globs of the traits with cases and controls.")
    min_cases: int = Field(
        10, ge=1, description="The fewest cases, and controls, of a binary trait."
    )
    transform: Literal["none", "rank-normal"] = Field("none", description="After all exclusions.")
    outlier_sd: float | None = Field(
        None, gt=0, description="Values more standard deviations from the mean become missing."
    )


class Covariates(TableSection):
    path: Paths | None = Field(None, description="A table of covariates, or several.")
    columns: Names | None = Field(None, description="Names or globs; by default all but the IDs.")
    categorical: Names = Field([], description="Numeric columns that hold categories.")
    quantitative: Names = Field([], description="Columns that look like codes but are quantities.")

    @model_validator(mode="after")
    def _needs_path(self) -> "Covariates":
        if self.path is None and (self.columns or self.categorical or self.quantitative):
            raise ValueError("columns are named but there is no path; add covariates.path")
        return self


class Samples(Section):
    keep: Paths | None = Field(None, description="Lists of the only samples to use.")
    remove: Paths | None = Field(None, description="Lists of samples to leave out.")
    remove_may_match_nobody: bool = Field(False, description="As a list of withdrawals may.")
    lookalike_ids: Literal["stop", "same", "distinct"] = Field(
        "stop", description="Whether unmatched IDs such as 7 and 007 are one person."
    )
    unrelated: bool | FilePath = Field(
        False, description="Drop relatives: true to estimate kinship, or a list of related pairs."
    )


class Variants(Section):
    min_mac: float = Field(5, ge=0, description="The least minor allele count.")
    min_maf: float = Field(0, ge=0, le=0.5, description="The least minor allele frequency.")
    max_missing: float = Field(0.1, ge=0, le=1, description="The largest share of missing calls.")
    min_info: float | None = Field(None, ge=0, le=2, description="The least INFO of a dosage.")
    extract: FilePath | None = Field(None, description="A list of the only variant IDs to test.")
    exclude: FilePath | None = Field(None, description="A list of variant IDs to leave out.")


class Scan(Section):
    enabled: bool | None = Field(None, description="By default, if there are traits and no cis.")
    model: Literal["fixed", "mixed"] = Field("fixed", description="Mixed allows for relatives.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where shards compute.")
    store: Literal["full", "compact", "hits"] = Field(
        "full", description="Keep every test in about 4 bytes, in about 2, or only the hits."
    )
    hit_p: float = Field(5e-8, gt=0, le=1, description="The largest p in results.tsv.gz.")
    shard_variants: int | None = Field(None, ge=1, description="By default sized from the work.")
    top_k: int = Field(0, ge=0, le=10_000, description="Also keep each trait's k best variants.")
    condition: Names = Field([], description="Variant IDs to adjust for.")
    interaction: str | None = Field(None, description="A covariate to test each variant against.")
    robust: bool = Field(False, description="Changes nothing: interaction tests are always robust.")
    max_inflation: float | None = Field(
        1.05, ge=1, description="The most inflation from ancestry and relatives; null accepts any."
    )
    multivariate: bool = Field(False, description="Test each variant against all traits jointly.")

    @model_validator(mode="after")
    def _needs_interaction(self) -> "Scan":
        if self.robust and self.interaction is None:
            raise ValueError("robust applies to interaction tests only; add scan.interaction")
        return self


class Mixed(Section):
    genotypes: Paths | None = Field(None, description="Other variants for the relationships.")
    loco: bool = Field(True, description="Leave the tested chromosome out of the relationships.")
    exact_samples: int = Field(
        4000, ge=0, le=20_000, description="Larger cohorts use a variance ratio."
    )


class Loci(Section):
    p: float | None = Field(None, gt=0, le=1, description="The largest p that is clumped.")
    r2: float = Field(0.1, gt=0, le=1, description="The least r2 with a clump's index variant.")
    window_bp: int = Field(500_000, ge=0, description="The furthest from that variant.")
    genes: FilePath | None = Field(None, description="A GTF or BED file, for the nearest gene.")


class Config(Section):
    output: FilePath = Field("results", description="The results folder.")
    seed: int = Field(1, ge=0, description="Seeds the rounding to fixed point.")
    genome_build: Literal["GRCh37", "GRCh38"] | None = Field(None, description="For exports.")
    genotypes: Genotypes = Genotypes.model_validate({})
    phenotypes: Phenotypes = Phenotypes.model_validate({})
    covariates: Covariates = Covariates.model_validate({})
    samples: Samples = Samples.model_validate({})
    variants: Variants = Variants.model_validate({})
    scan: Scan = Scan.model_validate({})
    mixed: Mixed = Mixed.model_validate({})
    loci: Loci = Loci.model_validate({})
    cross_trait: CrossTrait | None = Field(None, description="Heritabilities and correlations.")
    cis: Cis | None = Field(None, description="Features of the variants near each trait.")

    @property
    def scans(self) -> bool:
        if self.scan.enabled is not None:
            return self.scan.enabled
        has_cohort = bool(self.genotypes.path or self.phenotypes.path)
        return self.cis is None and (self.cross_trait is None or has_cohort)

    @property
    def correlates_scan(self) -> bool:
        """Whether the scan's own traits take part in the cross-trait analyses."""
        return self.scans and self.cross_trait is not None and self.cross_trait.traits != []

    @property
    def keeps_regression_tests(self) -> bool:
        """Whether a scan that stores only hits must also keep its tests of those variants."""
        return self.correlates_scan and self.scan.store == "hits"

    @property
    def is_mixed(self) -> bool:
        return (self.scans or self.cis is not None) and self.scan.model == "mixed"

    @property
    def clump_p(self) -> float:
        """A lax `hit_p` is a way to list many tests, and would make all the genome one locus."""
        return self.loci.p or (self.scan.hit_p if self.scan.hit_p <= 1e-3 else 5e-8)

    @model_validator(mode="after")
    def _has_inputs(self) -> "Config":
        for name in ("genotypes", "phenotypes"):
            if (self.scans or self.cis) and not getattr(self, name).path:
                raise ValueError(f"'{name}.path' is required")
        if not (self.scans or self.cross_trait or self.cis):
            raise ValueError("scan.enabled is false, which leaves nothing to do; remove it")
        outside = self.cross_trait
        if outside and not (self.correlates_scan or outside.has_outside_traits):
            raise ValueError(
                "cross_trait has no traits; give cross_trait.sumstats, or genotypes.path and "
                "phenotypes.path for a scan"
            )
        return self

    @model_validator(mode="after")
    def _clumps_are_hits(self) -> "Config":
        if (self.loci.p or 0) > self.scan.hit_p:
            raise ValueError("loci.p is above scan.hit_p, and only hits are clumped; lower it")
        return self

    @model_validator(mode="after")
    def _further_tests_are_least_squares(self) -> "Config":
        other = "scan.model: mixed" if self.is_mixed else self.phenotypes.binary and "binary traits"
        for key in ("interaction", "multivariate"):
            if other and getattr(self.scan, key):
                raise ValueError(
                    f"scan.{key} is a least-squares test, and cannot go with {other}; give each a "
                    "run of its own"
                )
        return self


def read_config_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"There is no config at {path}. Write one with `manygwas init DIR`, name yours, or "
            "give `manygwas run` its --genotypes, --phenotypes and --output."
        )
    try:
        _require_distinct_keys(path, yaml.compose(path.read_bytes(), yaml.SafeLoader))
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Indent with spaces, and "
            "put quotes around a value that starts with * or {."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no keys. It needs genotypes.path and phenotypes.path.")
    return content


def _require_distinct_keys(path: Path, node: yaml.Node | None) -> None:
    """YAML lets the second of two equal keys replace the first without a word."""
    lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        line = key.start_mark.line + 1
        if (name := str(key.value)) in lines:
            raise InputError(f"{path}: '{name}' is in lines {lines[name]} and {line}. Merge them.")
        lines[name] = line
        _require_distinct_keys(path, value)


def parse_config(given: Mapping[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        # A misspelt key often causes a missing one, so it goes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{origin}: " + " ".join(dict.fromkeys(map(_explain, problems)))) from None


def input_paths(config: Config, *sections: str) -> list[tuple[str, str]]:
    """The config key and the path of each table or list in these sections."""
    found = []
    for name in sections:
        section = getattr(config, name)
        if isinstance(section, TableSection):
            for path in getattr(section, "path", None) or []:
                files = zip(
                    ("path", "sample", "names"), (path, *section.lists_of(path)), strict=True
                )
                found += [(f"{name}.{key}", file) for key, file in files if file]
        elif isinstance(section, Samples | Variants | Loci):
            paths = {key: getattr(section, key, None) for key in PATH_KEYS}
            for key, given in paths.items():
                found += [(f"{name}.{key}", p) for p in as_list(given) if isinstance(p, str)]
    return found


def keys(model: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    """Every key and section, dotted."""
    found = []
    for name, field in model.model_fields.items():
        found.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                found += keys(kind, f"{prefix}{name}.")
    return found


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        misplaced = [known for known in keys() if known.split(".")[-1] == problem["loc"][-1]]
        usual = re.sub(r"(?<=sumstats\.).*\.", "", key)  # without the name of a trait
        hint = f" Did you mean '{misplaced[0]}'?" if misplaced else suggestion(usual, keys())
        return f"unknown key '{key}'.{hint or ' config/README.md lists the keys.'}"
    if problem["type"] == "missing":
        return f"'{key}' is required."
    if problem["type"] == "model_type":
        return f"'{key or 'the config'}' must hold keys, such as 'path: ...', not a single value."
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}.".removeprefix(": ")
    # The other parts name the members of a union, or the items of a list.
    parts = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part]
    key = ".".join(part for part in parts if part not in ("bool", "str", "float"))
    return f"{key} is {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}."
