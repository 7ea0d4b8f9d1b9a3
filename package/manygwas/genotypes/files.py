"""Which files a genotype path stands for. Runs whenever the workflow starts, so it stays light."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from manygwas.errors import Causes, InputError, a_few, config_line
from manygwas.genotypes.chromosomes import chromosome_name, chromosome_order
from manygwas.system.files import require_file

if TYPE_CHECKING:  # a shard imports this, and runs without pydantic
    from manygwas.config import Config

# These are converted before they are read.
VCF = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf", ".bcf.gz")
BIMBAM = tuple(
    ending + packing
    for ending in (".geno.txt", "_geno.txt", ".bimbam.txt", ".bimbam", ".geno", ".mgf")
    for packing in ("", ".gz")
)
# For each format, the endings that its sample table and its variant table may have.
COMPANIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    ".bed": ((".fam",), (".bim",)),
    ".pgen": ((".psam", ".fam"), (".pvar", ".pvar.zst", ".bim")),
    ".bgen": ((".sample",), ()),
    ".npy": ((".samples.txt",), (".variants.txt",)),
}
FORMATS = tuple(COMPANIONS)  # those that are read as they are
COMPANIONS |= dict.fromkeys(VCF, ((), ()))
COMPANIONS |= dict.fromkeys(BIMBAM, ((".samples.txt", ".fam"), (".anno.txt", ".anno.txt.gz")))
NEEDS_COMPANIONS = (".bed", ".pgen")
# The keys of the config that name those tables, and the formats that take them.
NAMED_TABLES = {"sample": (".bgen", ".npy", *BIMBAM), "variants": (".npy", *BIMBAM)}
# What {chrom} may stand for. Anything wider would take chr1_raw.bed along with chr1.bed.
CHROMOSOME = r"(?i:(?:chr)?(?:\d+[A-Z]?|[XYZW]|XY|MT?|PAR[12]?|[IVX]+))"


@dataclass(frozen=True)
class GenotypeFile:
    path: str
    samples: str | None
    variants: str | None
    reader: str = "bgen"
    converted: str = ""  # the folder of its copy, once it has one

    @property
    def is_vcf(self) -> bool:
        return self.path.endswith(VCF)

    @property
    def needs_conversion(self) -> bool:
        return self.path.endswith(VCF + BIMBAM)

    @property
    def parts(self) -> list[Path]:
        return [Path(path) for path in (self.path, self.samples, self.variants) if path]


def genotype_files(config: "Config") -> tuple[list[GenotypeFile], list[GenotypeFile], list[str]]:
    """Those to test, any others for the relationship matrix, and warnings."""
    given, others = config.genotypes, list[GenotypeFile]()
    files, warnings = find_genotypes(given.path, given.sample, given.variants, given.reader)
    if config.mixed.genotypes and config.is_mixed:
        others, more = find_other_genotypes(config.mixed.genotypes, given.reader, "mixed.genotypes")
        warnings += more
    elif config.mixed.genotypes:
        warnings.append("mixed.genotypes was not used, since scan.model is not mixed.")
    for key in ("kinship", "write_kinship", "refit") if not config.is_mixed else ():
        if getattr(config.mixed, key) != type(config.mixed).model_fields[key].default:
            warnings.append(f"mixed.{key} was not used, since scan.model is not mixed.")
    return files, others, warnings


def find_other_genotypes(
    patterns: Sequence[str], reader: str, key: str
) -> tuple[list[GenotypeFile], list[str]]:
    """As `find_genotypes`, for files that the config names under another key."""
    try:
        files, warnings = find_genotypes(patterns, None, None, reader)
    except InputError as error:
        raise InputError(str(error).replace("genotypes.path", key)) from None
    return files, [text.replace("genotypes.path", key) for text in warnings]


def find_genotypes(
    patterns: Sequence[str], sample: str | None, variants: str | None, reader: str
) -> tuple[list[GenotypeFile], list[str]]:
    """The files in chromosome order, and warnings about ones that seem to be left out."""
    files, warnings = [], []
    with Causes() as causes:
        expanded = {}
        for pattern in patterns:
            with causes.gather():
                whole = _with_ending(pattern)
                expanded[pattern] = found = _expand(whole) if "{chrom}" in whole else {"": whole}
                warnings += _not_taken(whole, found) if "{chrom}" in whole else []
        for chrom, path in (item for one in patterns for item in expanded.get(one, {}).items()):
            given = [table and table.replace("{chrom}", chrom) for table in (sample, variants)]
            with causes.gather():
                files.append(GenotypeFile(path, *_companions(path, given), reader))
        _require_no_gap(expanded)
    for (key, takers), table in zip(NAMED_TABLES.items(), (sample, variants), strict=True):
        if table and not any(file.path.endswith(takers) for file in files):
            names = ", ".join(ending for ending in takers if ending in FORMATS)
            raise InputError(f"genotypes.{key} is only for {names} and BIMBAM files. Remove it.")
    seen: set[Path] = set()
    for file in files:
        if (real := Path(file.path).resolve()) in seen:
            raise InputError(f"genotypes.path names {file.path} twice. Remove one mention.")
        seen.add(real)
    return files, warnings


def ending_of(path: str) -> str:
    """Its format's, which may have two parts, or nothing."""
    return next((ending for ending in COMPANIONS if path.endswith(ending)), "")


