"""Each trait's window, and the shards that the windows are cut into."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.folds import read_folds
from manygwas.analyses.cis.positions import Positions, read_positions
from manygwas.analyses.cis.tasks import NAME, settings_of
from manygwas.analyses.prepare.records import Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.compute.panel import Panel
from manygwas.compute.residuals import TESTED
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import chromosome_order, is_autosome
from manygwas.genotypes.index import read_rows
from manygwas.layout import Layout
from manygwas.system.files import file_digest, write_json

OK = "ok"
# A window's traits are worked on in pieces, which no shard size changes.
PIECE_TRAITS, MIN_DONORS = 256, 20
SHARD_SECONDS, MAX_SHARDS, SHARD_TRAITS = 300, 5000, 20_000
ROW_GROUP = 2**13
MAX_MIXED_DONORS = 20_000  # as far as mixed.exact_samples goes


def units_path(layout: Layout) -> Path:
    return layout.task(NAME, "plan") / "units.parquet"


def variants_path(layout: Layout, chromosome: int) -> Path:
    return layout.task(NAME, "plan") / f"variants{chromosome}.parquet"


def plan_windows(layout: Layout, config: Config) -> None:
    settings, prep, folder = settings_of(config), layout.prepared(), layout.task(NAME, "plan")
    folder.mkdir(parents=True, exist_ok=True)
    names = prep.traits
    _require_exact(prep, config)
    places = read_positions(Path(settings.positions), names, config.genotypes.autosomes)
    units = _windows(places, settings)
    units["status"] = np.where(
        places.chrom < 0, "no position", "no genotypes on its chromosome"
    ).astype(object)
    units |= {key: np.zeros(len(names), int) for key in ("n", "cohort", "first", "last")}
    units["scale"] = np.ones(len(names))
    selection = VariantSelection(layout, config.variants, [])
    for number, name in enumerate(places.chromosomes):
        if not is_autosome(name):
            units["status"][places.chrom == number] = "not on an autosome"
    facts: dict[int, dict[str, np.ndarray]] = {}
    for name, cohort, variants in _chromosomes(layout, prep, selection, places.chromosomes):
        number = places.chromosomes.index(name)
        pq.write_table(variants, variants_path(layout, number), row_group_size=2**16)
        here, positions = places.chrom == number, variants["pos"].to_numpy()
        if cohort not in facts:
            facts[cohort] = _traits(layout, prep, cohort, settings)
        for key, values in facts[cohort].items():
            units[key][here] = values[here]
        units["first"][here] = np.searchsorted(positions, units["window_start"][here])
        units["last"][here] = np.searchsorted(positions, units["window_end"][here], side="right")
    if not facts:
        known = [name for file in layout.files() for name in file.autosomes]
        raise InputError(
            f"cis.positions: no trait is on an autosome of the genotypes. {settings.positions} has "
            f"{a_few(places.chromosomes)}, and they have {a_few(known)}."
        )
    if settings.elastic_net.folds:  # now, rather than in every shard
        for cohort in facts:
            read_folds(Path(settings.elastic_net.folds), layout.cohort(cohort))

    table = _in_order(units, places, names)
    pq.write_table(table, units_path(layout), row_group_size=ROW_GROUP)
    donors = max(prep.cohorts[cohort].samples for cohort in facts)
    write_json(folder / "jobs.json", _jobs(table, donors, settings, config.is_mixed))
    paths = filter(None, (settings.positions, settings.elastic_net.folds))
    inputs = {path: file_digest(Path(path)) for path in paths} | prep.digests | selection.digests
    inputs |= {path: digest for file in layout.files() for path, digest in file.digests.items()}
    warnings = selection.warnings() + prep.warnings * (not config.scans)
    samples = [{key: one[key] for key in ("source", "samples", "dropped")} for one in prep.cohorts]
    write_json(folder / "about.json", {"warnings": warnings, "inputs": inputs, "samples": samples})


def _require_exact(prep: Prepared, config: Config) -> None:
    """The windows need the eigenvectors of the relationship matrix."""
    donors, most = max(one["samples"] for one in prep.cohorts), config.mixed.exact_samples
    if config.is_mixed and donors > most:
        larger = (
            f"Set `mixed.exact_samples: {donors}`, which takes about "
            f"{_mixed_mb(donors) / 1024:.0f} GB a job, or leave"
        )
        raise InputError(
            f"Under scan.model: mixed, cis windows take up to {most:,} donors, and there are "
            f"{donors:,}. {larger if donors <= MAX_MIXED_DONORS else 'Leave'} the relatives out "
            "with `samples.unrelated: true` and `scan.model: fixed`."
        )


def _mixed_mb(donors: int) -> int:
    """Two relationship matrices, four sets of eigenvectors, and the room to make one more."""
    return 500 + 80 * donors**2 // 2**20


def _windows(places: Positions, settings: Cis) -> dict[str, np.ndarray]:
    start, end, group = places.start, places.end, np.arange(len(places.start))
    if settings.block_bp:
        blocks = np.column_stack([places.chrom, (start - 1) // settings.block_bp])
        group = np.unique(blocks, axis=0, return_inverse=True)[1].ravel()
        start, end = np.full(len(group), 2**62), np.zeros(len(group), int)
        np.minimum.at(start, group, places.start)
        np.maximum.at(end, group, places.end)
    return {
        "window_start": np.maximum(1, start[group] - settings.window_bp),
        "window_end": end[group] + settings.window_bp,
    }


def _chromosomes(
    layout: Layout, prep: Prepared, selection: VariantSelection, wanted: list[str]
) -> Iterator[tuple[str, int, pa.Table]]:
    """Each autosome's cohort, and its variants in order of position with their files' numbers."""
    cohorts = {
        (file, chrom): number
        for number, cohort in enumerate(prep.cohorts)
        for file, chrom in cohort["chromosomes"]
    }
    parts = defaultdict(list)
    for file in layout.files():
        for chrom, rows in selection.by_chromosome(file):
            if chrom in wanted and is_autosome(chrom) and (file.number, chrom) in cohorts:
                parts[chrom].append((file, rows))
    for chrom, pieces in parts.items():
        if len({cohorts[file.number, chrom] for file, _ in pieces}) > 1:
            raise InputError(
                f"Chromosome {chrom} is in files with different samples, such as "
                f"{pieces[0][0].file.path}, so a cis window cannot span them. Merge them."
            )
        tables = [
            read_rows(file.table, rows).append_column("file", pa.repeat(file.number, len(rows)))
            for file, rows in pieces
        ]
        yield chrom, cohorts[pieces[0][0].number, chrom], pa.concat_tables(tables).sort_by("pos")


def _traits(layout: Layout, prep: Prepared, cohort: int, settings: Cis) -> dict[str, Any]:
    """What trait QC found on one sample list."""
    about, prepared = prep.cohorts[cohort], layout.cohort(cohort)
    status, n = np.array(about["status"], object), np.array(about["n"])
    scale, df = np.ones(len(n)), np.zeros(len(n), int)
    for number in range(sum(not one["joint"] for one in about["panels"])):
        panel = Panel.load(prepared.panel(number))
        scale[panel.traits], df[panel.traits] = panel.scale, panel.df[panel.pattern]
    # A fifth is held out, and the rest must leave something after the covariates.
    spare = df - n / 5 if "elastic_net" in settings.features else df
    status[status == TESTED] = np.where((n < MIN_DONORS) | (spare < 5), "too few samples", OK)[
        status == TESTED
    ]
    status[[coding is not None for coding in about["coding"]]] = "binary"
    return {"status": status, "n": n, "scale": scale, "cohort": np.full(len(n), cohort)}


def _in_order(units: dict[str, np.ndarray], places: Positions, names: list[str]) -> pa.Table:
    """Along the genome, with those that have no position last."""
    by_name = sorted(places.chromosomes, key=chromosome_order)
    ranks = np.array([*map(by_name.index, places.chromosomes), len(by_name)])[places.chrom]
    order = np.lexsort((places.start, units["window_end"], units["window_start"], ranks))
    keys = np.stack([ranks, units["window_start"], units["window_end"]])[:, order]
    starts = np.flatnonzero(np.r_[True, np.diff(keys).any(axis=0)])
    within = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    unplaced = places.chrom[order] < 0
    columns = {
        "trait": pa.array(names, pa.string()).take(order),
        "chrom": pa.array([*places.chromosomes, None]).take(
            places.chrom[order] % (len(by_name) + 1)
        ),
        "number": order,
        "chromosome": places.chrom[order],
        "piece": np.cumsum(within % PIECE_TRAITS == 0),
    }
    for key, values in (units | {"start": places.start, "end": places.end}).items():
        is_place = key.endswith(("start", "end"))
        columns[key] = pa.array(values[order], mask=unplaced if is_place else None)
    return pa.table(columns)


def _jobs(units: pa.Table, donors: int, settings: Cis, is_mixed: bool) -> dict[str, dict[str, Any]]:
    """By step and shard: its rows of the units, and what it asks of a scheduler."""
    variants = units["last"].to_numpy() - units["first"].to_numpy()
    cells = (units["status"].to_numpy() == OK) * variants * donors / (128 * 1500)
    starts = np.flatnonzero(np.diff(units["piece"].to_numpy(), prepend=0))
    # Seconds of one core for each trait, from those at 128 donors and 1,500 variants.
    costs = {"windows": cells * 5e-6 * (settings.permutations + 100)}
    costs["windows"][starts] += cells[starts] * 0.005 * max(1, donors / 500)
    if is_mixed:
        costs["windows"] += cells * (0.01 + 0.025 * donors / 500)
        # A trait with gaps needs eigenvectors of its own.
        costs["windows"] += (cells > 0) * (units["n"].to_numpy() < donors) * 4e-10 * donors**3
    if "elastic_net" in settings.features:
        costs["windows"] += cells * (
            0.05 + 0.6 * np.minimum(1, settings.elastic_net.screen / variants.clip(1))
        )
        # With few variants for the donors, a path goes on to tiny penalties, and converges slowly.
        costs["windows"] += 2 * (cells > 0) * (variants < 3 * donors)
    costs["bslmm"] = cells * (settings.bslmm.burn_in + settings.bslmm.iterations) * 5e-5
    mem_mb = 2500 + int(donors * (160 * variants.max() + 32 * settings.permutations) // 2**20)
    mem_mb += is_mixed * _mixed_mb(donors)
    jobs: dict[str, dict[str, Any]] = {"windows": {}, "bslmm": {}}
    for step in ["windows", *["bslmm"] * ("bslmm" in settings.features)]:
        spent = np.r_[0, costs[step].cumsum()]
        shard = starts // (settings.shard_traits or SHARD_TRAITS)
        if not settings.shard_traits:
            shard = shard + spent[starts] // max(SHARD_SECONDS, spent[-1] / MAX_SHARDS)
        edges = [*starts[np.flatnonzero(np.diff(shard, prepend=-1))].tolist(), len(units)]
        for number, (first, last) in enumerate(pairwise(edges), 1):
            minutes = 15 + int((spent[last] - spent[first]) / 15)
            jobs[step][f"{number:04d}"] = {
                "rows": [first, last],
                "mem_mb": mem_mb,
                "minutes": minutes,
            }
    return jobs
