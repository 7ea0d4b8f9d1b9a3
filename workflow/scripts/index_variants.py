from manygwas.genotypes.index import index_variants
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    index_variants(layout, snakemake.params.files, config.genotypes.autosomes)
    if files := snakemake.params.mixed_files:
        index_variants(layout.mixed_genotypes, files, config.genotypes.autosomes)
