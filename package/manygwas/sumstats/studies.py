"""The outside studies that a config names, one by one or in manifests."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse
from math import isnan
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from manygwas.errors import Causes, InputError, a_few
from manygwas.genotypes.files import by_chromosome, numbered
from manygwas.sumstats import published
from manygwas.sumstats.changes import HARMONISING
from manygwas.sumstats.config import Outside, Sumstats, is_remote
from manygwas.system.files import digest_of, require_file

METADATA = "-meta.yaml"  # GWAS-SSF's, beside a file
DESCRIBING = ("group", "description", "citation")
# As columns of any manifest.
STATED = ("n", "n_cases", "n_controls", "n_is", "variance", "oriented", "prevalence", *DESCRIBING)
IN_CATALOGUE = re.compile(r"[0-9a-f]{16}(\.json)?")  # a set of variants' folder, or a record
NUMBERS = ("n", "n_default", "n_cases", "n_controls", "variance", "prevalence")


def named_studies(
    settings: Outside, populations: Sequence[str], wanted: Collection[int]
) -> dict[str, Sumstats]:
    """Each with its population. `wanted` has the chromosomes that no {chrom} pattern may skip."""
    given = [(f"cross_trait.sumstats.{name}", name, one) for name, one in settings.sumstats.items()]
    for path in settings.manifest or ():
        require_file(path, "cross_trait.manifest")
        given += read_manifest(Path(path))
    studies: dict[str, Sumstats] = {}
    with Causes() as causes:
        for place, name, study in given:
            if name in studies:
                causes.add(f"{place}: there is another trait named '{name}'. Rename one.")
            if (population := study.population or populations[0]) not in populations:
                causes.add(
                    f"{place}: the population '{population}' has no reference. Name one under "
                    f"cross_trait.reference, as in `reference: {{{population}: ld.bed}}`."
                )
            for pattern in filterfalse(is_remote, study.path):
                with causes.gather():
                    files_of(pattern, place)
            gaps = [] if study.path[1:] else gaps_of(study.path[0], wanted)
            if gaps and not settings.skip_faulty:
                causes.add(gap_error(place, study.path[0], gaps))
            studies[name] = study.model_copy(update={"population": population})
    return studies


def study_paths(study: Sumstats) -> list[str]:
    """Its addresses and files."""
    found = (
        [one] if is_remote(one) else files_of(one, "cross_trait.sumstats") for one in study.path
    )
    return list(chain(*found))


def study_files(study: Sumstats) -> list[str]:
    """All that is read from disk for it."""
    files = list(filterfalse(is_remote, study_paths(study)))
    return files + [beside for path in files if Path(beside := path + METADATA).exists()]


def record_name(trait: str) -> str:
    """In a catalogue."""
    return f"{digest_of(trait)}.json"


def records_in(catalogue: Path) -> list[Path]:
    def listed(folder: Path) -> list[Path]:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208, for speed
        return [folder / name for name in filter(IN_CATALOGUE.fullmatch, names)]

    return [path for folder in listed(catalogue) for path in listed(folder)]


def gaps_of(pattern: str, wanted: Collection[int]) -> list[int]:
    """Those that it skips, or the first or last where it has all the others."""
    found = [number for number in numbered(pattern) if number in wanted]
    if len(found) > 2 and (ends := set(wanted) - set(found)) <= {min(wanted), max(wanted)}:
        return sorted(ends)
    return sorted({n for n in wanted if found and found[0] < n < found[-1]} - set(found))


def gap_error(place: str, pattern: str, gaps: Iterable[int]) -> InputError:
    return InputError(
        f"{place}: {pattern} has no file for chromosome {', '.join(map(str, gaps))}. Restore it. "
        f"For the h2 of the others alone, set `cross_trait.chromosomes: {numbered(pattern)}`."
    )


def require_parts(study: Sumstats, place: str, chromosomes: Iterable[int]) -> None:
    """A {chrom} pattern needs a file for each of the reference's `chromosomes`."""
    present = [] if study.path[1:] else numbered(study.path[0])
    if present and (gaps := sorted(set(chromosomes) - {0, *present})):
        raise gap_error(place, study.path[0], gaps)


