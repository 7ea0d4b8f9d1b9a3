import os

from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # so that the number of threads changes no bit
    from manygwas.cis.shard import window_features

    scheduled = asked_for_gpu(snakemake.resources)
    window_features(layout, config, snakemake.wildcards.task, snakemake.threads, scheduled)
