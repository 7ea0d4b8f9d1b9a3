from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    from manygwas.mixed.nulls import fit_null

    block, scheduled = snakemake.wildcards.block, asked_for_gpu(snakemake.resources)
    fit_null(layout, block, config.scan.device, snakemake.threads, scheduled)
