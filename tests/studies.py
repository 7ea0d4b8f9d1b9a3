"""A small study on disk, written without the package's help, and ways to run it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import manygwas
import warm
from manygwas.analyses.loci.layout import LociLayout
from manygwas.analyses.strata.folders import with_values
from manygwas.errors import Causes
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import Run
from manygwas.steps.job import Worker
from manygwas.steps.layout import Layout
from manygwas.steps.tasks import Schedule
from oracle import assert_accurate, least_squares


def write_plink(prefix, genotypes, ids, variants=None, sexes=None, families=None):
    """`genotypes` is (samples, variants) with NaN for missing; `variants` are .bim rows."""
    samples, count = genotypes.shape
    variants = variants or [("1", f"v{n}", 10 * n + 1, "A", "C") for n in range(count)]
    low = np.isnan(genotypes) | (genotypes == 0)
    high = genotypes < 2
    bits = np.stack([low.T, high.T], axis=2).reshape(count, 2 * samples)
    data = np.packbits(bits, axis=1, bitorder="little").tobytes()
    prefix.with_suffix(".bed").write_bytes(bytes([0x6C, 0x1B, 1]) + data)
    prefix.with_suffix(".bim").write_text(
        "".join(f"{c}\t{name}\t0\t{pos}\t{a}\t{b}\n" for c, name, pos, a, b in variants)
    )
    rows = zip(families or ids, ids, [0] * samples if sexes is None else sexes, strict=True)
    prefix.with_suffix(".fam").write_text("".join(f"{f} {i} 0 0 {s} -9\n" for f, i, s in rows))
    return str(prefix.with_suffix(".bed"))


class Study:
    """Change the attributes, then call `run`."""

    def __init__(self, folder, samples=240, variants=60, traits=4, seed=0):
        self.folder, self.output = folder, folder / "results"
        self.private = folder / "results-private"
        self.random = random = np.random.default_rng(seed)
        self.ids = [f"s{n}" for n in range(samples)]
        frequency = random.uniform(0.1, 0.9, variants)
        self.genotypes = random.binomial(2, frequency, (samples, variants)).astype(float)
        self.variants = self.sexes = self.families = None
        names = [f"y{n}" for n in range(traits)]
        self.traits = pd.DataFrame(random.normal(size=(samples, traits)).round(6), columns=names)
        self.traits["y0"] += self.genotypes[:, 3]
        self.covariates = pd.DataFrame(
            {"age": random.integers(40, 70, samples), "pc": random.normal(size=samples).round(6)}
        )

    def table(self, name, frame):
        path = self.folder / name
        frame.set_axis(self.ids).rename_axis("IID").to_csv(path, sep="\t", na_rep="NA")
        return str(path)

    def config(self, **sections):
        """Write the files that `sections` does not name, and give the config."""
        writers = {
            "genotypes": lambda: write_plink(
                self.folder / "g",
                self.genotypes,
                self.ids,
                self.variants,
                self.sexes,
                self.families,
            ),
            "phenotypes": lambda: self.table("traits.tsv", self.traits),
            "covariates": lambda: self.table("covariates.tsv", self.covariates),
        }
        config = {"output": str(self.output), **sections}
        for section, write in writers.items():
            config[section] = dict(config.get(section, {}))
            if "path" not in config[section]:
                config[section]["path"] = write()
        return json.loads(json.dumps(config, default=str))

    def run(self, threads=1, fresh=True, **sections):
        run_stages(self.config(**sections), threads, fresh)
        return manygwas.open_results(self.output)

    def mixed(self, threads=1, scan=None, **sections):
        return self.run(threads, scan={"model": "mixed", **(scan or {})}, **sections)

    def refusal(self, **sections):
        shutil.rmtree(self.output, ignore_errors=True)
        with pytest.raises(manygwas.InputError) as caught:
            self.run(**sections)
        assert not (self.output / "run.json").exists()
        return str(caught.value)

    def save_config(self, **sections):
        path = self.folder / "study.yaml"
        path.write_text(yaml.safe_dump(self.config(**sections)))
        return path

    def qc(self):
        return json.loads((self.output / "qc.json").read_text())

    def read(self, name):
        return pd.read_csv(self.output / name, sep="\t", dtype={"chrom": str})

    def check(self, results, rows=slice(None), design=None, traits=None):
        """Every result is that of plain least squares on these samples; variants are named vN."""
        design = self.covariates.to_numpy(float) if design is None else design
        for name in traits or self.traits:
            found = results.trait(name)
            variants = found["id"].str[1:].astype(int).to_numpy()
            trait = self.traits[[name]].to_numpy(float)[rows]
            expected = least_squares(self.genotypes[rows][:, variants], trait, design[rows])
            method = found[["method"]] if "method" in found else None
            assert_accurate(found[["beta"]], found[["se"]], found[["t"]], expected, method)
            np.testing.assert_allclose(found["eaf"], expected["eaf"][:, 0], rtol=1e-6)
            analysed = ~np.isnan(trait[:, 0]) & ~np.isnan(design[rows]).any(axis=1)
            assert (found["n"] == analysed.sum()).all()


# An order that the rules allow. Each step is taken to come after all those before it.
ORDER = [
    "index_reference",
    "ld_scores",
    "gather_scores",
    "gather_annotations",
    "plan_conversion",
    "convert_genotypes",
    "gather_conversions",
    "index_variants",
    "align_samples",
    "plan_relatives",
    "compare_samples",
    "find_relatives",
    "fit_components",
    "residualize",
    "check_inflation",
    "build_relationship",
    "plan_windows",
    "match_scan",
    "plan_shards",
    "fit_null",
    "scan_shard",
    "merge_shards",
    "list_study_files",
    "read_study_file",
    "plan_meta",
    "combine_shard",
    "merge_meta",
    "replicate_loci",
    "find_loci",
    "window_features",
    "bslmm",
    "write_pairs",
    "plan_signals",
    "select_signals",
    "merge_units",
    "plan_regions",
    "fit_regions",
    "merge_regions",
    "plan_outside",
    "harmonise_outside",
    "harmonise_own",
    "plan_estimates",
    "heritabilities",
    "partition_traits",
    "correlate_pairs",
    "correlate_tile",
    "local_estimates",
    "merge_estimates",
    "gather_strata",
    "write_report",
]


def begin(given, fresh=True):
    """A run as its jobs find it. `run.layout` has every path up to the loci."""
    run = Run(with_values(parse_config(given, "config")))
    for folder in (run.layout.root, run.layout.private) if fresh else ():
        shutil.rmtree(folder, ignore_errors=True)
    run.check()
    run.begin()
    run.layout = LociLayout.of(run.layout)
    return run


def worker(run, name, threads=1):
    return Worker(STEPS, STEPS[name], run.config, Layout.of(run.layout), threads)


def run_step(run, name, threads=1):
    """What the rule's jobs do, due or not, in this process, which saves seconds of start-up."""
    step, numbers = STEPS[name], run.review.numbers
    if not step.planner:
        before = [STEPS[one] for one in ORDER[: ORDER.index(name)] if one in run.steps]
        done = [one.done(run.layout, numbers[one.name]) for one in before if not one.planner]
        return worker(run, name, threads).run_step([path for path in done if path.exists()])
    with Causes() as causes:  # as under --keep-going
        for job in Schedule.load(run.layout, step).jobs:
            if not step.done(run.layout, job).exists():
                with causes.gather():
                    worker(run, name, threads).run_tasks(job)


