"""Making the shard plan: select variants, cut them into shards, and size and key each one."""

import hashlib
import logging
import math
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.config import PATH_KEYS, Config
from manygwas.cross_trait.own import check_scan, mark_kept_variants
from manygwas.errors import InputError, a_few
from manygwas.files import digest_of, read_json
from manygwas.genotypes.chromosomes import chromosome_order
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.layout import ANALYSES, Layout
from manygwas.mixed.plan import null_blocks
from manygwas.progress import duration, size_text
from manygwas.provenance import code_digest
from manygwas.receipts import read_record, write_record
from manygwas.resources import expects_gpu
from manygwas.results.genes import check_genes
from manygwas.scan.checkpoints import retire_manifests
from manygwas.scan.cohorts import SEX_LINKED, without_sex
from manygwas.scan.filters import Filters, Keep
from manygwas.scan.gpu_needs import GpuNeeds
from manygwas.scan.plan import NullBlock, Plan, Shard
from manygwas.scan.selection import VariantSelection
from manygwas.scan.workload import Workload

logger = logging.getLogger(__name__)

# A shard takes about this long on one core: start-up is then a small part, and a retry is cheap.
SHARD_SECONDS = 300
# For a GPU it is about half a minute of work, and still little enough for a CPU to take over.
GPU_SHARD_SECONDS = 3600
# Starting a job takes seconds, and longer with a GPU, so shards share one up to so much work.
JOB_SECONDS, GPU_JOB_SECONDS, JOB_SHARDS = 30, 300, 100
USUAL_SHARDS, SHARD_LIMIT = 2000, 50_000
# With a laxer p too many tests would survive a screen; with fewer variants it would move lambda.
SCREEN_P, SCREEN_VARIANTS = 1e-4, 8192


def plan_shards(layout: Layout, config: Config) -> None:
    if config.loci.genes:  # now, rather than after the scan
        check_genes(Path(config.loci.genes))
    index, prep = read_index(layout), read_json(layout.prep)
    if config.correlates_scan:
        check_scan(layout, config, index)
    # A null model fills in a covariate's missing calls otherwise, so it would not see the identity.
    conditions = config.scan.condition if _keep(config).methods else []
    selection = VariantSelection(layout, config.variants, conditions)
    warnings = _check_info(config, index)
    scan, (bin_width, bins) = config.scan, _manhattan_bins(index, len(prep["traits"]))
    skewed = any(panel["skewed"] for cohort in prep["cohorts"] for panel in cohort["panels"])
    keep = replace(_keep(config), methods=True) if skewed else _keep(config)
    interaction = scan.interaction is not None
    workloads = [Workload.of(cohort, interaction) for cohort in prep["cohorts"]]
    layout.plan.parent.mkdir(parents=True, exist_ok=True)
    mixed = read_json(layout.relationship) if config.is_mixed else {"digests": {}, "warnings": []}
    shards = list(_shards(layout, config, index, prep, selection, workloads, bin_width))
    warnings += [*selection.warnings(), *mixed["warnings"]]
    if not shards:
        advice = "No variant is left. Check variants.extract and variants.exclude."
        raise InputError(" ".join([*warnings, advice]))

    nulls = _null_blocks(config, prep, mixed, {shard.cohort for shard in shards})
    if nulls:
        models = digest_of([block.key for block in nulls])
        shards = [replace(shard, key=digest_of([shard.key, models])) for shard in shards]

    kept = None
    if config.keeps_regression_tests:
        kept = mark_kept_variants(layout, config, index)
        shards = [replace(shard, key=digest_of([shard.key, kept])) for shard in shards]

    screen_p, needs_precision = None, keep.top_k or interaction or kept
    if keep.store == "hits" and keep.hit_p <= SCREEN_P and not needs_precision:
        screen_p = keep.hit_p if sum(s.variants for s in shards) >= SCREEN_VARIANTS else None
    if screen_p:
        shards = [replace(shard, key=digest_of([shard.key, "screened"])) for shard in shards]

    seconds, disk = [], float(sum(block.disk_bytes for block in nulls))
    for shard in shards:
        workload, has_dosages = workloads[shard.cohort], index[shard.file].has_dosages
        seconds.append(workload.seconds(shard.variants, has_dosages))
        disk += workload.disk_bytes(shard.variants, has_dosages, keep)
    on_gpu = expects_gpu(scan.device)
    shards = _in_jobs(shards, seconds, on_gpu, JOB_SHARDS if scan.shard_variants is None else 1)
    _require_space(layout, int(disk))

    inputs = [*prep["digests"].values(), *selection.digests.values()]
    inputs += [block.key for block in nulls]
    inputs += [digest for entry in index for digest in entry.digests.values()]
    plan = Plan(
        key=digest_of([code_digest(), inputs, _result_settings(config), keep.selection]),
        seed=config.seed,
        keep=keep,
        screen_p=screen_p,
        interaction=interaction,
        bin_width=bin_width,
        bins=bins,
        filters=Filters(**config.variants.model_dump(exclude={"extract", "exclude"})),
        passes=[workload.passes for workload in workloads],
        shards=shards,
        on_gpu=on_gpu,
        is_mixed=config.is_mixed,
        nulls=nulls,
        genotype_files=[entry.fingerprint for entry in index],
        dropped=dict(selection.dropped),
        digests=selection.digests | mixed["digests"],
        warnings=warnings,
    )
    retire_manifests(layout, plan)
    plan.save(layout)
    logger.info(
        f"{sum(shard.variants for shard in shards):,} variants in {len(shards):,} shards: about "
        f"{size_text(disk)} of results, and {duration(sum(seconds))} of one core"
    )


