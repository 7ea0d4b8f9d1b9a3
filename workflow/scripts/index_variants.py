from manygwas.config import Config
from manygwas.genotypes.index import index_variants
from manygwas.jobs import job

with job(snakemake) as layout:
    index_variants(
        layout, snakemake.params.files, Config.model_validate(snakemake.config).genotypes.autosomes
    )
