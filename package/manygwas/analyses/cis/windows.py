"""Reading a shard's windows in order: their variants after QC, and their traits by donors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import run_edges
from manygwas.analyses.cis.features import MIN_VARIANCE, Columns
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.linked_runs import LinkedRun, Stretch
from manygwas.analyses.cis.plan import RUN_VARIANTS
from manygwas.analyses.cis.tables import OK, TOO_FEW_VARIANTS, UNITS
from manygwas.analyses.prepare.cohorts import SEX_LINKED
from manygwas.analyses.prepare.diploid import diploid_samples
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.cohort.fit_failures import AT_BOUND
from manygwas.cohort.sexes import names_sex
from manygwas.compute.hardy_weinberg import call_counts, departs
from manygwas.compute.projection import Covariates, Projection
from manygwas.compute.residuals import patterns
from manygwas.config import Config
from manygwas.genotypes.index import read_in_any_order, read_rows
from manygwas.genotypes.source import Reader

if TYPE_CHECKING:
    from manygwas.analyses.cis.relatedness import Relatedness


@dataclass(frozen=True)
class Pattern:
    """The traits of a window that have the same donors."""

    rows: np.ndarray  # their places in the piece
    projection: Projection
    dosages: np.ndarray  # (variants, those donors), with NaN for a missing call
    residuals: np.ndarray  # (traits, those donors), in units of their `scale`
    # Under the mixed model, a pattern is one trait whose relatedness is taken out of both of those.
    before: "Pattern | None" = None
    share: float = np.nan
    stretches: Sequence[Stretch] = ()

    @cached_property
    def filled(self) -> np.ndarray:
        if not np.isnan(self._sums).any():
            return self.dosages
        gaps, filled = np.isnan(self.dosages), self.dosages.copy()
        cells = np.flatnonzero(gaps)
        rows = cells // gaps.shape[1]
        filled.flat[cells] = 0
        called = gaps.shape[1] - np.bincount(rows, minlength=len(gaps))
        filled.flat[cells] = (filled.sum(axis=1) / called.clip(1))[rows]
        return filled

    @cached_property
    def _sums(self) -> np.ndarray:
        """Of each variant, or NaN if it has a missing call."""
        return self.dosages @ np.ones(self.dosages.shape[1])

    @cached_property
    def centred(self) -> np.ndarray:
        sums = self._sums if self.filled is self.dosages else self.filled.sum(axis=1)
        return self.filled - sums[:, None] / self.dosages.shape[1]

    @cached_property
    def basis(self) -> np.ndarray:
        """Of the covariates on these donors: centred and orthonormal."""
        own = self.projection.whitening @ self.projection.basis[:, self.projection.present]
        return own - own.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Piece:
    """Traits that share a window. A trait in no pattern has a `status` that says why."""

    units: Columns  # views of its rows
    variants: pa.Table = field(default_factory=lambda: pa.table({}))
    dosages: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # of the whole cohort
    residuals: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # NaN where missing
    covariates: Covariates | None = None
    relatedness: "Relatedness | None" = None
    has_features: bool = False  # whether it has `cis.min_variants`. If not, it is only tested.
    stretches: Sequence[Stretch] = ()
    males: np.ndarray | bool = False  # on X, where donors are permuted within each sex

    def put(self, rows: np.ndarray | int, columns: dict[str, Any]) -> None:
        for name, values in columns.items():
            self.units[name][rows] = values

    def patterns(self, rows: np.ndarray | None = None) -> Iterator[Pattern]:
        """Of these traits, or all. One at a time, since each has its own copy of the window."""
        usable = np.flatnonzero(self.units["status"] == OK)
        usable = usable if rows is None else np.intersect1d(usable, rows)
        for same in patterns(~np.isnan(self.residuals[usable])):
            yield self.pattern(usable[same])

    def pattern(self, rows: np.ndarray) -> Pattern:
        assert self.covariates is not None
        donors = ~np.isnan(self.residuals[rows[0]])
        own = self.dosages if donors.all() else self.dosages.compress(donors, axis=1)
        residuals = self.residuals[rows].compress(donors, 1)
        return Pattern(rows, self.covariates.on(donors), own, residuals, stretches=self.stretches)

    def testable(self, rows: np.ndarray | None = None) -> Iterator[Pattern]:
        return (one for pattern in self.patterns(rows) for one in self.independent(pattern))

    def independent(self, pattern: Pattern) -> Iterator[Pattern]:
        """Its traits in a form whose donors are independent, but for any that has none."""
        if not self.relatedness:
            yield pattern
            return
        donors, centred, basis = pattern.projection.present, pattern.centred, pattern.basis
        pairs = self.relatedness.eigenpairs(donors)
        variants = pairs.rotate(centred - centred @ basis.T @ basis)
        for row, residual in zip(pattern.rows, pattern.residuals, strict=True):
            if (share := self.relatedness.share(donors, residual)) is None:
                self.units["status"][row] = AT_BOUND
                continue
            alone = replace(pattern, rows=np.array([row]), residuals=residual[None])
            dosages = pattern.filled + pairs.decorrelating(variants, share)
            residuals = residual + pairs.decorrelating(pairs.rotate(residual[None]), share)
            yield Pattern(alone.rows, pattern.projection, dosages, residuals, alone, share)


@dataclass(frozen=True)
class Run:
    """Some of a chromosome's variants that pass QC on the whole cohort."""

    numbers: np.ndarray
    variants: pa.Table
    dosages: np.ndarray

    @cached_property
    def linked(self) -> LinkedRun:
        return LinkedRun(self.dosages)

    def between(self, first: int, last: int) -> slice:
        return slice(*np.searchsorted(self.numbers, [first, last]).tolist())


