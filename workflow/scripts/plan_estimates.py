from manygwas.cross_trait.plan import plan_estimates
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    plan_estimates(layout, config, snakemake.params.sources)
