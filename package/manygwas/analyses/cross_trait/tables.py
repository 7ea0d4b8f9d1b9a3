"""The columns of the cross-trait tables, and the pieces of them that tasks leave for the merge."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.regression import Row
from manygwas.steps.job import Job, task_result
from manygwas.steps.step import Step

T = TypeVar("T")
Found = dict[str, list[Row]]  # by the name of each table
# Until the merge, traits are their numbers in the plan.
INTEGERS = ("trait", "trait1", "trait2", "n_snps", "start", "end", "components")
TEXTS = ("method", "estimator", "status", "locus", "chrom", "annotation")
COLUMNS = {
    "heritability": "trait method h2 se intercept intercept_se p neg_log10_p estimator status "
    "n_snps n mean_chi2 lambda_gc ratio ratio_se h2_liability se_liability log_likelihood",
    "correlation": "trait1 trait2 method rg se p q neg_log10_p estimator status n_snps gcov "
    "gcov_se gcov_intercept gcov_intercept_se h2_1 h2_2 intercept_1 intercept_2 p_rg_is_1",
    "local_heritability": "locus chrom start end trait h2 h2_liability p neg_log10_p status "
    "n_snps components n",
    "local_correlation": "locus chrom start end trait1 trait2 rg rg_lower rg_upper p q "
    "neg_log10_p status gcov",
    "partitioned": "trait annotation prop_snps prop_h2 enrichment enrichment_se enrichment_p "
    "coefficient coefficient_se prop_h2_se coefficient_z enrichment_q status",
    "weights": "trait h2 intercept",  # of the batched estimator
}


@cache
def schema(name: str) -> pa.Schema:
    kinds = dict.fromkeys(INTEGERS, pa.int64()) | dict.fromkeys(TEXTS, pa.string())
    return pa.schema([(key, kinds.get(key, pa.float64())) for key in COLUMNS[name].split()])


def write_table(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def in_parts(
    job: Job[CrossTraitLayout], what: str, items: Sequence[T], size: int, work: Callable[[T], Found]
) -> int:
    """Do a task, `size` items to a part. Gives the count of parts."""
    parts = [items[top : top + size] for top in range(0, len(items), size)]
    keys = [f"{job.key}-{number}" for number in range(len(parts))]
    progress = job.progress(what, dict(zip(keys, map(len, parts), strict=True)))

    def write(number: int, out: CrossTraitLayout) -> None:
        found: Found = defaultdict(list)
        for item in parts[number]:
            for name, rows in work(item).items():
                found[name] += rows
            progress.advance(1)
        for name, rows in found.items():
            table = pa.Table.from_pylist(rows, schema(name))
            write_table(job.step.home(out, job.name) / f"{name}{number}.parquet", table)

    for number, key in enumerate(keys):
        job.part(key, partial(write, number))
    return len(parts)


def piece(layout: CrossTraitLayout, step: Step, task: str, name: str) -> pa.Table:
    """A finished task's rows of one table."""
    home, parts = step.home(layout, task), range(task_result(layout, step, task))
    return pa.concat_tables(pq.ParquetFile(home / f"{name}{n}.parquet").read() for n in parts)