def _null_blocks(
    config: Config, prep: dict[str, Any], mixed: dict[str, Any], scanned: set[int]
) -> list[NullBlock]:
    """Their keys hold nothing of the scan's settings, so that a new filter refits no model."""
    settings = _result_settings(config)
    del settings["variants"], settings["scan"]
    key = [code_digest(), settings, config.scan.model, [*prep["digests"].values()]]
    about = mixed.get("cohorts", [None] * len(prep["cohorts"]))
    return [
        block
        for number in sorted(scanned)
        for block in null_blocks(number, prep["cohorts"][number], about[number], key)
    ]


def _shards(
    layout: Layout,
    config: Config,
    index: list[IndexedFile],
    prep: dict[str, Any],
    selection: VariantSelection,
    workloads: list[Workload],
    bin_width: int,
) -> Iterator[Shard]:
    cohort_of = {
        (file, chrom): number
        for number, cohort in enumerate(prep["cohorts"])
        for file, chrom in cohort["chromosomes"]
        if cohort["panels"]
    }
    total_seconds = sum(
        workloads[cohort].seconds(index[file].chromosomes[chrom], index[file].has_dosages)
        for (file, chrom), cohort in cohort_of.items()
    )
    common_key = digest_of([code_digest(), _result_settings(config), [*prep["digests"].values()]])
    shard_seconds = max(_shard_seconds(layout, config, common_key), total_seconds / USUAL_SHARDS)
    counts = Counter[str]()
    for entry in index:
        numbers = np.full(entry.variants, -1, np.int32)
        for chrom, rows in selection.by_chromosome(entry):
            if (cohort := cohort_of.get((entry.number, chrom))) is None:
                prepared = [pair for one in prep["cohorts"] for pair in one["chromosomes"]]
                if chrom in SEX_LINKED and [entry.number, chrom] not in prepared:
                    raise without_sex(config, entry.file.samples or entry.file.path)
                selection.dropped["no_testable_trait"] += len(rows)
                continue
            workload, label = workloads[cohort], re.sub(r"[^A-Za-z0-9_]", "_", chrom)[:40]
            # Equal shards by default, so that none is a sliver.
            pieces = math.ceil(workload.seconds(len(rows), entry.has_dosages) / shard_seconds)
            size = config.scan.shard_variants or max(workload.least, math.ceil(len(rows) / pieces))
            # Only its own file and variants, so that a change elsewhere leaves a shard standing.
            key = [common_key, [*entry.digests.values()], cohort, prep["cohorts"][cohort]["key"]]
            for start in range(0, len(rows), size):
                part, number = rows[start : start + size], counts.total()
                if number == SHARD_LIMIT:
                    raise InputError(
                        f"{entry.file.path} would take the run past the limit of {SHARD_LIMIT:,} "
                        "shards. Raise scan.shard_variants, or leave small scaffolds out with "
                        "variants.exclude."
                    )
                counts[label.lower()] += 1  # some file systems ignore case
                numbers[part] = number
                variants = hashlib.sha256((entry.first_variant + part).data).hexdigest()
                yield Shard(
                    name=f"chr{label}-{counts[label.lower()]:04d}",
                    key=digest_of([key, variants, bin_width]),
                    chrom=chrom,
                    file=entry.number,
                    cohort=cohort,
                    variants=len(part),
                    number=number,
                    first_row=int(part[0]),
                    last_row=int(part[-1]),
                    gpu=workload.gpu_needs(len(part), entry.has_dosages, _keep(config)),
                    mem_mb=workload.mem_mb(len(part), entry.has_dosages, _keep(config)),
                )
        np.save(layout.shard_numbers(entry.number), numbers)


