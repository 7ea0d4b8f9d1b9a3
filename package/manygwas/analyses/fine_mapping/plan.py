"""Each region's variants, and the tasks that fit the regions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import mixed_mb, run_edges
from manygwas.analyses.cis.positions import whole
from manygwas.analyses.fine_mapping.config import CIS, LOCI, TABLE, FineMapping, kind_of, signal_p
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.fine_mapping.regions import (
    Locus,
    Region,
    around,
    from_table,
    from_windows,
    read_loci,
)
from manygwas.analyses.fine_mapping.steps import FIT
from manygwas.analyses.loci.shadows import REACH_BP
from manygwas.analyses.prepare.records import CohortRecord, Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.scan.plan import Plan
from manygwas.analyses.scan.workload import Workload
from manygwas.compute.filters import Filters
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import ON_X, chromosome_order
from manygwas.genotypes.source import VARIANT_SCHEMA
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of

TASK_SECONDS, PART_SECONDS, MAX_TASKS = 120, 30, 5000
WORKING_MB = 2500  # a region's held genotypes, its LD matrix, and a batch of fits
PLANNED = pa.schema([*VARIANT_SCHEMA, ("file", pa.int64()), ("cohort", pa.int64())])


@dataclass(frozen=True)
class Regions:
    """A task."""

    regions: list[Region]
    edges: list[int]  # of its parts, among those
    filters: Filters
    p: float


def plan_regions(job: Job[FineMappingLayout]) -> None:
    layout, config, prep = job.layout, job.config, job.layout.prepared()
    regions = [*_regions(job, prep)]
    largest = max(prep.cohorts, key=lambda cohort: cohort.samples)
    costs = [*_costs(regions, largest, config, any(one.has_dosages for one in layout.files()))]
    before = np.array([0, *(cost.seconds for cost in costs)]).cumsum()
    edges = run_edges(before[:-1] // max(TASK_SECONDS, before[-1] / MAX_TASKS))
    inputs: list[object] = [job.after["residualize"], job.after.get("build_relationship")]
    inputs += [job.digests, [file.identity for file in layout.files()], config.scan.condition]
    inputs += [[one.keys for one in Plan.load(layout).cohorts] if config.scans else None]
    tasks = []
    for number, (first, last) in enumerate(pairwise(edges), 1):
        parts = run_edges(before[first:last] // PART_SECONDS).tolist()
        spec = Regions(regions[first:last], parts, _filters(config), signal_p(config))
        cost = Cost.together(costs[first:last])
        tasks.append(Task(f"{number:04d}", digest_of([inputs, spec]), spec, cost))
    job.plan(FIT, tasks)


def _filters(config: Config) -> Filters:
    usual = Filters(**config.variants.model_dump(exclude={"extract", "exclude"}))
    if kind_of(config) == CIS:
        cis = config.section(Cis)
        return replace(usual, min_mac=0, min_maf=cis.min_maf, max_missing=cis.max_missing)
    return usual


def _regions(job: Job[FineMappingLayout], prep: Prepared) -> Iterator[Region]:
    """Along the genome. Writes their variants."""
    layout, config, settings = job.layout, job.config, job.config.section(FineMapping)
    kind, loci, listed = kind_of(config), {}, defaultdict[str, list[Region]](list)
    known = dict.fromkeys(chrom for file in layout.files() for chrom in file.chromosomes)
    if config.scans:
        layout.clumps.stat()  # tells `manygwas check` that this step must wait for the scan
        loci = read_loci(layout.clumps, prep.traits)
    if kind == CIS:
        for region in from_windows(layout.planned_units):
            listed[region.chrom].append(region)
    elif kind == TABLE:
        for region in from_table(Path(str(settings.regions)), config.genotypes.autosomes):
            listed[region.chrom].append(region)
        if {*known, *map(whole, known)}.isdisjoint(listed):
            raise InputError(
                f"fine_mapping.regions: no region is on a chromosome of the genotypes. "
                f"{settings.regions} has {a_few([*listed])}, and they have {a_few([*known])}."
            )
    selection, written = VariantSelection(layout, config.variants, config.scan.condition), 0
    chromosomes = sorted(loci if kind == LOCI else listed, key=chromosome_order)
    variants_of = selection.along(prep, [*chromosomes, *ON_X * ("X" in listed)])
    job.out.region_variants.parent.mkdir(parents=True)
    with pq.ParquetWriter(job.out.region_variants, PLANNED, write_statistics=False) as writer:
        for chrom in chromosomes:
            names = ON_X if chrom == "X" and kind != LOCI else [chrom]  # as a cis window has it
            parts = (variants_of[name]().cast(PLANNED) for name in names if name in variants_of)
            variants = pa.concat_tables([PLANNED.empty_table(), *parts]).sort_by("pos")
            positions, own = variants["pos"].to_numpy(), listed[chrom]
            here = [locus for name in names for locus in loci.get(name, [])]
            if kind == LOCI:
                own = [*around(chrom, here, positions, settings.flank_bp, settings.max_variants)]
                own = [replace(one, traits=None) for one in own] if settings.p else own
            yield from _placed(own, positions, written, here if config.scans else None)
            writer.write_table(variants, row_group_size=2**13)
            written += len(variants)


def _placed(
    regions: list[Region], positions: np.ndarray, before: int, loci: list[Locus] | None
) -> Iterator[Region]:
    """Among the planned variants, of which so many come `before` this chromosome's."""

    def rows(start: int, end: int) -> tuple[int, int]:
        return tuple((before + positions.searchsorted([start, end + 1])).tolist())

    clumps = (index for locus in loci or () for index in locus.indexes)
    indexes = sorted((row, trait) for pos, trait in clumps for row in range(*rows(pos, pos)))
    places, traits = np.array(indexes, int).reshape(-1, 2).T.copy()
    for region in sorted(regions, key=lambda one: (one.start, one.end)):
        first, last = rows(region.start, region.end)
        reach = rows(region.start - REACH_BP, region.end + REACH_BP)
        low, left, right, high = places.searchsorted([reach[0], first, last, reach[1]])
        near = np.r_[low:left, right:high]
        if region.traits is not None:
            near = near[np.isin(traits[near], region.traits)]
        neighbours = dict[int, list[int]]()
        for trait, row in zip(traits[near].tolist(), places[near].tolist(), strict=True):
            neighbours.setdefault(trait, []).append(row)
        region = replace(region, first=first, last=last, reach=reach)
        yield region if loci is None else replace(region, neighbours=neighbours)


