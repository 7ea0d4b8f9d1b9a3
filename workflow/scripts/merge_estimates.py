from manygwas.analysis import remove_strays
from manygwas.cross_trait.merge import merge_estimates
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    remove_strays(layout, "cross_trait", snakemake.params.step_keys)
    merge_estimates(layout, config, snakemake.params.warnings)
