from manygwas.config import Config
from manygwas.jobs import job
from manygwas.scan.shard import scan_shard

with job(snakemake) as layout:
    device = Config.model_validate(snakemake.config).scan.device
    scan_shard(layout, snakemake.wildcards.shard, device, snakemake.threads)
