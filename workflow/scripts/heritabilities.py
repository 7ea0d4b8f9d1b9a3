from manygwas.cross_trait.estimates import heritabilities
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    heritabilities(layout, config, snakemake.wildcards.task)
