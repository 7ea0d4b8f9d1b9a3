from manygwas.cross_trait.ld_scores import ld_scores
from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    scheduled = asked_for_gpu(snakemake.resources)
    ld_scores(layout, config, snakemake.wildcards.task, snakemake.threads, scheduled)
