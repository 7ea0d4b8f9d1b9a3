from manygwas.inflation.check import check_inflation
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    check_inflation(layout, config)
