from manygwas.cross_trait.estimates import batched_correlations
from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    scheduled = asked_for_gpu(snakemake.resources)
    batched_correlations(layout, config, snakemake.wildcards.task, snakemake.threads, scheduled)
