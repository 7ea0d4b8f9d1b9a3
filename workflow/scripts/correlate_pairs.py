from manygwas.cross_trait.estimates import correlations
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    correlations(layout, config, snakemake.wildcards.task)
