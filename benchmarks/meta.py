"""Combining three stores, against reading them and writing the result. As a script, it is the
process that is measured."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from direct import begin, worker
from manygwas import open_results
from manygwas.pipeline.config import parse_config
from manygwas.steps.journal import Receipt
from manygwas.steps.tasks import Schedule
from manygwas.store.combined import arrays_by_test
from manygwas.store.tiles import PART_VARIANTS, STORE_FORMAT, TRAIT_SCHEMA, Store
from manygwas.system.files import read_json, write_json
from manygwas.system.memory import reuse_freed_memory
from measure import Row, save_config, timed
from synthetic import Inputs

STUDIES, TRAITS, SAMPLES = 3, 512, 20_000


def write_study(folder: Path, seed: int, variants: int, traits: int, patterns: int) -> None:
    """A scan's store with one variant in ten absent, and half the alleles the other way round."""
    random, store = np.random.default_rng(seed), Store(folder / "store", f"study{seed}")
    every, numbers = np.flatnonzero(random.random(variants) < 0.9), np.arange(traits)
    frequency = np.exp(np.random.default_rng(99).uniform(np.log(0.001), np.log(0.5), variants))
    pool = random.standard_normal((traits, 2 * PART_VARIANTS), np.float32)
    parts = np.split(every, range(PART_VARIANTS, len(every), PART_VARIANTS))
    for part, rows in enumerate(parts):
        turned = random.integers(2, size=len(rows))
        labels = {"variant": rows, "chrom": ["1"] * len(rows), "pos": 100 * rows + 1}
        labels |= {"id": [f"rs{row}" for row in rows], "status": ["tested"] * len(rows)}
        alleles = pa.array(["A", "G"])
        labels |= {"effect_allele": alleles.take(turned), "other_allele": alleles.take(1 - turned)}
        store.write(store.variants("chr1", part), table := pa.table(labels))
        eaf = np.tile(np.abs(turned - frequency[rows]).astype(np.float32), (patterns, 1))
        t = pool[:, random.integers(PART_VARIANTS) :][:, : len(rows)].copy()
        t[:, ::5000] += 4  # a few hits
        by_pattern = {"genotype_ss": 2 * SAMPLES * eaf * (1 - eaf), "eaf": eaf}
        path = store.tile("chr1", part, 0)
        store.write_tile(path, table["variant"], 0, numbers, {"t": t}, by_pattern, False)
    same = {"key": "", "cohort": 0, "panel": 0, "n": SAMPLES, "df": SAMPLES - 14, "scale": 1}
    entries = [
        same | {"trait": f"y{n}", "number": n, "place": n, "pattern": n % patterns} for n in numbers
    ]
    store.write(store.traits, pa.Table.from_pylist(entries, TRAIT_SCHEMA))
    config = parse_config({"genotypes": {"path": "g"}, "phenotypes": {"path": "y"}}, "").study()
    shard = {"name": "chr1", "chrom": "1", "key": store.key, "cohort": 0, "parts": len(parts)}
    run = {"format_version": STORE_FORMAT, "run_key": store.key, "config": config, "inputs": {}}
    write_json(folder / "run.json", run | {"shards": [shard]})


def measured(folder: Path, variants: int, traits: int, patterns: int = 1) -> dict[str, float]:
    studies = {f"s{seed}": str(folder / f"study{seed}") for seed in range(STUDIES)}
    for seed, path in enumerate(studies.values()):
        write_study(Path(path), seed, variants, traits, patterns)
    output = save_config(folder, config := {"meta": {"studies": studies}})
    timed([sys.executable, Path(__file__).absolute(), json.dumps(config)], 1, folder)
    for made in (output, *map(Path, studies.values())):
        shutil.rmtree(made)
    return read_json(folder / "cost")


def three_stores(inputs: Inputs) -> Iterator[Row]:
    for variants, patterns in ((2**18, 1), (2**17, TRAITS)):
        cost = measured(inputs.folder, variants, TRAITS, patterns)
        what = f"{variants:,} variants{', each trait on its own samples' * (patterns > 1)}"
        yield what, ", ".join(f"{name} {value:,.1f}" for name, value in cost.items())
        ratio = cost["combining"] / (cost["reading"] + cost["writing"] + cost["checksums"])
        yield "combining, over all that", f"{ratio:.2f}", "2"
    for variants in (2**20, 2**22, 2**23):
        cost = measured(inputs.folder, variants, 4)
        yield f"4 traits, {variants:,} variants", f"{cost['peak MiB']:,} MiB"


def tiles(folder: Path) -> Iterator[tuple[Store, Path]]:
    for shard in open_results(folder).run["shards"]:
        store = Store(folder / "store", shard["key"])
        yield from ((store, store.tile(shard["name"], n, 0)) for n in range(shard["parts"]))


def main(settings: str) -> None:
    reuse_freed_memory()
    import scipy.special  # noqa: F401

    import manygwas.analyses.meta.merge
    import manygwas.analyses.meta.planner  # noqa: F401

    run, start = begin(config := json.loads(settings)), time.process_time()
    worker(run, "plan_meta").run_step([])
    for job in Schedule.load(run.layout, run.steps["combine_shard"]).jobs:
        worker(run, "combine_shard").run_tasks(job)
    worker(run, "merge_meta").run_step([])
    cost = {"combining": time.process_time() - start, "writing": 0.0, "checksums": 0.0}
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    numbers, start = range(len(open_results(run.layout.root).traits)), time.process_time()
    for folder in map(Path, config["meta"]["studies"].values()):
        patterns = np.unique(open_results(folder)._traits["pattern"]).tolist()
        for store, path in tiles(folder):
            store.read_tile(path, numbers, patterns)
    cost["reading"] = time.process_time() - start
    for store, path in tiles(run.layout.root):
        arrays = store.read_tile(path, numbers, [], more=arrays_by_test(STUDIES))
        variants, start = store.read(path, ["variant"])["variant"], time.process_time()
        store.write_tile(path, variants, 0, np.array(numbers), arrays, {}, False)
        cost["writing"] += (written := time.process_time()) - start
        Receipt.of(path)  # as of every file that a step writes
        cost["checksums"] += time.process_time() - written
    write_json(Path("cost"), cost | {"peak MiB": peak // 1024})


if __name__ == "__main__":
    main(*sys.argv[1:])
