"""Each trait's window, and the tasks that work on the windows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Workload, mixed_mb
from manygwas.analyses.cis.folds import read_folds
from manygwas.analyses.cis.groups import Clusters
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.positions import Positions, read_positions, whole
from manygwas.analyses.cis.steps import BSLMM, PAIRS, WINDOWS
from manygwas.analyses.cis.tables import OK
from manygwas.analyses.prepare.cohorts import SEX_LINKED
from manygwas.analyses.prepare.records import Matrices, Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.scan.trans import surroundings
from manygwas.compute.panel import Panel
from manygwas.compute.residuals import TESTED
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import ON_X, chromosome_order, is_autosome
from manygwas.steps.job import Job
from manygwas.system.files import write_json

# A window's traits are worked on in pieces, which no shard size changes.
PIECE_TRAITS, MIN_DONORS = 256, 20
RUN_VARIANTS = 512  # a row group: read and checked together, and kept for windows that overlap
NO_SEX = "on X without known sexes"
MAX_MIXED_DONORS = 20_000  # as far as mixed.exact_samples goes


@dataclass(frozen=True)
class CisPlan:
    """What run.json says of the inputs."""

    warnings: list[str]
    inputs: dict[str, str]
    samples: list[dict[str, Any]]
    spellings: dict[str, str]  # of the chromosomes, among the positions


def plan_windows(job: Job[CisLayout]) -> None:
    layout, out, config, settings = job.layout, job.out, job.config, job.config.section(Cis)
    prep, selection = layout.prepared(), VariantSelection(layout, config.variants, [])
    _require_exact(prep, config)
    tables = list(map(Path, [settings.positions] if settings.positions else config.phenotypes.path))
    places = read_positions(tables, prep.traits, config.genotypes.autosomes, not settings.positions)
    clusters = Clusters.of(settings.groups, prep.traits, places)
    out.cis_plan.parent.mkdir(parents=True)
    units, cohorts = _units(job, prep, places, clusters, selection)
    pq.write_table(units, out.planned_units, row_group_size=2**13)
    if config.scans:
        near = surroundings(places.names, places.start, places.end, settings.window_bp)
        pq.write_table(near, out.windows)
    if folds := settings.elastic_net.folds:
        out.folds(0).parent.mkdir(parents=True)
        for cohort in cohorts:
            np.save(out.folds(cohort), read_folds(Path(folds), layout.cohort(cohort).samples))

    # Not this step's own key, which the limit on inflation and GEMMA's path go into.
    inputs: list[object] = [job.after["residualize"], job.after.get("build_relationship")]
    inputs += [job.digests, *filter(None, [config.variants.min_hwe_p])]
    work = Workload(units, max(prep.cohorts[cohort].samples for cohort in cohorts), config)
    job.plan(WINDOWS, [*work.tasks(work.window_seconds(), inputs)], not settings.shard_traits)
    chains = [*work.tasks(work.chain_seconds(), inputs)] if "bslmm" in settings.features else []
    job.plan(BSLMM, chains, share=False)  # --forcerun calls back only the first task of a job
    job.plan(PAIRS, [*work.tasks(work.pair_seconds(), inputs)] if settings.pairs else [])

    matrices = layout.matrices() if config.is_mixed else Matrices({}, [], {})
    digests = job.digests | prep.digests | matrices.digests
    digests |= {path: digest for file in layout.files() for path, digest in file.digests.items()}
    warnings = selection.warnings() + (prep.warnings + matrices.warnings) * (not config.scans)
    if settings.groups and (alone := clusters.names.count(None)):
        warnings.append(f"{alone:,} trait(s) are in no group of cis.groups, and were tested alone.")
    if (units["status"].to_numpy() == NO_SEX).any():
        warnings.append(
            "Windows on X need each donor's sex. Record it in the genotypes' sample file, or add "
            "a covariate named sex."
        )
    samples = [
        {"source": one.account.source, "samples": one.samples, "dropped": one.account.dropped}
        for one in prep.cohorts
    ]
    write_json(out.cis_plan, CisPlan(warnings, digests, samples, places.spellings))


def _units(
    job: Job[CisLayout],
    prep: Prepared,
    places: Positions,
    clusters: Clusters,
    selection: VariantSelection,
) -> tuple[pa.Table, list[int]]:
    """A row for each trait, and the cohorts that they are in. Writes each chromosome's variants."""
    layout, settings, count = job.layout, job.config.section(Cis), len(prep.traits)
    units = _windows(places, clusters.numbers, settings)
    units |= {"scale": np.ones(count), "n": np.full(count, np.nan)}
    units |= {key: np.zeros(count, int) for key in ("cohort", "first", "last")}
    held = {whole(name) for file in layout.files() for name in file.chromosomes}
    tested = {whole(name) for cohort in prep.cohorts for _, name in cohort.chromosomes}
    reasons = [_without_window(name, name in held - tested) for name in places.chromosomes]
    units["status"] = np.array([*reasons, "no position"], object)[places.chrom]
    facts: dict[int, dict[str, np.ndarray]] = {}
    for name, cohort, variants in _chromosomes(layout, prep, selection, places.chromosomes):
        number = places.chromosomes.index(name)
        path = job.out.planned_variants(number)
        pq.write_table(variants, path, row_group_size=RUN_VARIANTS, write_statistics=False)
        here, positions = places.chrom == number, variants["pos"].to_numpy()
        if cohort not in facts:
            facts[cohort] = _traits(layout, prep, cohort, settings)
        for key, values in facts[cohort].items():
            units[key][here] = values[here]
        units["cohort"][here] = cohort
        units["first"][here] = np.searchsorted(positions, units["window_start"][here])
        units["last"][here] = np.searchsorted(positions, units["window_end"][here], side="right")
    if not facts:
        source = settings.positions or ", ".join(job.config.phenotypes.path)
        raise InputError(
            f"cis.positions: no trait is on an autosome of the genotypes, or on X with known "
            f"sexes. {source} has {a_few(places.chromosomes)}, and they have "
            f"{a_few(sorted(held, key=chromosome_order))}."
        )
    return _in_order(units, places, clusters, prep.traits), list(facts)


