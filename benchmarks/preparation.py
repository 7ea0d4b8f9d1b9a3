"""Times parsing and preparing a study's tables in a fresh process, start-up aside."""

import json
import shutil
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from manygwas.analyses.prepare.align import align_samples
from manygwas.analyses.prepare.residualize import prepare_traits
from manygwas.config import parse_config
from manygwas.genotypes.index import index_variants
from manygwas.pipeline.run import Run
from manygwas.system.memory import reuse_freed_memory


def main(what: str, settings: str) -> None:
    run = Run(parse_config(json.loads(settings), "the benchmark"))
    shutil.rmtree(run.layout.root, ignore_errors=True)
    index_variants(run.layout, run.files, 22)
    run.layout.marker.touch()
    pa.array([0])  # makes pyarrow import pandas, which is start-up
    start = time.perf_counter()
    if what == "pyarrow":
        options = pyarrow.csv.ParseOptions(delimiter="\t")
        pyarrow.csv.read_csv(run.config.phenotypes.path[0], parse_options=options)
    else:
        reuse_freed_memory()
        align_samples(run.layout, run.config, run.files)
        prepare_traits(run.layout, run.config)
    Path("seconds").write_text(str(time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
