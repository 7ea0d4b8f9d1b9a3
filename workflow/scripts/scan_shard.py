from manygwas.jobs import asked_for_gpu, job

with job(snakemake) as (layout, config):
    from manygwas.scan.shard import scan_shard  # within the job: importing torch can fail too

    shard, scheduled = snakemake.wildcards.shard, asked_for_gpu(snakemake.resources)
    scan_shard(layout, shard, config.scan.device, snakemake.threads, scheduled)
