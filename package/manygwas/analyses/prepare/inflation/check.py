"""The stop for ancestry and relatives, before any test is made."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.inflation.cohort import CohortCheck
from manygwas.analyses.prepare.inflation.estimate import Estimates
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.steps.job import Job
from manygwas.system.files import write_json
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

SHOWN_TRAITS = 5
UNCHECKED = "not checked, but for plain ancestry: too few samples or independent variants"
X_CHOICES = [
    "The choices: divide each such trait by its standard deviation within each sex",
    "list the IDs of the variants on X, and set `variants.exclude: x.txt`",
]


@dataclass(frozen=True)
class Worst:
    """Each trait where it is most inflated, the worst first."""

    table: pa.Table
    past: int  # how many are past the limit

    @staticmethod
    def of(checked: Sequence[Estimates], names: list[str]) -> "Worst":
        numbers = np.hstack([one.numbers for one in checked])
        columns = {
            name: np.hstack([getattr(one, name) for one in checked])
            for name in ("inflation", "se", "from_relatives", "is_past")
        }
        order = np.lexsort((-columns["inflation"], ~columns["is_past"]))
        order = order[np.sort(np.unique(numbers[order], return_index=True)[1])]
        past = int(columns.pop("is_past")[order].sum())
        table = {"trait": pa.array(names, pa.string()).take(numbers[order])}
        table |= {name: values[order].astype(float).round(4) for name, values in columns.items()}
        return Worst(pa.table(table), past)

    @property
    def first(self) -> dict[str, Any]:
        return self.table.slice(0, 1).to_pylist()[0]

    def refusal(self, cause: str, config: Config, listed: Path, choices: list[str]) -> InputError:
        shown = self.table.slice(0, min(SHOWN_TRAITS, self.past)).to_pylist()
        figures = ", ".join(f"'{row['trait']}' {row['inflation']:.2f} times" for row in shown)
        offered = math.ceil(20 * self.first["inflation"]) / 20
        return InputError(
            f"{cause} would inflate the tests of {self.past:,} of {len(self.table):,} trait(s) "
            f"past scan.max_inflation ({config.scan.max_inflation:g}), and give false hits. The "
            f"inflation of chi-square after the covariates: {figures}"
            f"{', ...' * (self.past > len(shown))}; {listed} has all. {'; '.join(choices)}; or "
            f"accept inflated tests with `scan.max_inflation: {offered:g}`, or "
            "`scan.max_inflation: null` for any."
        )


def check_inflation(job: Job[PrepareLayout]) -> None:
    """Writes each trait's estimate and a summary, or stops if one is past `scan.max_inflation`."""
    config, prep, index = job.config, job.layout.prepared(), job.layout.files()
    cohorts = [CohortCheck(job, prep, index, n) for n in range(len(prep.cohorts))]
    cohorts = [cohort for cohort in cohorts if cohort.is_testable]
    is_modelled = config.is_mixed and config.mixed.kind != "sparse"
    summary: dict[str, Any] = {"method": "modelled" if is_modelled else UNCHECKED}
    with Causes() as causes:
        if checked := [found for cohort in cohorts for found in cohort.structure()]:
            worst = Worst.of(checked, prep.traits)
            listed = _write(job, "traits.tsv", worst.table)
            with causes.gather():
                if worst.past:
                    raise _refusal(config, worst, listed)
            if not is_modelled and any(cohort.is_estimated for cohort in cohorts):
                median = round(float(np.median(worst.table["inflation"])), 4)
                summary = {"method": "estimated", "limit": config.scan.max_inflation}
                summary |= {"median": median, "largest": worst.first}
                logger.info(f"Ancestry and relatives inflate the median trait {median:.3f} times")
        if checked := [found for cohort in cohorts if (found := cohort.on_x())]:
            worst = Worst.of(checked, prep.traits)
            on_x = _write(job, "x.tsv", worst.table.drop_columns("from_relatives"))
            with causes.gather():
                if worst.past:
                    cause = "On X, a variance that differs between the sexes"
                    raise worst.refusal(cause, config, on_x, X_CHOICES)
    write_json(job.out.inflation, summary)


def _write(job: Job[PrepareLayout], name: str, table: pa.Table) -> Path:
    """At once, since a stop points to it."""
    job.make(name, lambda out: write_tsv(out.inflation.with_name(name), [table]))
    return job.layout.inflation.with_name(name)


def _refusal(config: Config, worst: Worst, listed: Path) -> InputError:
    largest, related, scan = worst.first["inflation"], worst.first["from_relatives"], config.scan
    source = "close relatives" if 2 * related > largest - 1 else "ancestry or distant relatives"
    cause = "Ancestry and relatives"
    model = "model both with `scan.model: mixed`"
    model += ", without the interaction or joint test" * bool(scan.interaction or scan.multivariate)
    if config.is_mixed:
        cause = "With so few variants in the relationship matrix, ancestry and relatives"
        model = "name more variants, from the whole genome, with `mixed.genotypes: FILE`"
    if config.is_mixed and config.mixed.kind == "sparse":
        cause = "A sparse matrix holds only close relatives. Ancestry and the relatives beyond it"
        model = "model both with `mixed.kinship: dense`"
    if config.is_mixed and config.mixed.kinship_file:
        cause = f"Ancestry and relatives that {config.mixed.kinship} does not hold"
        model = "check that its rows are in the order of its list of samples, or model both with "
        model += "`mixed.kinship: dense`"
    offered = min(100, max(10, 2 * config.covariates.genotype_pcs))
    choices = [
        f"The first comes mostly from {source}. The choices: for ancestry, add principal "
        "components of the genotypes, or more of them, as covariates, with "
        f"`covariates.genotype_pcs: {offered}` or from a table (`covariates.path: FILE`)",
        model,
        *["drop close relatives with `samples.unrelated: true`"]
        * (config.samples.unrelated is not True),
    ]
    return worst.refusal(cause, config, listed, choices)
