"""The job that fine-maps a group of regions."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from manygwas.analyses.cis.parts import in_parts
from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.config import FineMapping
from manygwas.analyses.fine_mapping.fitting import Fitted, fit_region
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.fine_mapping.plan import Regions
from manygwas.analyses.fine_mapping.regions import Region
from manygwas.analyses.fine_mapping.rows import Rows
from manygwas.analyses.fine_mapping.shadows import find_casters
from manygwas.analyses.fine_mapping.signals import Signal, Tester, judged
from manygwas.analyses.fine_mapping.tables import (
    NO_SIGNAL,
    NO_VARIANTS,
    OK,
    ONE_VARIANT,
    SHADOW,
    SPLIT,
)
from manygwas.compute.race import Product, Size, fastest
from manygwas.genotypes.index import read_rows
from manygwas.genotypes.source import LABELS, Reader
from manygwas.steps.job import Job


def fit_regions(job: Job[FineMappingLayout]) -> list[str]:
    torch.set_num_threads(1)
    with Mapper(job) as mapper, job.worker.backend.stream():
        return list(in_parts(job, mapper.spec.edges, "regions", mapper.write_part))


class Mapper(ExitStack):
    def __init__(self, job: Job[FineMappingLayout]) -> None:
        super().__init__()
        self.job, self.spec, self.layout = job, job.spec(Regions), job.layout
        self.settings, self.names = job.config.section(FineMapping), job.layout.prepared().traits
        self._tester, self._reader = lru_cache(1)(self._new_tester), cache(self._open)

    def write_part(self, first: int, last: int, stem: Path) -> None:
        with Rows(self.job, self.names, stem) as rows:
            for region in self.spec.regions[first:last]:
                self._map(region, rows)
            rows.finish()

    def _map(self, region: Region, rows: Rows) -> None:
        status, fits, signals = NO_VARIANTS, list[Fitted](), list[Signal]()
        if region.traits == []:
            status = SHADOW
        elif region.last > region.first:
            variants = read_rows(self.layout.region_variants, np.arange(region.first, region.last))
            status, cohorts = SPLIT, variants["cohort"].unique().to_pylist()
            if len(cohorts) == 1:
                signals, fits = self._fit(region, variants, self._tester(*cohorts), rows)
                status = ONE_VARIANT if len(variants) == 1 else OK if fits else NO_SIGNAL
        signals = signals or [Signal(trait, status) for trait in region.traits or ()]
        signals += [Signal(trait, SHADOW) for trait in region.shadowed]
        is_shadow = {one.status for one in fits} == {SHADOW}
        rows.add_region(region, SHADOW if is_shadow else status, signals, fits)

    def _fit(
        self, region: Region, variants: pa.Table, tester: Tester, rows: Rows
    ) -> tuple[list[Signal], list[Fitted]]:
        with Calls(self.layout.private) as calls:
            calls.read(variants, partial(self._reader, tester.number), tester.record.samples)
            shadowed, tested = set(region.shadowed), tester.test(calls, variants, region.traits)
            signals = [judged(one, self.spec.p) for one in tested if one.trait not in shadowed]
            if not (wanted := [one for one in signals if one.t is not None and one.status == OK]):
                return signals, []
            calls.keep(kept := np.any([np.isfinite(np.asarray(one.t)) for one in wanted], axis=0))
            wanted, variants = [one.only(kept) for one in wanted], variants.filter(kept)
            found = self._without_shadows(region, calls, variants, wanted, tester)
            latest = {one.signal.trait: one for one in found}
        fits = [latest[trait] for trait in sorted(latest)]
        rows.add_fits(region, variants.select(LABELS).combine_chunks(), fits)
        return signals, fits

    def _without_shadows(
        self, region: Region, calls: Calls, variants: pa.Table, wanted: list[Signal], tester: Tester
    ) -> Iterator[Fitted]:
        """A trait is fitted again as long as further variants outside explain one of its sets.
        They follow the region's own, to take the effects that are theirs, and are not reported."""
        inside, read = len(variants), partial(self._read, tester)
        strengths = {one.trait: one.neg_log10_p for one in wanted}
        added, casters = list[int](), {one.trait: set[int]() for one in wanted}
        known = dict.fromkeys(casters, np.zeros(0, int))  # the same, by their places in the calls
        while wanted:
            fits = [*fit_region(calls, wanted, tester, self.settings, inside)]
            for one in fits:
                is_shadow = casters[one.signal.trait] and one.status == OK and not one.sets
                yield Fitted(one.signal, SHADOW, one.samples, one.sweeps) if is_shadow else one
            found = find_casters(region, calls, fits, known, tester, read)
            again = [trait for trait, own in found.items() if own - casters[trait]]
            casters |= {trait: casters[trait] | found[trait] for trait in again}
            if further := sorted(set().union(*found.values()).difference(added)):
                more = read(calls, np.array(further)).drop_columns("row")
                variants, added = pa.concat_tables([variants, more]), added + further
            places, foreign = inside + np.arange(len(added)), {}
            for trait in again:
                is_own = np.isin(added, [*casters[trait]])
                known[trait], foreign[trait] = places[is_own], places[~is_own]
            tested = tester.test(calls, variants, again, foreign) if again else ()
            wanted = [replace(one, neg_log10_p=strengths[one.trait]) for one in tested]

    def _read(self, tester: Tester, calls: Calls, rows: np.ndarray) -> pa.Table:
        variants = read_rows(self.layout.region_variants, rows).append_column("row", [rows])
        variants = variants.filter(variants["cohort"].to_numpy() == tester.number)
        calls.read(variants, partial(self._reader, tester.number), tester.record.samples)
        return variants

    def _new_tester(self, cohort: int) -> Tester:
        backend = self.job.worker.backend
        if not backend.is_gpu and isinstance(backend.product, Product):
            size = Size(self.layout.prepared().cohorts[cohort].samples, traits=512, variants=1)
            backend = replace(backend, product=fastest(backend.product, size))
        return Tester(self.layout, self.job.config, cohort, self.spec.filters, backend)

    def _open(self, cohort: int, file: int) -> Reader:
        reader = self.layout.files()[file].reader(self.layout.cohort(cohort).positions())
        return self.enter_context(closing(reader))
