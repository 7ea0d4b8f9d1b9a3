from manygwas.cohort.relatives import find_relatives
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    find_relatives(layout, config)
