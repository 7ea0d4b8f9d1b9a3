from manygwas.jobs import job
from manygwas.report.write import write_report

with job(snakemake) as (layout, config):
    write_report(layout, config)
