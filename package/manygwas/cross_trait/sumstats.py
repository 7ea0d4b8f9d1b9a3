"""Reading a file of summary statistics in runs, and keeping the rows that the reference has."""

import csv
import re
import shutil
import tarfile
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from manygwas.cross_trait.config import Sumstats
from manygwas.cross_trait.formats import OTHER_GENETIC_TERMS, VCF_KEYS, Columns, recognise
from manygwas.cross_trait.matching import NO_LABEL, Matcher, orientations, places_within
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.tables.text import line_runs

LABELS = ("id", "chrom", "pos", "effect_allele", "other_allele")
MISSING = ["", ".", "NA", "#NA", "N/A", "#N/A", "na", "NaN", "nan", "-nan", "NAN", "NULL", "null"]
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf(inity)?))$"


@dataclass
class Rows:
    """What a study's files hold, as far as the reference may have it."""

    entry: str  # the trait's key in the config
    name: str = ""  # what messages call its files
    format: str = ""
    headings: dict[str, str] = field(default_factory=dict)  # by role
    chromosomes: Counter[str] = field(default_factory=Counter)  # its rows on each, if it says
    read: int = 0
    flagged: int = 0
    examples: list[str] = field(default_factory=list)
    unlabelled: Counter[str] = field(default_factory=Counter)  # by way of matching
    sizes: dict[str, float] = field(default_factory=dict)  # `cases` and `controls`, from a header
    parts: list[dict[str, np.ndarray]] = field(default_factory=list)

    def columns(self) -> dict[str, np.ndarray]:
        """Joined, without those that hold nothing. A way of matching is named `by ...`."""
        joined = defaultdict(list)
        for name in dict.fromkeys(name for part in self.parts for name in part):
            for part in self.parts:
                absent = np.full(len(part["orientation"]), -1 if name[:3] == "by " else np.nan)
                joined[name].append(part.get(name, absent))
        arrays = {name: np.concatenate(parts) for name, parts in joined.items()}
        return {k: v for k, v in arrays.items() if v.dtype.kind != "f" or not np.isnan(v).all()}


def read_sumstats(rows: Rows, path: Path, name: str, source: Sumstats, matcher: Matcher) -> None:
    """`name` is what messages call the file."""
    if not re.search(r"\.(tar(\.gz)?|tgz)$", name):
        _read_file(rows, path, name, source, matcher)
        return
    try:
        with tarfile.open(path) as archive, tempfile.TemporaryDirectory() as folder:
            for member in sorted(archive, key=lambda member: member.name):
                skipped = re.match(r"(?i)\.|readme|.*\.(tbi|md5|log|yaml)$", Path(member.name).name)
                if member.isfile() and not skipped:
                    with (copy := Path(folder, "member")).open("wb") as target:
                        shutil.copyfileobj(archive.extractfile(member), target)  # type: ignore[arg-type]
                    _read_file(rows, copy, f"{name}, {member.name}", source, matcher)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole tar archive ({error}). Copy it again.") from None


def _read_file(rows: Rows, path: Path, name: str, source: Sumstats, matcher: Matcher) -> None:
    columns = None
    for line, run in _named(line_runs(path), path, name):
        if columns is None:
            heading, line, run = _after_header(line, run, rows.sizes)
            if heading is None:
                continue
            separator = next((mark for mark in "\t,;" if mark in heading), " ")
            words = next(csv.reader([heading], delimiter=separator, skipinitialspace=True))
            header = [cell.strip().lstrip("#") for cell in words]
            header = [cell for cell in header if cell or separator != " "]
            columns = recognise(name, header, source)
            rows.format = columns.format
            rows.headings |= columns.headings
            for group, count in re.findall(r"FRQ_([AU])_(\d+)", heading):  # daner's
                rows.sizes["cases" if group == "A" else "controls"] = float(count)
        if run.strip():
            text = Text(name, line, run)
            _keep(rows, text, text.cells(separator, len(header), columns), columns, matcher)
    if columns is None:
        raise InputError(f"{name} is empty. Give a file of summary statistics.")


def _named(runs: Iterator[tuple[int, bytes]], path: Path, name: str) -> Iterator[tuple[int, bytes]]:
    try:
        yield from runs
    except InputError as error:
        raise InputError(str(error).replace(str(path), name)) from None


