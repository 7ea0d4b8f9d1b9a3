from manygwas.cross_trait.own import collect_own
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    collect_own(layout, config)
