from manygwas.report.write import write_report

from manygwas.jobs import job

with job(snakemake) as (layout, config):
    write_report(layout, config)
