from manygwas.cohort.align import align_samples
from manygwas.config import Config
from manygwas.jobs import job

with job(snakemake) as layout:
    align_samples(layout, Config.model_validate(snakemake.config), snakemake.params.files)
