"""One cis step in a process of its own, which writes its CPU time and any result to `ours`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from manygwas.layout import Layout

from manygwas.analyses.cis.elastic_net import Unit, cross_fit
from manygwas.analyses.cis.shard import window_features
from manygwas.config import parse_config, read_config_file
from manygwas.kernels.compiled.library import for_net
from manygwas.kernels.net import compiled_solver
from manygwas.system.memory import reuse_freed_memory


def fit() -> list[float]:
    x, y, folds = np.loadtxt("x").T.copy(), np.loadtxt("y"), np.loadtxt("folds", int)
    if not (library := for_net()):
        raise SystemExit("The compiled kernels were not built.")
    start = time.process_time()
    [found] = cross_fit([Unit(x, y, np.zeros((0, len(y))), folds, 1500)], compiled_solver(library))
    return [time.process_time() - start, found.features()["en_r2"]]


def shard() -> list[float]:
    config, start = parse_config(read_config_file(Path("config.yaml")), ""), time.process_time()
    for name in json.loads(Path("results/tasks/cis-plan/jobs.json").read_text())["windows"]:
        window_features(Layout(Path("results")), config, name)
    return [time.process_time() - start]


if __name__ == "__main__":
    reuse_freed_memory()
    Path("ours").write_text(json.dumps({"fit": fit, "shard": shard}[sys.argv[1]]()))