def _with_ending(pattern: str) -> str:
    """PLINK users give a prefix."""
    if ending_of(pattern):
        return pattern
    endings = [ending for ending in FORMATS if _candidates(pattern + ending)]
    endings = endings or [ending for ending in VCF if _candidates(pattern + ending)]
    if len(endings) != 1:
        raise InputError(
            f"genotypes.path: {pattern} must end in one of {', '.join(FORMATS)}, .vcf, .vcf.gz or "
            ".bcf, or for BIMBAM in .geno.txt or .geno.txt.gz. Rename or link a file in one of "
            "those formats. Convert any other with plink2 --make-pgen, such as a .ped or a .gen."
        )
    return pattern + endings[0]


def _candidates(pattern: str) -> list[str]:
    return sorted(glob.glob("*".join(map(glob.escape, pattern.split("{chrom}")))))  # noqa: PTH207


def by_chromosome(pattern: str) -> dict[str, str]:
    """The files of a {chrom} pattern, by what stands for it in their names."""
    first, *others = map(re.escape, pattern.split("{chrom}"))
    whole = re.compile(f"{first}(?P<chrom>{CHROMOSOME})" + "(?P=chrom)".join(others))
    return {
        match["chrom"]: path for path in _candidates(pattern) if (match := whole.fullmatch(path))
    }


def numbered(pattern: str) -> list[int]:
    """The numbered chromosomes that a path has files for, if it is a {chrom} pattern."""
    names = by_chromosome(pattern) if "{chrom}" in pattern else ()
    return sorted(set(map(_number, names)) - {0})


def _expand(pattern: str) -> dict[str, str]:
    found = by_chromosome(pattern)
    if not found:
        raise InputError(
            f"genotypes.path: no file matches {pattern}. Relative paths start at {Path.cwd()}."
        )
    ending = ending_of(pattern)
    for table in COMPANIONS[ending][1][:1]:  # a variant table without its genotypes is a lost file
        for chrom in by_chromosome(pattern.removesuffix(ending) + table):
            found.setdefault(chrom, pattern.replace("{chrom}", chrom))
    return {chrom: found[chrom] for chrom in sorted(found, key=_order)}


def _order(chrom: str) -> tuple:
    """An arm such as 2L goes by its number."""
    return _number(chrom) or 10**9, chromosome_order(chromosome_name(chrom, 0)), chrom


def _number(chrom: str) -> int:
    match = re.search(r"^(?i:chr)?(\d+)", chrom)
    return int(match[1]) if match else 0


def _not_taken(pattern: str, found: dict[str, str]) -> list[str]:
    others = [Path(path).name for path in _candidates(pattern) if path not in found.values()]
    warning = (
        f"{pattern.replace('{chrom}', '*')} also fits {a_few(others)}, which names no chromosome "
        "and was not used. To use such a file, add it to genotypes.path as a list item."
    )
    return [warning] if others else []


def _require_no_gap(expanded: dict[str, dict[str, str]]) -> None:
    """`expanded` has the files of each item of the path. Any of them may fill another's gap."""
    paths = [path for found in expanded.values() for path in found.values()]
    held = {_number(chrom) for found in expanded.values() for chrom in found}
    for path in (found[""] for found in expanded.values() if "" in found):
        held.update(map(int, re.findall(r"\d+", Path(path).name)))
    for pattern, found in expanded.items():
        numbers = [number for chrom in found if 0 < (number := _number(chrom)) <= 22]
        if gaps := sorted(set(range(min(numbers, default=0), max(numbers, default=0))) - held):
            raise InputError(
                f"genotypes.path has a gap: {pattern} has no file for chromosome "
                f"{', '.join(map(str, gaps))}. Restore what is missing. Or, to use just the files "
                f"that are there, name them: {config_line('genotypes.path', paths)}"
            )


def _companions(path: str, given: list[str | None]) -> tuple[str | None, str | None]:
    """The sample and variant tables. PLINK files always use those beside them."""
    require_file(path, "genotypes.path")
    ending = ending_of(path)
    tables = []
    for key, table, endings in zip(NAMED_TABLES, given, COMPANIONS[ending], strict=True):
        names = [path.removesuffix(ending) + other for other in endings]
        beside = next((name for name in names if Path(name).is_file()), None)
        if ending in NEEDS_COMPANIONS and beside is None:
            raise InputError(f"{path} needs {names[0]} beside it. Copy or link that file there.")
        if table and ending in NAMED_TABLES[key]:
            require_file(table, f"genotypes.{key}")
            beside = table
        tables.append(beside)
    if ending in BIMBAM and not tables[0]:
        raise InputError(
            f"{path} names no samples, as no BIMBAM file does. Write their IDs one a line, in the "
            f"order of its columns, in {path.removesuffix(ending)}.samples.txt."
        )
    return tables[0], tables[1]