def study_key(
    study: Sumstats, digests: Mapping[str, str], settings: Outside, build: str | None
) -> str:
    """Of all that decides the harmonised trait but the reference. `digests` are by file."""
    paths = study_paths(study)
    files = [*filter(is_remote, paths), *(digests[path] for path in study_files(study))]
    given = study.model_dump(exclude={"path", "prevalence", "population", *DESCRIBING})
    # Keys that are not set leave no trace, or a new one would outdate every catalogue.
    given = {key: value for key, value in given.items() if value or key != "n_default"}
    files += [digests[settings.chain]] if settings.chain else []
    names = [Path(path).name for path in paths]
    return digest_of([HARMONISING, files, names, given, settings.min_info, settings.min_maf, build])


def files_of(pattern: str, place: str) -> list[str]:
    if "{chrom}" in pattern and (found := by_chromosome(pattern)):
        return list(found.values())
    require_file(pattern, place)
    return [pattern]


def read_manifest(path: Path) -> Iterator[tuple[str, str, Sumstats]]:
    from manygwas.tables.reader import Reader  # a dry run without a manifest is spared its imports

    layouts = {("trait", "path"): _own_entry} | published.LAYOUTS
    reader = Reader(path, [*chain(*layouts), *Sumstats.model_fields], ragged=True)
    header = reader.names
    if not (fitting := [one for needed, one in layouts.items() if set(needed) <= set(header)]):
        raise InputError(
            f"{path} starts with {a_few(header)}. A manifest needs the columns trait and path, "
            "unless it is the Neale lab's, FinnGen's or OpenGWAS's."
        )
    cells = reader.read(list(range(len(header))))
    columns = {key: cells.labels(n).to_pylist() for n, key in enumerate(header)}
    for n, key in enumerate(header):
        if key in NUMBERS or (key in published.COUNTS and "path" not in header):
            columns[key] = [None if isnan(one) else one for one in cells.numbers(n).tolist()]
        elif key.startswith("columns."):  # here `null` is a setting, and no missing value
            texts = zip(cells.text[n].to_pylist(), columns[key], strict=True)
            columns[key] = [text if text == "null" else label for text, label in texts]
    for number, line in enumerate(cells.lines):
        place = f"{path}, line {line}"
        row = {key: one[number] for key, one in columns.items() if one[number] is not None}
        if not row or (entry := fitting[0](row)) is None:
            continue
        entry |= {key: row[key] for key in STATED if key in row}
        entry["columns"] = _columns(row, place)
        if not (name := entry.pop("trait", None)):
            raise InputError(f"{place} names no trait. Fill that in.")
        try:
            yield place, name, Sumstats.model_validate(entry)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"][:1]))
            raise InputError(f"{place}: {key}: {problem['msg']}. Correct it.") from None


def _columns(row: dict[str, Any], place: str) -> dict[str, str | None]:
    """From a cell `columns`, as in a config, and from a column `columns.ROLE` for each role."""
    cell = row.get("columns", "").strip("{} ")
    pairs = [re.split("[:=]", one, maxsplit=1) for one in re.split("[,;]", cell) if one.strip()]
    pairs += [[key[len("columns.") :], row[key]] for key in row if key.startswith("columns.")]
    if any(len(pair) < 2 for pair in pairs):
        raise InputError(f"{place}: write `columns` as in {{beta: EFFECT, p: PVAL}}.")
    given = {role.strip(" '\""): heading.strip(" '\"") for role, heading in pairs}
    return {role: None if cell == "null" else cell for role, cell in given.items()}


def _own_entry(row: dict[str, Any]) -> dict[str, Any]:
    known = {"trait", *Sumstats.model_fields} - {"columns"}
    return {key: cell for key, cell in row.items() if key in known}
