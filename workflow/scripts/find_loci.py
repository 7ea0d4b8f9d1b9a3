from manygwas.jobs import job
from manygwas.results.loci import find_loci

with job(snakemake) as (layout, config):
    find_loci(layout, config)
