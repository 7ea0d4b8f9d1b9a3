from manygwas.jobs import job

with job(snakemake) as (layout, config):
    from manygwas.mixed.relationship import build_relationship

    build_relationship(layout, config, snakemake.threads)
