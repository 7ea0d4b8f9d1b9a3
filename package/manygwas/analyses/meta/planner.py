"""Checking the studies, and cutting the genome into shards."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from manygwas.analyses.loci.config import clump_p, least_clumped
from manygwas.analyses.meta.config import Meta, section_name
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.plan import TERM_SCHEMA, MetaPlan, StudyCounts, Window
from manygwas.analyses.meta.sources import MARK_STEP, Source
from manygwas.analyses.meta.steps import COMBINE
from manygwas.analyses.meta.studies import (
    Holding,
    Places,
    common_autosomes,
    common_build,
    holdings,
    may_be_related,
    repeated_people,
    require_same_studies,
)
from manygwas.analyses.meta.traits import LOG_ODDS, Trait, combined_traits, trait_warnings
from manygwas.analyses.prepare.records import FEW_CONTIGS
from manygwas.analyses.scan.cutting import bin_width, plot_bins, shard_label
from manygwas.analyses.scan.plan import Shard
from manygwas.compute.filters import Keep
from manygwas.compute.panel import MAX_TRAITS
from manygwas.compute.residuals import TESTED
from manygwas.errors import Causes, InputError
from manygwas.genotypes.chromosomes import ON_X, chromosome_order
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.store.tiles import PART_VARIANTS, Store
from manygwas.system.files import digest_of, write_json
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)

# A shard matches the variants of all its sources at once, and a panel holds tiles of every study.
SHARD_VARIANTS, MATCHED_ROWS, PANEL_COLUMNS, FILE_COLUMNS = 2**18, 2**23, 2048, 256
SECONDS_A_TEST, BYTES_A_TEST = 2e-8, 17  # of one study; of the result
LAST_POSITION = 2**62


def plan_meta(job: Job[MetaLayout]) -> None:
    config, settings, found = job.config, job.config.section(Meta), holdings(job)
    if section_name(config) == "meta":  # that of strata follows their config
        require_same_studies(job.layout, found, settings)
    with Causes() as causes:
        for cause in repeated_people(found, settings.check_overlap):
            causes.add(cause)
        with causes.gather():
            build = common_build(found, config.genome_build)
        with causes.gather():
            autosomes = common_autosomes(found, config.genotypes.autosomes)
        traits = combined_traits(found, settings)
    used = {held.source for trait in traits if trait.status == TESTED for held in trait.held}
    sources, marks, variants = _surveyed(found, used)
    names = [
        {c for one in sources if one.study == n for p in one.pieces for c in p.extents}
        for n in variants
    ]
    spellings = {frozenset(own.intersection(ON_X)) for own in names} - {frozenset()}
    renamed = dict.fromkeys(ON_X, "X") if len(spellings) > 1 else {}
    extents = _extents(sources, renamed)

    columns = FILE_COLUMNS if any(one.task for one in found) else PANEL_COLUMNS
    width = int(np.clip(columns // len(settings.studies), 1, MAX_TRAITS))
    table, terms = _trait_table(traits, width), _terms(traits)
    keep = Keep(config.scan.store, config.scan.hit_p, config.scan.top_k)
    discovery_p = _discovery_p(job, found)
    content = [[one.content, one.study] for one in found], settings.method, settings.discovery
    plan = MetaPlan(
        key=digest_of([content, terms.to_pydict(), width, keep, discovery_p]),
        keep=keep,
        bin_width=bin_width(extents.values(), plot_bins(len(traits))),
        extents=extents,
        renamed=renamed,
        sources=sources,
        discovery_p=discovery_p,
        build=build,
        autosomes=autosomes,
        inputs=job.digests,
        contents=[content for one in found for content in one.contents],
        mixed=[one.name for one in found if one.is_mixed],
        may_be_related=may_be_related(found),
        studies=[_about(n, name, found, variants[n]) for n, name in enumerate(settings.order)],
        warnings=trait_warnings(traits, settings, section_name(config)) + _model_warnings(found),
    )
    write_json(job.out.meta_plan, plan)
    Store(job.out.root, plan.key).write(job.out.meta_traits, table)
    Store(job.out.root, plan.key).write(job.out.terms, terms)

    size = np.clip(MATCHED_ROWS // len(used), PART_VARIANTS // 2, SHARD_VARIANTS)
    # Keys sample a large genotype file, so a shard that was scanned anew may have kept its own.
    timings = [[shard.get("seconds") for shard in one.run.get("shards", [])] for one in found]
    tasks, width = [], min(width, len(traits))
    for window, count in _windows(plan, marks, config.scan.shard_variants or int(size)):
        memory = count * len(used) * 300 + PART_VARIANTS * width * (40 * len(variants) + 60)
        disk = count * len(traits) * BYTES_A_TEST * (keep.store != "hits")
        cost = Cost(count * len(terms) * SECONDS_A_TEST, memory // 10**6, disk)
        tasks.append(Task(window.shard.name, digest_of([window, timings]), window, cost))
    job.plan(COMBINE, tasks)
    logger.info(f"{len(traits):,} traits of {len(variants)} studies, in {len(tasks):,} shards")


def _surveyed(
    found: Sequence[Holding], used: set[int]
) -> tuple[list[Source], dict[tuple[int, str], list[int]], dict[int, int]]:
    """Also by study: its densest source's marks on each chromosome, and its most variants."""
    sources, places, marks = [], Places(), dict[tuple[int, str], list[int]]()
    variants = dict.fromkeys((one.study for one in found), 0)
    progress = Progress("sources surveyed", len(used))
    for number, one in enumerate(found):
        if number not in used:
            sources.append(Source(one.study, one.name, one.task, False, []))
            continue
        if not (survey := one.survey()).variants:
            raise InputError(
                f"No variant of {one.name} has a position. Give it those, or remove it."
            )
        places.require_same(one.name, survey.sketch)
        is_by_test = bool(one.task or "studies" in one.run)
        sources.append(Source(one.study, one.name, one.task, is_by_test, survey.pieces))
        variants[one.study] = max(variants[one.study], survey.variants)
        for chrom, own in survey.marks.items():
            marks[one.study, chrom] = max(marks.get((one.study, chrom), []), own, key=len)
        progress.advance(1)
    return sources, marks, variants


