from manygwas.cohort.align import align_samples
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    align_samples(layout, config, snakemake.params.files)
