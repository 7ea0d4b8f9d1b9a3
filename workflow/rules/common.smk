from operator import itemgetter

from manygwas.resources import DeviceRule, growing
from manygwas.run import Run
from manygwas.slurm.executor import adopt_slurm

# A config given by name stands alone: Snakemake would merge it with the default one.
if not workflow.overwrite_configfiles and Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


RUN = Run.load(config, workflow.configfiles, workflow.is_main_process)
LAYOUT = RUN.layout
SCANS, CROSS, CIS = RUN.config.scans, RUN.cross_trait, RUN.cis
BENCHMARKS = LAYOUT.logs / "benchmarks"
GPU_ENV = "../../envs/cpu.yaml" if RUN.config.scan.device == "cpu" else "../../envs/gpu.yaml"
NULLS_ON_GPU = RUN.config.is_mixed and RUN.config.scan.device != "cpu"
adopt_slurm(LAYOUT.slurm_log)


wildcard_constraints:
    shard=r"chr\w*-\d+",
    block=r"cohort\d+-\d+",
    task=r"\w+",


def planned_manifests(wildcards):
    checkpoints.plan_shards.get()
    return [str(LAYOUT.manifest(name)) for name in RUN.jobs()] + RUN.null_manifests()


def missing_manifests(wildcards):
    checkpoints.plan_shards.get()
    return RUN.missing_manifests()


def shard_nulls(wildcards):
    checkpoints.plan_shards.get()
    return [ancient(path) for path in RUN.null_manifests(wildcards.shard)]


def device_rule(name, device):
    given = workflow.resource_settings.overwrite_resources.get(name, {})
    overrides = {key: str(value.raw).strip("'\"") for key, value in given.items()}
    return DeviceRule(device, overrides, workflow.is_main_process)


def null_needs(wildcards, threads):
    return NULL_RULE.null_needs(RUN.nulls()[wildcards.block])


def shard_threads(wildcards):
    return SCAN_RULE.scan_threads(RUN.shards()[wildcards.shard])


def shard_needs(wildcards, threads):
    return SCAN_RULE.scan_needs(RUN.shards()[wildcards.shard], threads)


def planned(analysis, step, name):
    """The jobs that a checkpoint has planned. `name` is the checkpoint's, and `step` its step."""
    getattr(checkpoints, name).get()
    return analysis.jobs(step)


def ld_jobs():
    return planned(CROSS, "index", "index_reference") if CROSS.panels else {}


def estimate_jobs(step):
    return planned(CROSS, "plan", "plan_estimates")[step]


def ld_stamps(wildcards):
    return [CROSS.stamp("ld", task) for task in ld_jobs()]


def estimate_stamps(*steps):
    return lambda wildcards: [CROSS.stamp(s, task) for s in steps for task in estimate_jobs(s)]


def weights_stamps(wildcards):
    return [CROSS.stamp("h2", task) for task in estimate_jobs("batched")[wildcards.task]["after"]]


def all_sources(wildcards):
    """As a function's value, or Snakemake would take braces in a name for wildcards."""
    return CROSS.sources


def batch_sources(wildcards):
    return CROSS.batches[int(wildcards.task)]


def task_needs(jobs):
    """For a `device_rule` whose planned tasks `jobs` gives."""
    return lambda wildcards, threads: itemgetter("mem_mb", "minutes")(jobs()[wildcards.task])


def tile_jobs():
    return estimate_jobs("batched")


def window_jobs():
    return planned(CIS, "plan", "plan_windows")["windows"]


def estimate_needs(step, key):
    return growing(lambda wildcards: estimate_jobs(step)[wildcards.task][key])


def cis_stamps(step):
    return lambda wildcards: [
        CIS.stamp(step, task) for task in planned(CIS, "plan", "plan_windows")[step]
    ]


def cis_needs(step, key):
    return growing(
        lambda wildcards: planned(CIS, "plan", "plan_windows")[step][wildcards.task][key]
    )


def keep_going():
    """One failed shard must not stop the others, with or without a profile."""
    workflow.scheduler.keepgoing = True
