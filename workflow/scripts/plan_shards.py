from manygwas.config import Config
from manygwas.jobs import job
from manygwas.scan.planner import plan_shards

with job(snakemake) as layout:
    plan_shards(layout, Config.model_validate(snakemake.config))
