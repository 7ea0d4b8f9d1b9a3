"""The columns of the cross-trait tables, and the pieces of them that jobs leave for the merge."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.tasks import NAME
from manygwas.layout import Layout
from manygwas.system.files import atomic

# Until the merge, traits are their numbers in the plan.
INTEGERS = ("trait", "trait1", "trait2", "n_snps", "start", "end", "components")
TEXTS = ("method", "estimator", "status", "locus", "chrom")
COLUMNS = {
    "heritability": "trait method h2 se intercept intercept_se p neg_log10_p estimator status "
    "n_snps n mean_chi2 lambda_gc ratio ratio_se h2_liability se_liability log_likelihood",
    "correlation": "trait1 trait2 method rg se p q neg_log10_p estimator status n_snps gcov "
    "gcov_se gcov_intercept gcov_intercept_se h2_1 h2_2 intercept_1 intercept_2 p_rg_is_1",
    "local_heritability": "locus chrom start end trait h2 h2_liability p neg_log10_p status "
    "n_snps components n",
    "local_correlation": "locus chrom start end trait1 trait2 rg rg_lower rg_upper p q "
    "neg_log10_p status gcov",
}
STEPS = {"heritability": ["h2"], "correlation": ["batched", "rg"]}
STEPS |= {"local_heritability": ["lava"], "local_correlation": ["lava"]}


def schema(name: str) -> pa.Schema:
    kinds = dict.fromkeys(INTEGERS, pa.int64()) | dict.fromkeys(TEXTS, pa.string())
    return pa.schema([(key, kinds.get(key, pa.float64())) for key in COLUMNS[name].split()])


def from_rows(name: str, rows: Iterable[Mapping[str, object]]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), schema(name))


def from_columns(name: str, columns: Mapping[str, object], size: int) -> pa.Table:
    fields = schema(name)
    return pa.table([columns.get(one.name, pa.nulls(size)) for one in fields], schema=fields)


def write_piece(folder: Path, name: str, table: pa.Table) -> None:
    with atomic(folder / f"{name}.parquet") as private:
        pq.write_table(table, private)


def pieces(layout: Layout, jobs: Mapping[str, Iterable[str]], name: str) -> Iterator[pa.Table]:
    """Of one table. `jobs` has the shards of each step."""
    for step in STEPS[name]:
        for shard in jobs[step]:
            yield pq.read_table(layout.task(NAME, step, shard) / f"{name}.parquet")
