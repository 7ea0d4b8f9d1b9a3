from manygwas.analysis import remove_strays
from manygwas.cis.merge import merge_units
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    remove_strays(layout, "cis", snakemake.params.step_keys)
    merge_units(layout, config, snakemake.params.warnings)