class Windows(ExitStack):
    def __init__(self, layout: CisLayout, config: Config) -> None:
        super().__init__()
        self.layout, self.config, self.settings = layout, config, config.section(Cis)
        self.files = layout.files()
        self._covariates = cache(lambda cohort: layout.cohort(cohort).covariates().filled)
        self._relatedness, self._reader = lru_cache(1)(self._related), cache(self._open)
        self._variants = lru_cache(1)(lambda chrom: pq.ParquetFile(layout.planned_variants(chrom)))
        self._diploid = cache(partial(diploid_samples, layout))
        self._males = cache(self._of_one_sex)
        self._runs: dict[tuple[int, int], Run] = {}

    def units(self, first: int, last: int, plan: Path | None = None) -> Columns:
        """Rows of the plan, with the results' columns still blank."""
        planned = read_rows(plan or self.layout.planned_units, np.arange(first, last))
        blanks = {one.name: None if one.type == pa.string() else np.nan for one in UNITS}
        blanks["curve"] = None
        units = {name: np.full(len(planned), blank) for name, blank in blanks.items()}
        return units | {name: np.array(planned[name]) for name in planned.column_names}

    def pieces(self, units: Columns) -> Iterator[Piece]:
        for start, stop in pairwise(run_edges(units["piece"])):
            yield self._piece({name: values[start:stop] for name, values in units.items()})

    def _piece(self, units: Columns) -> Piece:
        if not len(rows := np.flatnonzero(units["status"] == OK)):
            return Piece(units)
        cohort, chromosome, first, last = (
            int(units[key][0]) for key in ("cohort", "chromosome", "first", "last")
        )
        wanted = range(first // RUN_VARIANTS, -(-last // RUN_VARIANTS)) if last > first else ()
        self._runs = {
            key: self._runs.get(key) or self._checked(cohort, *key)
            for key in ((chromosome, run) for run in wanted)
        }
        inside = [(run, run.between(first, last)) for run in self._runs.values()]
        units["n_variants"][:] = count = sum(own.stop - own.start for _, own in inside)
        if not count:
            units["status"][rows] = TOO_FEW_VARIANTS
            return Piece(units)
        dosages = np.concatenate([run.dosages[own] for run, own in inside])
        residuals = self.layout.cohort(cohort).read_residuals(units["number"])
        variants = pa.concat_tables(run.variants[own] for run, own in inside)
        chrom = variants["chrom"][0].as_py()
        return Piece(
            units,
            variants,
            dosages,
            residuals,
            self._covariates(cohort),
            self._relatedness(cohort, chrom) if self.config.is_mixed else None,
            has_features=count >= self.settings.min_variants or not self.settings.features,
            stretches=[(run.linked, own) for run, own in inside if own.stop > own.start],
            males=chrom in SEX_LINKED and self._males(cohort),
        )

    def _of_one_sex(self, cohort: int) -> np.ndarray:
        """The males; or, where only a covariate's codes tell the sexes apart, those with one."""
        prepared = self.layout.cohort(cohort)
        if (males := prepared.haploid("X")).any():
            return males
        columns = self.layout.prepared().cohorts[cohort].covariates
        names = [one["covariate"] for one in columns if one["status"] == "kept"]
        for name, values in zip(names, prepared.covariates().design, strict=True):
            if names_sex(name):
                return values == values.max()
        return males

    def _related(self, cohort: int, chrom: str) -> "Relatedness":
        from manygwas.analyses.cis.relatedness import Relatedness  # which imports torch

        return Relatedness(StoredRelationship(self.layout, cohort), self._covariates(cohort), chrom)

    def _checked(self, cohort: int, chromosome: int, run: int) -> Run:
        variants = self._variants(chromosome).read_row_group(run, use_threads=False)
        files, parts = variants["file"].to_numpy(), []
        imputed = np.array([file.has_dosages for file in self.files])[files]
        for file in np.unique(files).tolist():
            block = read_in_any_order(self._reader(file, cohort), variants.filter(files == file))
            parts.append(block.dosages(np.arange(len(block))))
        dosages = parts[0]
        if len(parts) > 1:
            dosages = np.concatenate(parts)[np.argsort(np.argsort(files, kind="stable"))]
        gaps = np.isnan(dosages)
        missing = np.count_nonzero(gaps, axis=1) if gaps.any() else np.zeros(len(gaps), int)
        called, values = dosages.shape[1] - missing, dosages
        if missing.any():
            values = np.where(gaps, 0, dosages)
        copies = values.sum(axis=1)
        mean = copies / called.clip(1)
        variance = np.einsum("ij,ij->i", values, values) / called.clip(1) - mean * mean
        frequency = np.minimum(copies, 2 * called - copies) / (2 * called.clip(1))
        kept = frequency >= self.settings.min_maf
        kept &= missing / dosages.shape[1] <= self.settings.max_missing
        kept &= variance > MIN_VARIANCE
        if min_hwe_p := self.config.variants.min_hwe_p:
            chroms = variants["chrom"].to_numpy()
            for chrom in np.unique(chroms[kept]):
                own, diploid = kept & (chroms == chrom), self._diploid(cohort, int(files[0]), chrom)
                kept[own] = ~departs(call_counts(dosages[own][:, diploid]), min_hwe_p)
        if (min_info := self.config.variants.min_info) is not None:
            haploid = self.layout.cohort(cohort).haploid("X")  # who vary twice as much
            on_x = variants["chrom"].to_numpy() == "X"
            spread = 1 + on_x * (~gaps & haploid).sum(axis=1) / called.clip(1)
            kept &= ~imputed | (variance >= min_info * spread * mean * (1 - mean / 2))
        return Run(run * RUN_VARIANTS + np.flatnonzero(kept), variants.filter(kept), dosages[kept])

    def _open(self, file: int, cohort: int) -> Reader:
        reader = self.files[file].reader(self.layout.cohort(cohort).positions())
        return self.enter_context(closing(reader))
