"""Which traits have a signal in a region. They are tested again, whatever the scan stored."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import torch

from manygwas.analyses.cis.relatedness import Relatedness
from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.fine_mapping.tables import (
    NEEDS_SCAN,
    NO_SIGNAL,
    NO_VARIANTS,
    OK,
    ONE_VARIANT,
)
from manygwas.analyses.prepare.diploid import diploid_samples
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.analyses.scan.mixed.loading import load_model
from manygwas.analyses.scan.mixed.stored import StoredNull
from manygwas.analyses.scan.plan import Plan
from manygwas.analyses.scan.workload import Workload
from manygwas.cohort.fit_failures import AT_BOUND
from manygwas.compute.backend import Backend
from manygwas.compute.engine import LoadedPanel, Scanner, Tests
from manygwas.compute.equilibrium import Equilibrium
from manygwas.compute.filters import Filters
from manygwas.compute.panel import Dither, Panel, build_panel
from manygwas.compute.projection import Projection
from manygwas.compute.statistics import neg_log10_p
from manygwas.compute.tails import called_squares
from manygwas.config import Config
from manygwas.kernels import tails

LEAST_SQUARES = "least-squares"
METHODS = {LEAST_SQUARES: LEAST_SQUARES, "linear": "mixed", "binary": "binary"}
LOGISTIC = "logistic"  # a binary trait with a large effect
# A log odds ratio times its z. Up to this, the z scores fit the LD to within about a half.
LARGE_EFFECT, LARGE_Z = 4, 5
MOST_PENALTY = 200


@dataclass(frozen=True)
class Signal:
    """One trait's tests in a region. They are kept only if it is to be fitted."""

    trait: int
    status: str
    method: str | None = None
    neg_log10_p: float | None = None
    df: int = 0
    t: np.ndarray | None = None  # by variant, and NaN where there is no test
    penalty: np.ndarray | None = None
    plain: np.ndarray | None = None  # a mixed model's t before any saddlepoint, which fits the LD
    null: tuple[int, int, int] | None = None  # if LOGISTIC: its panel, row, and what is left out

    def only(self, variants: np.ndarray | slice) -> "Signal":
        arrays = self.t, self.penalty, self.plain
        t, penalty, plain = (None if one is None else one[variants] for one in arrays)
        return replace(self, t=t, penalty=penalty, plain=plain)


