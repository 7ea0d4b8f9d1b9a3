from manygwas.config import Config
from manygwas.jobs import job
from manygwas.scan.prepare import prepare_traits

with job(snakemake) as layout:
    prepare_traits(layout, Config.model_validate(snakemake.config))
