import os

from manygwas.jobs import job

with job(snakemake) as (layout, config):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # so that the number of threads changes no bit
    from manygwas.cis.bslmm import run_chains

    run_chains(layout, config, snakemake.wildcards.task, snakemake.threads)
