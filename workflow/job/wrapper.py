import gc
import os

gc.set_threshold(100_000)  # importing libraries would set off collection after collection
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # or it would look for some in every installed package

from manygwas.pipeline.workflow import run_job  # noqa: E402

run_job(snakemake)
