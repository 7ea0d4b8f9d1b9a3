from manygwas.run import Run

# A config given by name stands alone: Snakemake would merge it with the default one.
if not workflow.overwrite_configfiles and Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


RUN = Run.load(config, workflow.configfiles)
LAYOUT = RUN.layout
BENCHMARKS = LAYOUT.logs / "benchmarks"


wildcard_constraints:
    shard=r"chr\w*-\d+",


def planned_manifests(wildcards):
    checkpoints.plan_shards.get()
    return [LAYOUT.manifest(name) for name in RUN.shards()]


def planned(wildcards):
    checkpoints.plan_shards.get()
    return RUN.shards()[wildcards.shard]