def _has_windows(chrom: str) -> bool:
    return is_autosome(chrom) or chrom in SEX_LINKED


def _without_window(chrom: str, is_left_out: bool) -> str:
    if not _has_windows(chrom):
        return "not on an autosome"
    return NO_SEX if is_left_out and chrom in SEX_LINKED else "no genotypes on its chromosome"


def _require_exact(prep: Prepared, config: Config) -> None:
    """The windows need the eigenvectors of the relationship matrix."""
    donors, most = max(one.samples for one in prep.cohorts), config.mixed.exact_samples
    if config.is_mixed and donors > most:
        larger = (
            f"Set `mixed.exact_samples: {donors}`, which takes about "
            f"{mixed_mb(donors) / 1024:.0f} GB a job, or leave"
        )
        raise InputError(
            f"Under scan.model: mixed, cis windows take up to {most:,} donors, and there are "
            f"{donors:,}. {larger if donors <= MAX_MIXED_DONORS else 'Leave'} the relatives out "
            "with `samples.unrelated: true` and `scan.model: fixed`."
        )


def _windows(places: Positions, clusters: np.ndarray, settings: Cis) -> dict[str, np.ndarray]:
    start, end = _spans(places.start, places.end, clusters)
    if settings.block_bp:
        blocks = np.column_stack([places.chrom, (start - 1) // settings.block_bp])
        start, end = _spans(start, end, np.unique(blocks, axis=0, return_inverse=True)[1].ravel())
    return {
        "window_start": np.maximum(1, start - settings.window_bp),
        "window_end": end + settings.window_bp,
    }


def _spans(start: np.ndarray, end: np.ndarray, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each trait, the smallest start and the largest end in its set."""
    first, last = np.full(len(sets), 2**62), np.zeros(len(sets), int)
    np.minimum.at(first, sets, start)
    np.maximum.at(last, sets, end)
    return first[sets], last[sets]


def _chromosomes(
    layout: CisLayout, prep: Prepared, selection: VariantSelection, wanted: list[str]
) -> Iterator[tuple[str, int, pa.Table]]:
    """Each chromosome's cohort, and its variants in order of position with their files' numbers."""
    names = [*filter(_has_windows, wanted), *ON_X * ("X" in wanted)]
    readers = defaultdict(list)
    for name, read in selection.along(prep, names).items():
        readers[whole(name)].append(read)
    for chrom, own in readers.items():
        variants = pa.concat_tables(read() for read in own).sort_by("pos")
        if len(cohorts := variants["cohort"].unique()) > 1:
            file = layout.files()[variants["file"][0].as_py()].file
            raise InputError(
                f"Chromosome {chrom} is in files with different samples, such as {file.path}, so "
                "a cis window cannot span them. Merge them."
            )
        yield chrom, cohorts[0].as_py(), variants.drop_columns("cohort")


def _traits(layout: CisLayout, prep: Prepared, cohort: int, settings: Cis) -> dict[str, Any]:
    """What trait QC found on one sample list."""
    about, prepared = prep.cohorts[cohort], layout.cohort(cohort)
    status, n = np.array(about.status, object), np.array(about.n)
    scale, df = np.ones(len(n)), np.zeros(len(n), int)
    for number in about.trait_panels:
        panel = Panel.load(prepared.panel(number))
        scale[panel.traits], df[panel.traits] = panel.scale, panel.df[panel.pattern]
    # A fifth is held out, and the rest must leave something after the covariates.
    spare = df - n / 5 if "elastic_net" in settings.features else df
    is_small = (n < MIN_DONORS) | (spare < 5)
    status = np.where(status == TESTED, np.where(is_small, "too few samples", OK), status)
    status[[coding is not None for coding in about.coding]] = "binary"
    return {"status": status, "n": np.where(n, n, np.nan), "scale": scale}


def _in_order(
    units: dict[str, np.ndarray], places: Positions, clusters: Clusters, names: list[str]
) -> pa.Table:
    """Along the genome, with those that have no position last."""
    by_name = sorted(places.chromosomes, key=chromosome_order)
    ranks = np.array([*map(by_name.index, places.chromosomes), len(by_name)])[places.chrom]
    cluster_start, _ = _spans(places.start, places.end, clusters.numbers)
    within_window = places.start, clusters.numbers, cluster_start
    order = np.lexsort((*within_window, units["window_end"], units["window_start"], ranks))
    keys = np.stack([ranks, units["window_start"], units["window_end"]])[:, order]
    starts = np.flatnonzero(np.r_[True, np.diff(keys).any(axis=0)])
    within = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    opens = np.diff(clusters.numbers[order], prepend=-1) != 0
    cluster = np.cumsum(opens) - 1
    within = within[opens][cluster]  # so that a cluster is never cut
    is_new = np.diff(within // PIECE_TRAITS, prepend=-1) != 0
    is_new[starts] = True
    groups = pa.array(clusters.names, pa.string()).take(order)
    unplaced = places.chrom[order] < 0
    columns = {
        "trait": pa.array(names, pa.string()).take(order),
        "chrom": places.names.take(order),
        "number": order,
        "chromosome": places.chrom[order],
        "piece": np.cumsum(is_new),
        "cluster": cluster,
        "group": groups,
    }
    for key, values in (units | {"start": places.start, "end": places.end}).items():
        is_place = key.endswith(("start", "end"))
        columns[key] = pa.array(values[order], mask=unplaced if is_place else None)
    return pa.table(columns)
