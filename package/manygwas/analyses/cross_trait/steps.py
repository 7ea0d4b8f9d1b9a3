"""The cross-trait steps."""

from functools import partial
from pathlib import Path

from manygwas.analyses.cross_trait import inputs
from manygwas.analyses.cross_trait.config import CrossTrait, correlates_scan
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.config import Config
from manygwas.steps.step import Analysis, Step
from manygwas.sumstats.changes import STEP_CHANGES

HERE = "manygwas.analyses.cross_trait"
FILTERS = ("cross_trait.min_info", "cross_trait.min_maf")
HARMONISED_BY = (*FILTERS, "cross_trait.reference_build", "genome_build")
TABLES = ("run.json", "heritability.tsv", "correlation.tsv", "harmonisation.tsv")
step = partial(Step, layout=CrossTraitLayout)


def _has_genotypes(config: Config) -> bool:
    return bool(config.section(CrossTrait).reference)


def _has_studies(config: Config) -> bool:
    settings = config.section(CrossTrait)
    return bool(settings.sumstats or settings.manifest)


def _partitions(config: Config) -> bool:
    return config.section(CrossTrait).uses("partitioned")


def _digest_minutes(config: Config) -> int:
    """At 1 GB a minute."""
    return 30 + sum(Path(path).stat().st_size for path in inputs.outside_files(config)) // 10**9


INDEX = step(
    "index_reference",
    f"{HERE}.genotypes:index_reference",
    when=_has_genotypes,
    settings=(
        *("cross_trait.reference", "cross_trait.populations", "cross_trait.popcorn_effects"),
        *("genotypes.autosomes", "genotypes.reader", "samples.lookalike_ids"),
        "cross_trait.chromosomes",
    ),
    tables=lambda config: config.paths("cross_trait.reference_samples") + inputs.ld_tables(config),
    bulk=inputs.reference_parts,
    private=True,
    minutes=120,
)
LD = step(
    "ld_scores",
    f"{HERE}.ld_scores:ld_scores",
    when=_has_genotypes,
    settings=("cross_trait.window", "cross_trait.sumher_shares", "genotypes.autosomes"),
    mem_mb=2000,
    minutes=20,
    threads=4,
    device=lambda config: config.scan.device,
    planner=INDEX.name,
    title="LD chromosomes",
)
GATHER = step(
    "gather_scores",
    f"{HERE}.reference:gather_scores",
    settings=("cross_trait.chromosomes", "genotypes.autosomes"),
    tables=inputs.score_tables,
    mem_mb=8000,
)
ANNOTATE = step(
    "gather_annotations",
    f"{HERE}.annotations:gather_annotations",
    when=_partitions,
    settings=("cross_trait.partitioned",),
    tables=inputs.annotation_tables,
    mem_mb=8000,
    minutes=120,
)
MATCH = step(
    "match_scan",
    f"{HERE}.own:match_scan",
    when=lambda config: config.scans and correlates_scan(config),
    # Its checks are only early ones, which harmonise_own repeats. More keys would replan the scan.
    settings=("scan.store",),
    tables=lambda config: inputs.chain_file(config) * (config.scan.store == "hits"),
    precedes=("plan_shards",),
    mem_mb=6000,
)
PLAN_OUTSIDE = step(
    "plan_outside",
    f"{HERE}.outside:plan_outside",
    when=_has_studies,
    settings=(
        "cross_trait.sumstats",
        "cross_trait.order",
        "cross_trait.mirrors",
        "cross_trait.skip_faulty",
    ),
    tables=inputs.outside_files,
    minutes=_digest_minutes,
)
OUTSIDE = step(
    "harmonise_outside",
    f"{HERE}.outside:harmonise_outside",
    when=_has_studies,
    changes=STEP_CHANGES,
    settings=(*HARMONISED_BY, "cross_trait.catalogue", "cross_trait.max_download_mb"),
    mem_mb=8000,
    planner=PLAN_OUTSIDE.name,
    title="Outside traits",
)
OWN = step(
    "harmonise_own",
    f"{HERE}.own:harmonise_own",
    when=correlates_scan,
    changes=STEP_CHANGES,
    settings=(
        *(*HARMONISED_BY, "cross_trait.traits", "cross_trait.methods", "cross_trait.lava.overlap"),
        *("cross_trait.ldsc.free_intercept", "cross_trait.sumher.inflation"),
    ),
    tables=inputs.chain_file,
    mem_mb=6000,
    minutes=240,
)
PLAN = step(
    "plan_estimates",
    f"{HERE}.planner:plan_estimates",
    changes=(
        "A catalogue's earlier trait is not used as it is where today's numbers could differ.",
        *STEP_CHANGES,  # it reads such traits again
    ),
    settings=("cross_trait", "scans", "genome_build", "output"),
    tables=inputs.plan_tables,
    requires=inputs.require_catalogues,
    minutes=120,
)
estimating = partial(step, mem_mb=3000, minutes=30, planner=PLAN.name)
H2 = estimating(
    "heritabilities",
    f"{HERE}.estimates:heritabilities",
    changes=("A block now also gives its traits' correlations with a few others.",),
    settings=("cross_trait.ldsc.free_intercept", "cross_trait.sumher.inflation"),
    title="Heritability blocks",
)
PARTITION = estimating(
    "partition_traits",
    f"{HERE}.estimates:partition_traits",
    settings=("cross_trait.ldsc.free_intercept",),
    serial_blas=True,
    title="Partition blocks",
)
PAIRS = estimating(
    "correlate_pairs",
    f"{HERE}.estimates:correlate_pairs",
    settings=("cross_trait.ldsc.free_intercept", "cross_trait.ldsc.two_step_rg"),
    title="Pair blocks",
)
TILE = estimating(
    "correlate_tile",
    f"{HERE}.estimates:correlate_tile",
    settings=("cross_trait.ldsc.free_intercept",),
    threads=4,
    device=lambda config: config.scan.device,
    title="Pair tiles",
)
LOCAL = estimating(
    "local_estimates",
    f"{HERE}.local:local_estimates",
    settings=("seed", "cross_trait.lava.overlap"),
    minutes=90,
    title="Locus blocks",
)
MERGE = step(
    "merge_estimates",
    f"{HERE}.merge:merge_estimates",
    changes=(
        "A correlation without a standard error no longer has the status ok.",
        "harmonisation.tsv has each trait's group, description and citation, and what was lifted.",
    ),
    publishes=tuple(f"cross_trait/{name}" for name in TABLES),
    minutes=120,
)
ANALYSIS = Analysis(
    "cross_trait",
    (
        *(INDEX, LD, GATHER, ANNOTATE, MATCH, PLAN_OUTSIDE, OUTSIDE, OWN),
        *(PLAN, H2, PARTITION, PAIRS, TILE, LOCAL, MERGE),
    ),
    CrossTrait,
    chapter=f"{HERE}.chapter:cross_trait_chapter",
)