def _costs(
    regions: list[Region], cohort: CohortRecord, config: Config, has_dosages: bool
) -> Iterator[Cost]:
    """Which traits have a signal is not known yet, so where all are tried a fifth are counted."""
    samples, scan = cohort.samples, Workload.of(cohort, cohort.trait_panels, False)
    is_ragged, limbs = np.array(cohort.n) < samples, 6 if has_dosages else 1
    base_mb = WORKING_MB + scan.base_mb // 2
    base_mb += mixed_mb(samples) * (config.is_mixed and not config.scans)
    for region in regions:
        variants = region.last - region.first
        own, share = (is_ragged, 0.2) if region.traits is None else (is_ragged[region.traits], 1)
        tested = 1 if region.traits is None or scan.modelled else len(own) / len(is_ragged)
        seconds = 0.1 + tested * (variants * scan.hard_call_seconds * limbs + scan.factor_seconds)
        seconds += variants * samples * min(2e-8 + 3e-11 * variants * limbs, 6e-7)
        each = 0.02 + variants * (1e-5 + 2e-9 * min(variants, 2 * samples))
        seconds += share * (len(own) * each + own.sum() * variants * samples * 4e-9)
        if region.neighbours is None:  # so all the variants in reach are tested
            test = 4e-9 * samples + share * tested * scan.hard_call_seconds
            seconds += (region.reach[1] - region.reach[0]) * (1e-5 + test * limbs)
        # Each set's weights, and at worst one signal that all traits share.
        held = len(own) * (40 * variants + 50 * share**2 * len(own))
        yield Cost(float(seconds), base_mb + int(held // 2**20))
