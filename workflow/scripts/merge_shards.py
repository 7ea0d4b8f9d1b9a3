from manygwas.config import Config
from manygwas.jobs import job
from manygwas.scan.merge import merge_shards

with job(snakemake) as layout:
    merge_shards(layout, Config.model_validate(snakemake.config), snakemake.params.warnings)
