import gc

gc.set_threshold(100_000)  # importing libraries would set off collection after collection

from manygwas.pipeline.workflow import run_job  # noqa: E402

run_job(snakemake)
