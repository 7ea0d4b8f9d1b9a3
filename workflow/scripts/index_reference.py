from manygwas.cross_trait.panel import index_reference
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    index_reference(layout, config, snakemake.params.panels)