def _shard_seconds(layout: Layout, config: Config, key: str) -> int:
    """Once a scan has begun it keeps its shards on any device, or finished work would be lost."""
    earlier = read_record(layout.shard_size)
    if earlier and earlier["key"] == key and any(layout.shards.glob("chr*-*")):
        return int(earlier["seconds"])
    seconds = GPU_SHARD_SECONDS if expects_gpu(config.scan.device) else SHARD_SECONDS
    write_record(layout.shard_size, {"key": key, "seconds": seconds})
    return seconds


def _in_jobs(shards: list[Shard], seconds: list[float], on_gpu: bool, most: int) -> list[Shard]:
    """`seconds` are of one core. Each job gets its needs on both kinds of device."""
    jobs: list[list[tuple[Shard, float]]] = []
    room = 0.0
    for shard, on_core in zip(shards, seconds, strict=True):
        own = shard.gpu.seconds if on_gpu else on_core
        if not jobs or own > room or len(jobs[-1]) == most:
            jobs.append([])
            room = GPU_JOB_SECONDS if on_gpu else JOB_SECONDS
        jobs[-1].append((shard, on_core))
        room -= own
    packed = []
    for job in jobs:
        gpu = GpuNeeds.together([shard.gpu for shard, _ in job])
        mem_mb = max(shard.mem_mb for shard, _ in job)
        minutes = 10 + math.ceil(4 * sum(on_core for _, on_core in job) / 60)
        packed += [
            replace(shard, job=job[0][0].name, gpu=gpu, mem_mb=mem_mb, minutes=minutes)
            for shard, _ in job
        ]
    return packed


def _keep(config: Config) -> Keep:
    methods = config.is_mixed or bool(config.phenotypes.binary)
    return Keep(config.scan.store, config.scan.hit_p, config.scan.top_k, methods)


def _result_settings(config: Config) -> dict[str, Any]:
    """The settings that decide each test. A path counts only as being given or not."""
    unused = {"scan": {"enabled", "device", "shard_variants"}, "variants": {"extract", "exclude"}}
    unused["scan"].add("max_inflation")  # it decides whether there are tests, and none of them
    if config.scan.store == "full":  # only from that store can hits be selected again
        unused["scan"] |= {"hit_p", "top_k"}
    sections = ["output", "loci", "genome_build", *ANALYSES, *["mixed"] * (not config.is_mixed)]
    settings = config.model_dump(exclude={**dict.fromkeys(sections, True), **unused})
    for section in settings.values():
        if isinstance(section, dict):
            for key in section.keys() & set(PATH_KEYS):
                section[key] = bool(section[key])
    return settings


def _manhattan_bins(index: list[IndexedFile], traits: int) -> tuple[int, dict[str, list[int]]]:
    """The width is a power of two, so that a change to one file seldom changes it for the rest."""
    ends: dict[str, list[int]] = {}
    for entry in index:
        for chrom, extent in entry.extents.items():
            ends.setdefault(chrom, []).extend(extent)
    length = sum(max(found) - min(found) + 1 for found in ends.values())
    width = 1 << (length // (1400 if traits <= 5000 else 350)).bit_length()
    order = sorted(ends, key=chromosome_order)
    return width, {chrom: [min(ends[chrom]) // width, max(ends[chrom]) // width] for chrom in order}


def _check_info(config: Config, index: list[IndexedFile]) -> list[str]:
    hard_calls = [entry.file.path for entry in index if not entry.has_dosages]
    if config.variants.min_info is None or not hard_calls:
        return []
    problem = f"variants.min_info cannot apply to {a_few(hard_calls)}: hard calls have no INFO."
    if len(hard_calls) == len(index):
        raise InputError(f"{problem} Remove it, and filter with variants.extract instead.")
    return [problem]


def _require_space(layout: Layout, needed: int) -> None:
    free = shutil.disk_usage(layout.root).free
    if needed > free:  # what an earlier run wrote will be kept or replaced
        written = [p for top in (layout.store, layout.shards, layout.nulls) for p in top.rglob("*")]
        free += sum(path.stat().st_size for path in written)
    if needed > free:
        raise InputError(
            f"The results need about {size_text(needed)}, and {layout.root} has room for "
            f"{size_text(free)}. Free some space, choose another `output`, or keep less: under "
            "`scan`, `store: compact` halves the store, and `store: hits` keeps only the hits."
        )
