from manygwas.pipeline.workflow import run_job

run_job(snakemake)
