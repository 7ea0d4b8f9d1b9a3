from manygwas.jobs import job
from manygwas.scan.prepare import prepare_traits

with job(snakemake) as (layout, config):
    prepare_traits(layout, config)
