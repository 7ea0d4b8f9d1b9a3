"""ldsc's files: LD scores with their counts, annotations, and lists of regression variants."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from manygwas.analyses.cross_trait.inputs import by_number, score_files
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.files import by_chromosome
from manygwas.tables.header import is_index
from manygwas.tables.ids import read_words
from manygwas.tables.numbers import Numbers
from manygwas.tables.reader import Cells, Reader
from manygwas.tables.tsv import write_tsv

LABELS = ("chr", "snp", "bp", "cm", "maf")
ID_HEADINGS = ("snp", "rsid", "id", "variant_id")


@dataclass(frozen=True)
class Totals:
    """Over a chromosome's variants."""

    M: dict[str, float]  # by annotation. For Popcorn: each population's variances.
    M_5_50: dict[str, float] = field(default_factory=dict)  # of the common ones
    samples: int = 0
    Q: float = 0  # of SumHer's shares


def _numbers(cells: Cells, column: int) -> np.ndarray:
    values = cells.numbers(column)
    cells.require(~np.isnan(values), column, "It must be a number.")
    return values


def _value_columns(reader: Reader) -> dict[str, int]:
    named = {name: column for column, name in enumerate(reader.header) if not is_index(name)}
    return {name: column for name, column in named.items() if reader.names[column] not in LABELS}


def _chromosomes(cells: Cells, column: int, autosomes: int) -> np.ndarray:
    spelt = cells.text[column].dictionary_encode()
    names = [chromosome_name(name, autosomes) for name in spelt.dictionary.to_pylist()]
    return np.array(names, object)[spelt.indices.to_numpy()]


def _read_counts(path: Path, scores: Path, count: int) -> np.ndarray:
    words = read_words(path)
    counts = Numbers(path).parse(pa.array(words, pa.string()), lambda n: f"number {n + 1}")
    if len(counts) != count or np.isnan(counts).any():
        raise InputError(f"{path} needs one number for each score in {scores}. Restore it.")
    return counts


def read_scores(
    folder: Path, autosomes: int, takes: Callable[[str], bool]
) -> tuple[pa.Table, dict[str, float]]:
    """The variants with their total score, and the number of common variants by chromosome."""
    files, tables, common = score_files(folder), [], dict[str, float]()
    for path, counted in zip(files[::2], files[1::2], strict=True):
        reader = Reader(path, LABELS)
        columns, labels = _value_columns(reader), [reader.find(name) for name in LABELS[:3]]
        total = [name for name in columns if len(columns) == 1 or name in ("baseL2", "base")]
        if not total or None in labels:
            raise InputError(
                f"{path} has the columns {a_few(reader.header)}, and needs CHR, SNP, BP and L2 or "
                "baseL2. Give the scores of all variants together."
            )
        count = _read_counts(counted, path, len(columns))[list(columns).index(total[0])]
        chrom, snp, bp = map(reader.names.index, LABELS[:3])
        cells = reader.read([chrom, snp, bp, columns[total[0]]])
        names = _chromosomes(cells, chrom, autosomes)
        shares = pd.Series(names).value_counts(normalize=True, sort=False).to_dict()
        shares = shares or {str(by_number(path)): 1}
        if not any(map(takes, shares)):
            continue
        if not all(map(takes, shares)):
            raise InputError(
                f"{path} holds several chromosomes under one count of variants, so "
                "cross_trait.chromosomes cannot choose among them. Give each a file of its own."
            )
        common |= {name: common.get(name, 0) + count * one for name, one in shares.items()}
        table = {
            "chrom": pa.array(names, pa.string()),
            "pos": _numbers(cells, bp).astype(np.int64),
            "id": cells.text[snp],
            "L2": _numbers(cells, columns[total[0]]),
        }
        tables.append(pa.table(table).sort_by("pos"))
    return pa.concat_tables(tables) if tables else pa.table({}), common


def write_scores(folder: Path, chrom: str, variants: pa.Table, totals: Totals) -> None:
    names = list(totals.M)
    table = variants.select(["chrom", "id", "pos", *names])
    headings = ["CHR", "SNP", "BP", "baseL2" if names[1:] else "L2", *names[1:]]
    write_tsv(
        folder / f"{chrom}.l2.ldscore.gz", [table.rename_columns(headings)], for_programs=True
    )
    for kind, counts in (("M", totals.M), ("M_5_50", totals.M_5_50)):
        text = "\t".join(f"{count:.10g}" for count in counts.values())
        (folder / f"{chrom}.l2.{kind}").write_text(text + "\n")


def read_annotations(
    pattern: str, every: pa.Table, wanted: pa.Table, autosomes: int
) -> dict[str, np.ndarray]:
    """For the `wanted` of `every` variant of a chromosome. Without IDs, rows go by file order."""
    chrom = every["chrom"][0].as_py()
    files = by_chromosome(pattern) if "{chrom}" in pattern else {chrom: pattern}
    paths = [path for name, path in files.items() if chromosome_name(name, autosomes) == chrom]
    if not paths:
        raise InputError(f"cross_trait.annotations: {pattern} has no chromosome {chrom}. Add it.")
    reader = Reader(path := Path(paths[0]), LABELS)
    columns = {name: column for name, column in _value_columns(reader).items() if name != "base"}
    place, snp = reader.find("chr"), reader.find("snp")
    cells = reader.read([n for n in (place, snp, *columns.values()) if n is not None] or [0])
    if place is not None:
        cells = cells.take(np.flatnonzero(_chromosomes(cells, place, autosomes) == chrom))
    in_file, ours = (
        table["record"].to_numpy() * 2**16 + table["allele"].to_numpy() for table in (every, wanted)
    )
    rows = np.searchsorted(np.sort(in_file), ours)
    listed = every["id"].take(np.argsort(in_file)).to_pylist()
    if snp is not None and cells.text[snp].to_pylist() != listed:
        ids = pd.Index(cells.text[snp].to_pylist())
        once = np.flatnonzero(~ids.duplicated(keep=False))
        cells, rows = cells.take(once), ids[once].get_indexer(wanted["id"].to_pylist())
        if (rows < 0).any():
            raise InputError(
                f"{path} does not have exactly one row for {wanted['id'][int(rows.argmin())]}. "
                "Annotate every variant of cross_trait.reference."
            )
    elif len(cells) != len(every):
        raise InputError(
            f"{path} has {len(cells):,} rows, and chromosome {chrom} of the reference has "
            f"{len(every):,} variants. Give it a row for each, or a column SNP."
        )
    return {name: _numbers(cells, column)[rows] for name, column in columns.items()}


def read_variant_list(path: Path) -> pd.DataFrame:
    """IDs as `id`, and `effect_allele` and `other_allele` if a header names A1 and A2."""
    reader = Reader(path, (*ID_HEADINGS, "a1", "a2"), optional_header=True)
    columns = {"id": reader.find(*ID_HEADINGS) or 0}
    if {"a1", "a2"} <= set(reader.names):
        columns |= {"effect_allele": reader.names.index("a1")}
        columns |= {"other_allele": reader.names.index("a2")}
    cells = reader.read(columns.values())
    return pd.DataFrame({name: cells.text[column].to_pylist() for name, column in columns.items()})
