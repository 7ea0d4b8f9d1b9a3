"""Finding a study by its name in the GWAS Catalog, OpenGWAS or the Neale lab, and fetching it."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from manygwas.errors import InputError
from manygwas.sumstats import opengwas
from manygwas.sumstats.config import ACCESSION, NEALE, OPENGWAS, Mirrors, is_remote
from manygwas.sumstats.downloads import UnreachableError, attempted, fetch, page
from manygwas.sumstats.studies import METADATA
from manygwas.system.files import digest_of

BUILDS = {"GRCh37": r"(?i)GRCh37|hg19|\bb?37\b", "GRCh38": r"(?i)GRCh38|hg38|\bb?38\b"}
BIOMARKERS = r"30[678]\d\d(_\w+)?"  # whose files the Neale lab names otherwise


@dataclass(frozen=True)
class Located:
    address: str = field(repr=False)  # or a path. It may be signed, so it is never shown.
    name: str
    # What its metadata say.
    sizes: dict[str, float] = field(default_factory=dict)  # any of `n`, `cases` and `controls`
    build: str | None = None
    md5: str | None = None
    is_signed: bool = False  # so that each request gets another address


@contextmanager
def fetched(
    given: str, folder: Path, mirrors: Mirrors, limit_mb: float | None = None
) -> Iterator[tuple[Path, Located]]:
    """A download stays in `folder` unless all goes well, for a corrected config to reuse."""
    found = located(given, mirrors, folder)
    if not is_remote(given):
        yield Path(given), found
        return
    if not (path := folder / digest_of(found.name if found.is_signed else found.address)).exists():
        fetch(found.address, path, found.name, limit_mb)
    if found.md5 and found.md5 != _md5(path):
        path.unlink()
        raise UnreachableError(f"{found.name} does not have its published checksum. Run again.")
    try:
        yield path, found
    except InputError as error:
        raise type(error)(f"{error} The download is kept as {path}.") from None
    path.unlink(missing_ok=True)


def located(given: str, mirrors: Mirrors, scratch: Path, patient: bool = True) -> Located:
    """`given` is a `path` of the config. Unless `patient`, no request is repeated."""
    if not is_remote(given):
        found, beside = Located(given, given), Path(given + METADATA)
        return _described(found, beside.read_bytes(), str(beside)) if beside.exists() else found
    if ACCESSION.fullmatch(given):
        return _in_catalog(given, mirrors.gwas_catalog, patient)
    if match := NEALE.fullmatch(given):
        code, sex = match["code"], match["sex"] or "both_sexes"
        ending = "varorder.tsv.bgz" if re.fullmatch(BIOMARKERS, code) else "tsv.bgz"
        address = f"{mirrors.neale}/{code}.gwas.imputed_v3.{sex}.{ending}"
        return Located(address, address, build="GRCh37")
    if match := OPENGWAS.fullmatch(given):
        if not mirrors.opengwas.endswith("/api"):
            given = f"{mirrors.opengwas}/{match['id']}/{match['id']}.vcf.gz"
        else:
            address, about = opengwas.study(match["id"], mirrors.opengwas, scratch, patient)
            keys = {"n": "sample_size", "cases": "ncase", "controls": "ncontrol"}
            sizes, build = _sizes([about], keys), _build(about.get("build"))
            return Located(address, given, sizes, build, is_signed=True)
    return Located(given, given.partition("?")[0])  # a query may hold a token


def _in_catalog(accession: str, catalog: str, patient: bool) -> Located:
    """Harmonised files come first: they always have rsIDs and standard headings."""

    def content(address: str) -> bytes:
        return attempted(partial(page, address, address), address, patient)

    def listing(address: str) -> list[str]:
        text = content(address).decode(errors="replace")
        return sorted(set(re.findall(r'href="([^"/?]+/?)"', text)))

    digits = accession.removeprefix("GCST")
    first, width = (int(digits) - 1) // 1000 * 1000 + 1, len(digits)
    folder = f"{catalog}/GCST{first:0{width}d}-GCST{first + 999:0{width}d}/{accession}/"
    names, pattern = listing(folder), r".*\.(tsv|txt|csv)(\.gz)?"
    if "harmonised/" in names:
        folder, pattern = folder + "harmonised/", r".*\.h\.tsv\.gz"
        names = listing(folder)
    files = [n for n in names if re.fullmatch(pattern, n) and not re.match("(?i)md5|readme", n)]
    if len(files) != 1:
        raise InputError(
            f"{accession}: {folder} has {len(files)} files of summary statistics. Give the address "
            "of the one you want."
        )
    found = Located(address := folder + files[0], address)
    if files[0] + METADATA not in names:
        return found
    return _described(found, content(address + METADATA), address)


def _described(found: Located, metadata: bytes, name: str) -> Located:
    """With GWAS-SSF's metadata."""
    try:
        content = yaml.safe_load(metadata)
    except yaml.YAMLError:
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{name} has metadata that is not valid YAML. Correct or remove it.")
    listed = content.get("samples")
    samples = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    keys = {"n": "sample_size", "cases": "case_count", "controls": "control_count"}
    build, md5 = _build(content.get("genome_assembly")), content.get("data_file_md5sum")
    return replace(found, sizes=_sizes(samples, keys), build=build, md5=md5)


def _sizes(samples: list[dict[str, Any]], keys: Mapping[str, str]) -> dict[str, float]:
    return {
        role: float(sum(one[key] for one in samples))
        for role, key in keys.items()
        if samples and all(isinstance(one.get(key), int | float) for one in samples)
    }


def _build(text: object) -> str | None:
    """Any but the two that can be lifted stays as it is written."""
    names = (name for name, pattern in BUILDS.items() if re.search(pattern, str(text)))
    return next(names, str(text)) if text else None


def _md5(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