def _after_header(line: int, run: bytes, sizes: dict[str, float]) -> tuple[str | None, int, bytes]:
    start = 0
    while start < len(run):
        text = run[start : (start := run.index(b"\n", start) + 1)].decode().rstrip("\n")
        line += 1
        if text.startswith("##SAMPLE"):
            found = re.findall(r"Total(Cases|Controls)=\"?(\d+\.?\d*(?:e\+?\d+)?)", text)
            sizes |= {role.lower(): float(count) for role, count in found}
        is_comment = text.startswith("#") and not re.match(
            r"(?i)#(chr|snp|id|variant|marker)", text
        )
        if text.strip() and not is_comment:
            return text, line, run[start:]
    return None, line, b""


@dataclass(frozen=True)
class Text:
    name: str
    first_line: int
    run: bytes

    def cells(self, separator: str, width: int, columns: Columns) -> dict[int, pa.Array]:
        run, wanted = self.run, sorted({*columns.roles.values(), *columns.passes})
        if separator == " " and re.search(rb"\t|  | \n|\n |^ ", run):
            run = b"\n".join(b" ".join(line.split()) for line in run.split(b"\n"))
        # A lone quotation mark would open a cell that swallows the rows after it.
        is_quoted = b'"' in run and not any(line.count(b'"') % 2 for line in run.split(b"\n"))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(run),
                pyarrow.csv.ReadOptions(column_names=[*map(str, range(width))], use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, quote_char='"' if is_quoted else False
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=[*map(str, wanted)],
                    column_types=dict.fromkeys(map(str, wanted), pa.string()),
                ),
            )
        except pa.ArrowInvalid:
            quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
            lines = run.decode().split("\n")
            rows = enumerate(csv.reader(lines, delimiter=separator, quoting=quoting))
            number = next((n for n, cells in rows if cells and len(cells) != width), 0)
            raise InputError(
                f"{self.name}, line {self.first_line + number}: this does not have the header's "
                f"{width} cells. If the file is cut short, copy it again."
            ) from None
        return {n: pc.ascii_trim(table[str(n)].combine_chunks(), ' \t"') for n in wanted}

    def numbers(self, cells: pa.Array, role: str) -> np.ndarray:
        cells = _or_null(cells)
        try:
            return np.array(pc.cast(cells, pa.float64()).fill_null(np.nan))
        except pa.ArrowInvalid:
            wrong = cells.filter(pc.invert(pc.match_substring_regex(cells, NUMBER)))
            if not len(wrong):
                return self.numbers(pc.utf8_ltrim(cells, "+"), role)
        cell = wrong[0].as_py()
        place = re.search(rb"(?<![\w.])" + re.escape(cell.encode()) + rb"(?![\w.])", self.run)
        line = self.first_line + self.run.count(b"\n", 0, place.start() if place else 0)
        raise InputError(
            f"{self.name}, line {line}: '{cell}' is in the column for {role}, and is not a number. "
            "Write NA for a missing value, or name another heading in `columns`."
        )

    def log_p(self, cells: pa.Array) -> np.ndarray:
        """-log10 p, also of a p such as 1e-400, which no float holds. It is -1 for a negative p."""
        p = self.numbers(cells, "p")
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.where(p < 0, -1, -np.log10(p))
        for row in np.flatnonzero((p >= 0) & (p < 1e-300)):
            mantissa, _, exponent = cells[row].as_py().lower().partition("e")
            if float(mantissa) > 0 and exponent:
                found[row] = -np.log10(float(mantissa)) - float(exponent)
        return found