def run_stages(given, threads=1, fresh=True, until="merge_shards"):
    """Every step that is due, as far as `until`."""
    run = begin(given, fresh)
    for name in ORDER[: ORDER.index(until) + 1]:
        for one in (*run.inner, run):
            if name in one.steps and one.review.is_due(one.steps[name]):
                run_step(one, name, threads)
    return run


def hand_over(given, until="plan_shards"):
    """Plan the shards in this process, and leave the rest to a real run."""
    layout = run_stages(given, until=until).layout
    for folder in (layout.root, layout.private):
        (folder / layout.driver.name).unlink()


def prepare_cohort(given, threads=1, fresh=True):
    return run_stages(given, threads, fresh, until="check_inflation")


def snapshot(output):
    """Every bit of every result."""
    results = manygwas.open_results(output)
    tables = [results.trait(name).to_dict("list") for name in results.traits]
    return tables, [(output / name).read_bytes() for name in ("results.tsv.gz", "traits.tsv")]


def tile_ids(output):
    """What changes when a part is computed again."""
    return {
        f"{path.parent.name}/{path.name.split('.')[0]}": (
            path.stat().st_ino,
            path.stat().st_mtime_ns,
        )
        for path in output.glob("store/*/part*.panel0.parquet")
    }


def state_of(folder, but=None):
    """What changes when anything in a folder is written, moved or touched."""
    paths = (path for path in folder.rglob("*") if not (but and path.is_relative_to(but)))
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}


def command(program, *arguments, cwd, env=None, cold=False):
    """Run `manygwas` or `snakemake` as a user would, and give its status and all it printed."""
    done = subprocess.run(
        [sys.executable if cold else warm.python(), "-m", program, *map(str, arguments)],
        cwd=cwd,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
        process_group=0,
    )
    return done.returncode, done.stdout
