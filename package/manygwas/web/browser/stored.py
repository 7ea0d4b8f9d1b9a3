"""The tables of a results folder, each held in memory with its texts as dictionaries."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from manygwas.figures.tables import INTEGER, REAL, blocks, plain

TEXT = pa.dictionary(pa.int32(), pa.string())
# Text, whatever it looks like. Elsewhere a new column needs no entry here.
NAMES = "trait trait1 trait2 traits id effect_allele other_allele region method test status"
NAMES += " annotation"
MAY_BE_NA = "chrom label category group nearest_gene best_id best_effect_allele best_other_allele"
MAY_BE_NA += " direction"
WHOLE_NUMBERS = "locus pos start end n_variants shadow_of set set1 set2"


@dataclass(frozen=True)
class Stored:
    file: str
    title: str
    menu: str = ""  # its name in the menu, if it is there
    # Of one that may be large, which is read a block at a time. Inferring types takes all its text.
    columns: str = ""
    block_mb: int = 2  # a row must fit
    strongest: str = ""  # the column whose largest values come first
    optional: str = ""  # further `columns`, where they hold anything
    left_out: str = ""  # as numbers they would be 0 below 1e-308, and their logarithms are there


TABLES = {
    "traits": Stored("traits.tsv", "Traits", "Traits"),
    "descriptions": Stored("descriptions.tsv", "Descriptions"),
    "loci": Stored("loci.tsv", "Loci", "Loci", strongest="neg_log10_p", left_out="p p_int p_joint"),
    "clumps": Stored(
        "clumps.tsv.gz",
        "Each trait's loci",
        columns="trait locus chrom pos id effect_allele other_allele beta se t neg_log10_p start "
        "end n_variants",
        optional="shadow_of test neg_log10_p_int neg_log10_p_joint",
        block_mb=8,
        strongest="neg_log10_p",
    ),
    "sets": Stored("fine_mapping/sets.tsv", "Credible sets", "Sets", strongest="log10_bf"),
    "pips": Stored(
        "fine_mapping/variants.tsv.gz",
        "Fine-mapped variants",
        columns="trait region chrom pos id effect_allele other_allele pip set",
        strongest="pip",
    ),
    "coloc": Stored(
        "fine_mapping/coloc.tsv.gz",
        "Colocalisation",
        "Coloc",
        columns="region trait1 set1 trait2 set2 h0 h1 h2 h3 h4",
        strongest="h4",
    ),
    "heritability": Stored(
        "cross_trait/heritability.tsv", "Heritability", "Heritability", strongest="h2"
    ),
    "correlations": Stored(
        "cross_trait/correlation.tsv",
        "Genetic correlations",
        "Correlations",
        columns="trait1 trait2 method rg se p q neg_log10_p gcov_intercept status",
        strongest="neg_log10_p",
    ),
    "partitioned": Stored(
        "cross_trait/partitioned.tsv", "Partitioned heritability", strongest="coefficient_z"
    ),
    "cis": Stored("cis/units.tsv.gz", "Cis results", "Cis", strongest="best_neg_log10_p"),
    "independent": Stored(
        "cis/independent.tsv.gz", "Independent cis signals", strongest="neg_log10_p"
    ),
    "heterogeneity": Stored(
        "heterogeneity.tsv",
        "Differences between studies",
        "Differences",
        strongest="neg_log10_p_het",
    ),
    "replication": Stored(
        "replication.tsv", "Replication", "Replication", strongest="discovery_neg_log10_p"
    ),
}


def read_table(path: Path, about: Stored, cleaned: Callable[[list[str]], list[str]]) -> pa.Table:
    """`cleaned` takes the server's folders out of messages."""
    table = _parsed(path, about)
    empty = [name for name in about.optional.split() if table[name].null_count == len(table)]
    table = table.select([n for n in table.column_names if n not in about.left_out.split() + empty])
    order = None
    if about.strongest in table.column_names:
        order = pc.array_sort_indices(table[about.strongest].cast(pa.float64()), "descending")
    # A column at a time, so that the table is never held twice.
    for place, name in enumerate(table.column_names):
        column = table[name].combine_chunks()
        if pa.types.is_null(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
            column = _texts(name, column.dictionary_encode(), cleaned)
        table = table.set_column(place, name, column if order is None else column.take(order))
    pa.default_memory_pool().release_unused()
    return table


def _parsed(path: Path, about: Stored) -> pa.Table:
    texts = dict.fromkeys(f"{NAMES} {MAY_BE_NA}".split(), TEXT)
    if about.columns:
        kinds = texts | dict.fromkeys(WHOLE_NUMBERS.split(), INTEGER)
        columns = {n: kinds.get(n, REAL) for n in f"{about.columns} {about.optional}".split()}
        return pa.concat_tables(blocks(path, columns, about.block_mb))
    return csv.read_csv(
        path,
        csv.ReadOptions(use_threads=False, block_size=2**25),  # one row may name every trait
        csv.ParseOptions(delimiter="\t", newlines_in_values=True),
        csv.ConvertOptions(column_types=texts, auto_dict_encode=True),
    )


def recoded(column: pa.DictionaryArray, texts: pa.Array) -> pa.DictionaryArray:
    """With `texts`, which may repeat or be null, in place of its dictionary's."""
    coded = texts.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices.take(column.indices), coded.dictionary)


def _texts(
    name: str, column: pa.DictionaryArray, cleaned: Callable[[list[str]], list[str]]
) -> pa.DictionaryArray:
    texts = list(map(plain, column.dictionary.to_pylist()))
    texts = cleaned(texts) if name.endswith("status") else texts
    absent = None if name in NAMES.split() else "NA"
    return recoded(column, pa.array([None if one == absent else one for one in texts], pa.string()))
