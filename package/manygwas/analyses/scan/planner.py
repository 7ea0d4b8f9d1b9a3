"""Making the scan's plan: select variants, cut them into shards, and key and cost each one."""

import logging
import shutil
from dataclasses import replace
from functools import cache

import numpy as np

from manygwas.analyses.prepare.diploid import TWO_COPIES, diploid_samples
from manygwas.analyses.prepare.records import Matrices
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.analyses.scan.cutting import Cuts, cut_shards
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.plan import further_fit, null_tasks
from manygwas.analyses.scan.plan import CohortPlan, Plan, Planned, Shard
from manygwas.analyses.scan.steps import FIT_NULL, SCAN
from manygwas.analyses.scan.workload import Workload
from manygwas.compute.filters import Filters, Keep
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile
from manygwas.steps.job import Job, open_journal
from manygwas.steps.tasks import Task
from manygwas.system.files import digest_of, file_digest, write_json
from manygwas.system.progress import duration, size_text

logger = logging.getLogger(__name__)

# With a laxer p too many tests would survive a screen; with fewer variants it would move lambda.
SCREEN_P, SCREEN_VARIANTS = 1e-4, 8192


def plan_shards(job: Job[ScanLayout]) -> None:
    layout, config, scan = job.layout, job.config, job.config.scan
    index, prep, interaction = layout.files(), layout.prepared(), scan.interaction is not None
    matrices = layout.matrices() if config.is_mixed else Matrices({}, [], {})
    has_models = config.is_mixed or any(prep.cohorts[0].coding) or config.phenotypes.binary
    # A null model fills in a covariate's missing calls otherwise, so it would not see the identity.
    selection = VariantSelection(layout, config.variants, scan.condition if has_models else [])
    skewed = any(panel.skewed for cohort in prep.cohorts for panel in cohort.panels.values())
    keep = Keep(scan.store, scan.hit_p, scan.top_k, bool(has_models or skewed))

    @cache
    def workload(cohort: int, panels: tuple[int, ...] | None = None) -> Workload:
        record = prep.cohorts[cohort]
        return Workload.of(record, record.panels if panels is None else panels, interaction)

    warnings, cuts = _check_info(config, index), Cuts(layout, config, index, prep, workload)
    shards = list(cut_shards(job, prep, matrices, selection, cuts))
    warnings += [*selection.warnings(), *matrices.warnings]
    if not shards:
        advice = "No variant is left. Check variants.extract and variants.exclude."
        raise InputError(" ".join([*warnings, advice]))
    cuts.save()

    further = {
        number: further_fit(StoredRelationship(layout, number), about)
        for number, about in matrices.cohorts.items()
    }
    cohorts, nulls, scanned = [], list[Task](), {shard.cohort for shard in shards}
    for number, cohort in enumerate(prep.cohorts):
        own = [*null_tasks(number, cohort, matrices.cohorts.get(number))] * (number in scanned)
        keys = {place: panel.key for place, panel in cohort.panels.items()}
        keys |= {task.spec.panel: FIT_NULL.key(config, task.key) for task in own}
        specs = {task.spec.panel: task.spec for task in own}
        tiers = {place: panel.joint for place, panel in cohort.panels.items() if panel.joint}
        cohorts.append(CohortPlan(keys, workload(number).passes, specs, tiers))
        nulls += (replace(t, key="".join([t.key, *further.get(number, [])])) for t in own)

    keeps_variants = keep.store == "hits" and "match_scan" in job.after
    kept = [file_digest(layout.kept_variants(file.number)) for file in index if keeps_variants]
    screens = keep.store == "hits" and keep.hit_p <= SCREEN_P
    screens &= sum(shard.variants for shard in shards) >= SCREEN_VARIANTS
    screen_p = keep.hit_p if screens and not (keep.top_k or interaction or kept) else None
    diploid = _diploid(layout, shards, warnings) if config.variants.min_hwe_p else {}

    @cache
    def settings(cohort: int, file: int, chrom: str, left_out: int) -> str:
        """A shard's hold nothing of other files, so that one more rescans none of these."""
        # Only from a full store can hits be selected again.
        selection = keep.store != "full" and keep.selection
        own = further.get(cohort, []) if left_out < 0 else []
        key = SCAN.key(config, kept[file : file + 1], screen_p, selection, *own)
        if min_hwe_p := config.variants.min_hwe_p:
            return digest_of([key, min_hwe_p, diploid.get((cohort, file, chrom), [])])
        return key

    every = [settings(one.cohort, one.file, one.chrom, one.left_out) for one in shards]
    traits = [[cohort.keys for cohort in cohorts], keep, np.load(layout.trait_numbers).tolist()]
    # A further fit that fails withholds its trait on the other chromosomes too.
    traits_key = digest_of([*traits, *filter(None, further.values())])

    def task_of(shard: Shard, settings: str) -> Task:
        key, file = digest_of([settings, shard.key]), index[shard.file]
        shard = replace(shard, key=key, hits_key=digest_of([key, traits_key]))
        done = open_journal(layout, SCAN, shard.name).latest
        panels = cohorts[shard.cohort].keys.items()
        left = tuple(n for n, key in panels if shard.tile_key(shard.parts - 1, key) not in done)
        # With none left it may be damaged, or have to read its tiles or genotypes again.
        cost = workload(shard.cohort, left or None).cost(shard.variants, file.has_dosages, keep)
        cost = cost if left else replace(cost, disk_bytes=0)
        return Task(shard.name, digest_of([shard.hits_key, file.fingerprint]), shard, cost)

    tasks = list(map(task_of, shards, every))
    pending = job.plan(FIT_NULL, nulls) if FIT_NULL.when(config) else []
    pending += job.plan(SCAN, tasks, share=scan.shard_variants is None)
    disk = sum(task.cost.disk_bytes for task in pending)
    if not job.worker.is_rehearsal:
        _require_space(layout, disk)
    digests = [*selection.digests.values(), *(d for file in index for d in file.digests.values())]
    plan = Plan(
        key=digest_of([*dict.fromkeys(every), traits_key, digests]),
        seed=config.seed,
        keep=keep,
        filters=Filters(**config.variants.model_dump(exclude={"extract", "exclude"})),
        cohorts=cohorts,
        bin_width=cuts.bin_width,
        screen_p=screen_p,
        interaction=interaction,
        is_mixed=config.is_mixed,
        refit=config.is_mixed and config.mixed.refit,
        keeps_variants=keeps_variants,
    )
    write_json(job.out.plan, plan)
    inputs = selection.digests | matrices.digests
    write_json(job.out.planned, Planned(dict(selection.dropped), inputs, warnings))
    logger.info(
        f"{sum(shard.variants for shard in shards):,} variants in {len(shards):,} shards. To do: "
        f"about {size_text(disk)} of results, and "
        f"{duration(sum(task.cost.seconds for task in pending))} of one core"
    )