def _keep(
    rows: Rows, text: Text, cells: dict[int, pa.Array], columns: Columns, matcher: Matcher
) -> None:
    by_role = {role: cells[place] for role, place in columns.roles.items()}
    usable = np.ones(len(next(iter(cells.values()))), bool)
    for place, pattern in columns.passes.items():
        usable &= np.asarray(pc.match_substring_regex(cells[place], f"^(?i:{pattern})$"))
    if columns.test is not None:
        _require_marginal(text.name, pc.unique(cells[columns.test]).to_pylist())
    labels = _labels(text, by_role)
    orientation = orientations(labels)
    found = matcher.locate(labels, orientation)
    if "chrom" in labels.column_names:
        _count(rows, labels["chrom"].filter(usable), matcher.autosomes)
    elif "the position within the ID" in found:
        chrom, _ = places_within(labels["id"].combine_chunks())
        _count(rows, chrom.filter(usable), matcher.autosomes)
    numbers = rows.read - rows.flagged + np.cumsum(usable) - 1
    rows.read += len(usable)
    rows.flagged += int((~usable).sum())
    rows.unlabelled.update({w: int((s[usable] == NO_LABEL).sum()) for w, s in found.items()})
    rows.examples = rows.examples or [
        " ".join(str(row[key]) for key in LABELS[:3] if key in row)
        for row in labels[:2].to_pylist()
    ]
    kept = np.flatnonzero(usable & (np.max(list(found.values()), axis=0) >= 0))
    part = {f"by {way}": slots[kept] for way, slots in found.items()}
    part |= {"orientation": orientation[kept], "number": numbers[kept]}
    part["has_alleles"] = np.asarray(pc.and_(*(labels[n].is_valid() for n in LABELS[3:])))[kept]
    values = {
        role: column.take(kept)
        for role, column in by_role.items()
        if role not in (*LABELS, "ref", "alt", "variant")
    }
    if "keys" in values:
        fields = _vcf_fields(values.pop("keys"), values.pop("values"), rows.headings)
        values = {role: one for role, one in fields.items() if role not in columns.ignored} | values
    for role, column in values.items():
        part[role] = text.log_p(column) if role == "p" else text.numbers(column, role)
    rows.parts.append(part)


def _require_marginal(name: str, tests: list[str]) -> None:
    if terms := [test for test in tests if re.match(OTHER_GENETIC_TERMS, test)]:
        raise InputError(
            f"{name} has rows of the tests {a_few(terms)}. Beside those, plink2's ADD rows are "
            "adjusted for further genetic terms, and are not the additive test. Give the output of "
            "a plain --glm. If its ADD rows are from a model of their own, give those rows alone."
        )


def _count(rows: Rows, chromosomes: pa.Array, autosomes: int) -> None:
    for one in pc.value_counts(chromosomes.drop_null()).to_pylist():
        if (name := chromosome_name(one["values"], autosomes)).isdecimal():
            rows.chromosomes[name] += one["counts"]


def _labels(text: Text, cells: dict[str, pa.Array]) -> pa.Table:
    labels = {role: cells[role] for role in LABELS if role in cells}
    if "variant" in cells:
        pattern = r"^(?P<chrom>\w+):(?P<pos>\d+):(?P<other_allele>\w+):(?P<effect_allele>\w+)$"
        parts = pc.extract_regex(cells["variant"], pattern)
        labels = dict(zip((one.name for one in parts.type), parts.flatten(), strict=True)) | labels
    if "other_allele" not in labels:  # plink2's A1 is REF or ALT
        is_alt, is_ref = (pc.equal(cells["effect_allele"], cells[key]) for key in ("alt", "ref"))
        labels["other_allele"] = pc.if_else(
            is_alt, cells["ref"], pc.if_else(is_ref, cells["alt"], "?")
        )
    labels = {role: _or_null(column) for role, column in labels.items()}
    if "pos" in labels:
        labels["pos"] = text.numbers(labels["pos"], "pos")
    return pa.table(labels)


def _vcf_fields(keys: pa.Array, values: pa.Array, headings: dict[str, str]) -> dict[str, pa.Array]:
    """Each row says for itself which fields it has, and may leave off the last ones. Their
    keys are added to `headings`."""
    fields = {role: pa.nulls(len(keys), pa.string()) for role in VCF_KEYS.values()}
    split = pc.split_pattern(pc.binary_join_element_wise(values, ":" * 20, ""), ":")
    for layout in pc.unique(keys).to_pylist():
        names, rows = layout.split(":")[:20], pc.equal(keys, layout)
        for key, role in VCF_KEYS.items():
            if key in names:
                headings.setdefault(role, key)
                column = pc.list_element(split, names.index(key))
                fields[role] = pc.if_else(rows, column, fields[role])
    return fields


def _or_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
