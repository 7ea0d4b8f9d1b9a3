from manygwas.cross_trait.reference import gather_scores
from manygwas.jobs import job

with job(snakemake) as (layout, config):
    gather_scores(layout, config)
