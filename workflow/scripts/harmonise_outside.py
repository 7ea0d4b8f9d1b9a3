from manygwas.cross_trait.outside import harmonise_batch
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    harmonise_batch(layout, config, snakemake.wildcards.task, snakemake.params.sources)
