"""Times parsing and preparing a study's tables in a fresh process, start-up aside."""

import json
import shutil
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa
import pyarrow.csv

from direct import begin, worker
from manygwas.system.memory import reuse_freed_memory

STEPS = ("align_samples", "find_relatives", "residualize")


def main(what: str, settings: str) -> None:
    config = json.loads(settings)
    for folder in ("results", "results-private"):
        shutil.rmtree(folder, ignore_errors=True)
    worker(run := begin(config), "index_variants").run_step([])
    for step in STEPS:
        resolve_name(run.steps[step].run)
    pa.array([0])  # makes pyarrow import pandas, which is start-up
    start = time.perf_counter()
    if what == "pyarrow":
        options = pyarrow.csv.ParseOptions(delimiter="\t")
        pyarrow.csv.read_csv(run.config.phenotypes.path[0], parse_options=options)
    else:
        reuse_freed_memory()
        for step in STEPS:
            worker(run, step).run_step([])
    Path("seconds").write_text(str(time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
