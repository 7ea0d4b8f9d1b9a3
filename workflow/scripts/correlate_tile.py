import os

from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread takes whole blocks
    from manygwas.cross_trait.estimates import batched_correlations

    scheduled = asked_for_gpu(snakemake.resources)
    batched_correlations(layout, config, snakemake.wildcards.task, snakemake.threads, scheduled)
