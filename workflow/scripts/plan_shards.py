from manygwas.jobs import job
from manygwas.scan.planner import plan_shards

with job(snakemake) as (layout, config):
    plan_shards(layout, config)
