from manygwas.resources import gpu_request, growing
from manygwas.run import Run

# A config given by name stands alone: Snakemake would merge it with the default one.
if not workflow.overwrite_configfiles and Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


RUN = Run.load(config, workflow.configfiles, workflow.is_main_process)
LAYOUT = RUN.layout
BENCHMARKS = LAYOUT.logs / "benchmarks"


wildcard_constraints:
    shard=r"chr\w*-\d+",


def planned_manifests(wildcards):
    checkpoints.plan_shards.get()
    return [str(LAYOUT.manifest(name)) for name in RUN.jobs()]


def missing_manifests(wildcards):
    checkpoints.plan_shards.get()
    return RUN.missing_manifests()


def shard_mem_mb(wildcards):
    return RUN.shards()[wildcards.shard].mem_mb


def shard_minutes(wildcards):
    return RUN.shards()[wildcards.shard].minutes


def keep_going():
    """One failed shard must not stop the others, with or without a profile."""
    workflow.scheduler.keepgoing = True
