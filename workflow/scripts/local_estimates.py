from manygwas.cross_trait.local import local_estimates
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    local_estimates(layout, config, snakemake.wildcards.task)
