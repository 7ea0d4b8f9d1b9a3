from manygwas.jobs import job
from manygwas.scan.shard import scan_shard

with job(snakemake) as (layout, config):
    scan_shard(layout, snakemake.wildcards.shard, config.scan.device, snakemake.threads)