def _extents(sources: list[Source], renamed: dict[str, str]) -> dict[str, list[int]]:
    ends: dict[str, list[int]] = {}
    for piece in (piece for source in sources for piece in source.pieces):
        for chrom, extent in piece.extents.items():
            both = [*extent, *ends.get(name := renamed.get(chrom, chrom), [])]
            ends[name] = [min(both), max(both)]
    return {name: ends[name] for name in sorted(ends, key=chromosome_order)}


def _windows(
    plan: MetaPlan, marks: dict[tuple[int, str], list[int]], size: int
) -> Iterator[tuple[Window, int]]:
    """Each has about `size` variants of a study, and comes with an estimate of that number."""
    by_chromosome, studies = defaultdict[str, list[int]](list), len(plan.studies)
    for (_, chrom), own in marks.items():
        by_chromosome[plan.renamed.get(chrom, chrom)] += own
    spans: list[tuple[list[str], int, int, int]] = []
    was_small = False
    for chrom in plan.extents:
        count = -(-len(pooled := np.sort(by_chromosome[chrom])) * MARK_STEP // studies)
        is_small = len(plan.extents) > FEW_CONTIGS and count < PART_VARIANTS
        if is_small and was_small and spans[-1][3] + count <= size:
            spans[-1] = ([*spans[-1][0], chrom], 0, LAST_POSITION, spans[-1][3] + count)
            continue
        cuts = np.unique(
            [one[0] for one in np.array_split(pooled, min(len(pooled), -(-count // size)))]
        )
        ends, was_small = [0, *cuts[1:].tolist(), LAST_POSITION], is_small and len(cuts) == 1
        spans += [([chrom], ends[n], ends[n + 1], count // len(cuts)) for n in range(len(cuts))]
    counts = Counter[str]()
    for number, ((chrom, *further), start, stop, count) in enumerate(spans):
        name = shard_label([chrom, *further], counts)
        key = digest_of(
            [plan.key, COMBINE.version, plan.bin_width, number, chrom, further, start, stop]
        )
        shard = Shard(name, key, key, chrom, 0, 0, -1, 0, number, 0, 0, further)
        yield Window(shard, start, stop), count


def _trait_table(traits: list[Trait], width: int) -> pa.Table:
    """A row for each of traits.tsv. The panel of one that is not combined is -1."""
    is_tested = np.array([trait.status == TESTED for trait in traits])
    return pa.table(
        {
            "trait": [trait.name for trait in traits],
            "status": [trait.status for trait in traits],
            "panel": np.where(is_tested, (np.cumsum(is_tested) - 1) // width, -1),
            "n": [sum(one.main["n"] for one in trait.held) for trait in traits],
            "studies": [len(trait.held) for trait in traits],
            "unit": [trait.unit for trait in traits],
            "standardised": [trait.is_standardised for trait in traits],
            "binary": [trait.unit == LOG_ODDS for trait in traits],
            "cases": [trait.cases for trait in traits],
            "gain": [trait.gain for trait in traits],
            "sd": np.array([trait.sd for trait in traits], float),
            "scale": np.array([trait.scale for trait in traits], float),
        }
    )


def _terms(traits: list[Trait]) -> pa.Table:
    rows = [
        entry
        | {"place": place, "source": held.source, "key": entry.get("key", "")}
        | {"factor": trait.factor(held, entry), "case_share": held.case_share}
        for place, trait in enumerate(traits)
        for held in trait.held * (trait.status == TESTED)
        for entry in held.entries
    ]
    return pa.Table.from_pylist(rows, TERM_SCHEMA)


def _discovery_p(job: Job[MetaLayout], found: Sequence[Holding]) -> float:
    """That of its own loci, or else of this run's."""
    for one in found:
        if one.run and one.name == job.config.section(Meta).discovery:
            return least_clumped(one.setting("loci", "p"), one.setting("scan", "hit_p"))
    return clump_p(job.config) if job.config.section(Meta).discovery else 0


def _about(study: int, name: str, found: Sequence[Holding], variants: int) -> StudyCounts:
    own = [one for one in found if one.study == study]
    entries = [entry for one in own for entry in one.entries]
    samples, traits = max(one["n"] for one in entries), len({one["trait"] for one in entries})
    dropped = sum((Counter(one.rows) for one in own), Counter[str]())
    return StudyCounts(name, samples, traits, variants, dict(dropped))


def _model_warnings(found: Sequence[Holding]) -> list[str]:
    conditions = {one.name: sorted(one.setting("scan", "condition") or []) for one in found}
    conditioned = [name for name, own in conditions.items() if own]
    differ = len(set(map(tuple, conditions.values()))) > 1
    return [
        f"Only some studies ({', '.join(conditioned)}) are conditioned on variants, or on other "
        "ones, so near those their effects are of different models."
    ] * differ
