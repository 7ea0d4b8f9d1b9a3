from manygwas.cis.plan import plan_windows
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    plan_windows(layout, config)
