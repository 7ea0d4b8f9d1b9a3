from manygwas.resources import gpu_request, growing
from manygwas.run import Run

# A config given by name stands alone: Snakemake would merge it with the default one.
if not workflow.overwrite_configfiles and Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


RUN = Run.load(config, workflow.configfiles, workflow.is_main_process)
LAYOUT = RUN.layout
BENCHMARKS = LAYOUT.logs / "benchmarks"
NULLS_ON_GPU = RUN.config.is_mixed and RUN.config.scan.device != "cpu"


wildcard_constraints:
    shard=r"chr\w*-\d+",
    block=r"cohort\d+-\d+",


def planned_manifests(wildcards):
    checkpoints.plan_shards.get()
    return [str(LAYOUT.manifest(name)) for name in RUN.jobs()] + RUN.null_manifests()


def missing_manifests(wildcards):
    checkpoints.plan_shards.get()
    return RUN.missing_manifests()


def shard_nulls(wildcards):
    checkpoints.plan_shards.get()
    return [ancient(path) for path in RUN.null_manifests(wildcards.shard)]


def null_mem_mb(wildcards):
    return RUN.nulls()[wildcards.block].mem_mb


def null_minutes(wildcards):
    return RUN.nulls()[wildcards.block].minutes


def shard_mem_mb(wildcards):
    return RUN.shards()[wildcards.shard].mem_mb


def shard_minutes(wildcards):
    return RUN.shards()[wildcards.shard].minutes


def keep_going():
    """One failed shard must not stop the others, with or without a profile."""
    workflow.scheduler.keepgoing = True
