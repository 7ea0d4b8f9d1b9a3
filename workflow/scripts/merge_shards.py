from manygwas.jobs import job
from manygwas.scan.merge import merge_shards

with job(snakemake) as (layout, config):
    merge_shards(layout, config, snakemake.params.warnings)
