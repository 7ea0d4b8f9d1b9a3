"""The steps of a meta-analysis."""

from functools import partial
from pathlib import Path

from manygwas.analyses.meta import inputs
from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.scan.steps import require_own_folder
from manygwas.config import Config
from manygwas.steps.step import Analysis, Step

HERE = "manygwas.analyses.meta"
step = partial(Step, layout=MetaLayout)


def _digest_minutes(config: Config) -> int:
    """At 1 GB a minute."""
    return 30 + sum(Path(path).stat().st_size for path in inputs.outside_files(config)) // 10**9


LIST = step(
    "list_study_files",
    f"{HERE}.files:list_study_files",
    when=inputs.manifests,
    settings=("meta.studies",),
    tables=inputs.outside_files,
    minutes=_digest_minutes,
)
READ = step(
    "read_study_file",
    f"{HERE}.files:read_study_file",
    when=inputs.manifests,
    settings=("meta.method", "genotypes.autosomes"),
    mem_mb=3000,
    planner=LIST.name,
    title="Outside files",
)
PLAN = step(
    "plan_meta",
    f"{HERE}.planner:plan_meta",
    requires=require_own_folder,
    settings=(
        *("meta", "meta.order", "genome_build", "loci.p"),
        *("scan.hit_p", "scan.top_k", "scan.store", "scan.shard_variants"),
    ),
    tables=inputs.finished_records,
    reads_results=True,
    recalls=("run.json",),
)
COMBINE = step(
    "combine_shard",
    f"{HERE}.shard:combine_shard",
    mem_mb=1000,
    minutes=10,
    planner=PLAN.name,
    title="Shards",
    folder="shards",
    waits=True,
)
MERGE = step(
    "merge_meta",
    f"{HERE}.merge:merge_meta",
    settings=("loci",),  # for run.json
    publishes=("run.json", "qc.json", "results.tsv.gz", "traits.tsv", "heterogeneity.tsv"),
    withdraws=("find_loci", "replicate_loci", "write_report"),
    minutes=120,
)
REPLICATE = step(
    "replicate_loci",
    f"{HERE}.replication:replicate_loci",
    when=lambda config: config.section(Meta).discovery,
    changes=("A discovery locus that cannot be looked up has a row, whose `status` says why.",),
    settings=("loci.window_bp",),
    tables=inputs.discovery_clumps,
    publishes=("replication.tsv",),
)
ANALYSIS = Analysis(
    "meta",
    (LIST, READ, PLAN, COMBINE, MERGE, REPLICATE),
    Meta,
    chapter=f"{HERE}.chapter:meta_chapter",
    summary=f"{HERE}.summary:summary",
)