def _diploid(
    layout: ScanLayout, shards: list[Shard], warnings: list[str]
) -> dict[tuple[int, int, str], str]:
    """By cohort, file and chromosome: a digest of who counts for Hardy-Weinberg on X and Z."""
    places = {(one.cohort, one.file, one.chrom) for one in shards if one.chrom in TWO_COPIES}
    digests = {}
    for cohort, file, chrom in sorted(places):
        if not (diploid := diploid_samples(layout, cohort, file, chrom)).any():
            warnings.append(
                f"variants.min_hwe_p was not applied on {chrom}, since no sample is known to be "
                f"{TWO_COPIES[chrom]}. If any are, record their sex in the genotypes' sample file."
            )
        digests[cohort, file, chrom] = digest_of(diploid.tolist())
    return digests


def _check_info(config: Config, index: list[IndexedFile]) -> list[str]:
    hard_calls = [one.file.path for one in index if not (one.has_dosages or one.stated_quality)]
    if config.variants.min_info is None or not hard_calls:
        return []
    problem = f"variants.min_info cannot apply to {a_few(hard_calls)}: hard calls have no INFO."
    if len(hard_calls) == len(index):
        raise InputError(f"{problem} Remove it, and filter with variants.extract instead.")
    return [problem]


def _require_space(layout: ScanLayout, needed: int) -> None:
    free, is_finished = shutil.disk_usage(layout.root).free, layout.run.exists()
    if needed > free and not is_finished:  # what an earlier run wrote will be replaced
        free += sum(path.stat().st_size for path in layout.store.rglob("*"))
    if needed > free:
        raise InputError(
            f"The results need about {size_text(needed)}, and {layout.root} has room for "
            f"{size_text(free)}. Free some space, choose another `output`, or keep less: under "
            "`scan`, `store: compact` halves the store, and `store: hits` keeps only the hits."
            + f" Or delete {layout.run}, and the finished results will make way."
            * is_finished
        )