class Tester:
    """Of one cohort."""

    def __init__(
        self,
        layout: FineMappingLayout,
        config: Config,
        number: int,
        filters: Filters,
        backend: Backend,
    ) -> None:
        self.layout, self.config, self.number, self.backend = layout, config, number, backend
        self.cohort, self.record = layout.cohort(number), layout.prepared().cohorts[number]
        self.covariates, self.filters = self.cohort.covariates(), filters
        self._filled = self.covariates.filled
        self._plain = self._filled if config.is_mixed and not config.scans else self.covariates
        self._dither = Dither.of(config.seed, self.cohort.positions())
        self._plan = Plan.load(layout) if config.scans else None
        about = layout.matrices().cohorts.get(number) if config.is_mixed else None
        self._fits = about.fits if about else {}
        self._has_dosages = [file.has_dosages for file in layout.files()]
        self._panels = np.full(len(self.record.status), -1)
        for panel in self.record.trait_panels:
            with np.load(self.cohort.panel(panel)) as arrays:
                self._panels[arrays["traits"]] = panel
        passes = Workload.of(self.record, self.record.trait_panels, False).passes
        self._load = lru_cache(max(map(len, passes), default=1))(self._loaded)
        self._in_equilibrium = lru_cache(max(map(len, passes), default=1))(self._with_equilibrium)
        self._diploid = lru_cache(2)(partial(diploid_samples, layout, number))
        self._scanner, self._related = lru_cache(4)(self._engine), lru_cache(1)(self._relatedness)

    def projection(self, signal: Signal, present: np.ndarray) -> Projection:
        return (self.covariates if signal.method == LEAST_SQUARES else self._filled).on(present)

    def outcomes(self, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
        """Who is a case, and the risks under the null model."""
        assert self._plan and signal.null
        panel, row, left_out = signal.null
        stored = StoredNull(self.layout, self._plan.cohorts[self.number].nulls[panel])
        cases = np.load(self.cohort.binary(panel), mmap_mode="r")[0, row] == 1
        return cases, np.array(np.load(stored.risks(left_out), mmap_mode="r")[:, row])

    def test(
        self,
        calls: Calls,
        variants: pa.Table,
        traits: Sequence[int] | None,
        untested: Mapping[int, np.ndarray] = {},
    ) -> Iterator[Signal]:
        """`variants` are those of the calls. Without `traits`, all that passed QC are tested.
        `untested` has, by trait, the places of variants that are there only for other traits."""
        for signal in self.scan(calls, variants, traits, untested):
            if signal.method == METHODS["linear"] and not self._plan:
                chrom = variants["chrom"][0].as_py()
                signal = self._decorrelated(signal, calls, self._related(chrom))
            yield signal

    def scan(
        self,
        calls: Calls,
        variants: pa.Table,
        traits: Sequence[int] | None,
        untested: Mapping[int, np.ndarray] = {},
    ) -> Iterator[Signal]:
        """The same, but by least squares for a mixed trait that has no null model."""
        by_panel = defaultdict(list)
        for trait in np.flatnonzero(self._panels >= 0).tolist() if traits is None else traits:
            by_panel[int(self._panels[trait])].append(trait)
        yield from (Signal(trait, self.record.status[trait]) for trait in by_panel.pop(-1, []))
        chromosomes, files = (variants[name].to_pylist() for name in ("chrom", "file"))
        left_out = self._fits.get(chromosomes[0], -1)
        for number, own in by_panel.items():
            kind = self.record.panels[number].kind
            if kind == "binary" and not self._plan:
                yield from (Signal(trait, NEEDS_SCAN, kind) for trait in own)
                continue
            is_modelled = kind != LEAST_SQUARES and self._plan is not None
            which = (number, left_out) if is_modelled else (None, tuple(own))
            loaded, blocks = self._load(*which), []
            for span, block in calls:  # a region of X may hold pseudoautosomal ones
                chrom, file = chromosomes[span.start], files[span.start]
                if self.filters.min_hwe_p:
                    loaded = self._in_equilibrium(*which, chrom, file)
                scanner = self._scanner(chrom if self._has_dosages[file] else None)
                uncorrected = [replace(loaded, tails=None)] * bool(is_modelled and loaded.tails)
                blocks.append(scanner.test(block, [loaded, *uncorrected], check=False))
            tests, *plain = map(Tests.joined, zip(*blocks, strict=True))
            panel, scanned = loaded.reported, loaded.operands.panel
            t, rows = self.backend.host(tests.t), {n: row for row, n in enumerate(panel.traits)}
            for place, trait in enumerate(own):
                row = rows[trait if is_modelled else place]
                df, values = int(panel.df[panel.pattern[row]]), t[row].copy()
                values[untested.get(trait, [])] = np.nan
                signal = Signal(trait, OK, METHODS[kind], None, df, values)
                if loaded.tails and scanned.skewed[row]:
                    signal = replace(signal, penalty=self._penalty(scanned, row, tests))
                    if plain:
                        signal = replace(signal, plain=self.backend.host(plain[0].t[row].clone()))
                if kind == "binary":
                    z, se = np.abs(values), self.backend.host(tests.by_test["se"][row])
                    if ((z >= LARGE_Z) & (z * z * se > LARGE_EFFECT)).any():
                        signal = replace(signal, method=LOGISTIC, null=(number, row, left_out))
                yield signal

    def _loaded(self, panel: int | None, which: int | tuple[int, ...]) -> LoadedPanel:
        """A panel's models without a chromosome, or least squares of just some traits."""
        if isinstance(which, int):
            assert self._plan and panel is not None
            block = self._plan.cohorts[self.number].nulls[panel]
            return load_model(self.layout, self._plan, block, which, self._scanner(None))
        # A run without a scan has prepared no tails.
        built = build_panel(self._read(which)(slice(None)), 0, self._plain, self._dither)
        assert built
        return self._engine(None, self._read(which)).load(built)

    def _with_equilibrium(
        self, panel: int | None, which: int | tuple[int, ...], chrom: str, file: int
    ) -> LoadedPanel:
        loaded, cases = self._load(panel, which), None
        read = self.cohort.read_residuals if isinstance(which, int) else self._read(which)
        if panel is not None and self.record.panels[panel].kind == "binary":
            cases = self.cohort.cases(panel)
        where = self._diploid(file, chrom), self.filters.min_hwe_p or 0, self.backend
        return replace(loaded, equilibrium=Equilibrium(loaded.reported, read, cases, *where))

    def _read(self, traits: tuple[int, ...]) -> Callable[[np.ndarray | slice], np.ndarray]:
        return lambda rows: self.cohort.read_residuals(np.array(traits)[rows])

    def _engine(self, chrom: str | None, read: Callable | None = None) -> Scanner:
        """With a chromosome, it finds the INFO of dosages."""
        haploid = self.cohort.haploid(chrom) if chrom else None
        read = read or self.cohort.read_residuals
        return Scanner(self._plain, read, self._dither, self.filters, self.backend, haploid)

    def _relatedness(self, chrom: str) -> Relatedness:
        return Relatedness(StoredRelationship(self.layout, self.number), self._filled, chrom)

    def _penalty(self, panel: Panel, row: int, tests: Tests) -> np.ndarray:
        """A rare variant's t has the trait's tails. This is the log Bayes factor that they give it
        for nothing, at the end of the trait's table. It is 0 where the scan corrects no test."""
        pattern, cuts = panel.pattern[row], panel.cuts[panel.skewed[:row].sum(), :, -1]
        eaf, left = (tests.by_pattern[name][pattern].double() for name in ("eaf", "genotype_ss"))
        squares = called_squares(2 * eaf, left / int(panel.samples[pattern]))
        classes = self.backend.host(torch.nan_to_num(squares / left).clamp_(0, 1) ** 0.25)
        factors = np.maximum.accumulate(tails.score_of(cuts.astype(float), panel.df[pattern]) ** 2)
        at = partial(np.interp, xp=np.linspace(0, 1, len(cuts)), fp=factors / 2)
        gained = np.asarray(at(classes) - at(panel.least_class[row]))
        return gained.clip(0, MOST_PENALTY).astype(np.float32)

    def _decorrelated(self, signal: Signal, calls: Calls, related: Relatedness) -> Signal:
        """The mixed model's t, as the cis windows find it, for a run that has no null models."""
        [residual] = self.cohort.read_residuals(np.array([signal.trait]))
        projection = self._filled.on(present := ~np.isnan(residual))
        if (share := related.share(present, residual[present])) is None:
            return Signal(signal.trait, AT_BOUND, signal.method)
        pairs, r = related.eigenpairs(present), []

        def directions(rows: np.ndarray) -> np.ndarray:
            rows = rows.compress(present, 1)
            rows += pairs.decorrelating(pairs.rotate(rows), share)
            return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)

        [trait] = directions(residual[None])
        for _, block in calls:
            own, _ = projection.variant_residuals(block.dosages(np.arange(len(block))))
            r.append(directions(own) @ trait)
        t = tails.t_of_score(np.concatenate(r) * (signal.df + 1) ** 0.5, signal.df)
        assert signal.t is not None
        t = np.where(np.isnan(signal.t), np.nan, t)
        if signal.penalty is None:
            return replace(signal, t=t)
        # The penalty stands in for the saddlepoint.
        corrected = np.copysign(np.sqrt((t * t - 2 * signal.penalty).clip(0)), t)
        return replace(signal, t=corrected, plain=t)


def judged(signal: Signal, p: float) -> Signal:
    if signal.t is None:
        return signal
    if np.isnan(largest := np.fmax.reduce(np.abs(signal.t))):
        return Signal(signal.trait, NO_VARIANTS, signal.method)
    strength = float(neg_log10_p(largest, signal.df))
    if strength < -np.log10(p) * (1 - 1e-6):
        return Signal(signal.trait, NO_SIGNAL, signal.method, strength)
    status = ONE_VARIANT if np.isfinite(signal.t).sum() == 1 else OK
    return replace(signal, status=status, neg_log10_p=strength)
