"""A run as the Snakefile sees it: a checked config, its files, and what each stage depends on.

Snakemake loads this for every job and dry run, so it imports nothing heavy.
"""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from manygwas.analysis import Analysis
from manygwas.cis.tasks import CisTasks
from manygwas.config import Config, input_paths, parse_config, read_config_file
from manygwas.cross_trait.tasks import CrossTraitTasks
from manygwas.errors import InputError
from manygwas.files import digest_of, fingerprint, read_json
from manygwas.genotypes.files import (
    GenotypeFile,
    find_genotypes,
    find_other_genotypes,
    require_file,
)
from manygwas.joblogs import failures
from manygwas.layout import ALL_STAGES, STAGES, Layout
from manygwas.project import EXAMPLE_FOLDER
from manygwas.provenance import code_digest
from manygwas.recovery import become_driver, recover
from manygwas.resources import expects_gpu, gpu_request
from manygwas.results.summary import summary
from manygwas.scan.plan import NullBlock, Plan, Shard

# Set by `manygwas run`, which prints the summary or the failure itself, after Snakemake's output.
QUIET_VARIABLE = "MANYGWAS_QUIET"
UNKEYED = ("enabled", "device")


class Run:
    def __init__(self, config: Config) -> None:
        self.config, self.layout = config, Layout(Path(config.output))
        self.started = time.time()
        folders = [Path(path).parent for path in config.genotypes.path]
        if EXAMPLE_FOLDER in folders and not EXAMPLE_FOLDER.exists():
            from manygwas.example import write_example

            write_example(EXAMPLE_FOLDER)
        given = config.genotypes
        self.files, self.warnings = find_genotypes(
            given.path, given.sample, given.variants, given.reader
        )
        self.mixed_files = self._find_mixed_genotypes()
        for key, path in input_paths(config, *Config.model_fields):
            require_file(path, key)
        self.cross_trait = config.cross_trait and CrossTraitTasks(config, self._scan_settings)
        self.cis = config.cis and CisTasks(config, self._scan_settings)
        self.analyses: list[Analysis] = [one for one in (self.cross_trait, self.cis) if one]
        self._check_output()
        self._plan: tuple[int, dict[str, Shard], dict[str, NullBlock]] = (0, {}, {})

    @staticmethod
    def load(given: Mapping[str, Any], origins: Sequence[object], is_driver: bool) -> "Run":
        try:
            for origin in origins or ([] if given else ["config/config.yaml"]):
                read_config_file(Path(str(origin)))  # for the faults that Snakemake lets through
            run = Run(parse_config(given, ", ".join(map(str, origins)) or "The config"))
            gpu_request()  # for the faults in its variables
        except InputError as error:
            stop(error)
        if is_driver:
            plan = run.stamp("plan") if run.config.scans else None
            recover(run.layout, run.stamps, plan, run.analyses, expects_gpu(run.config.scan.device))
        return run

    @cached_property
    def settings(self) -> dict[str, Any]:
        """For each stage, all that it depends on, through the stages before it too."""
        stages = dict(self._scan_settings)
        if self.cross_trait and self.config.keeps_regression_tests:
            for stage in ("plan", "merge", "loci"):
                stages[stage] = [stages[stage], self.cross_trait.keys["scores"]]
        if cis := self.config.cis:  # it labels the hits
            for stage in ("merge", "loci"):
                stages[stage] = [stages[stage], cis.window_bp, fingerprint(Path(cis.positions))]
        merged = [analysis.keys["merge"] for analysis in self.analyses]
        return stages | {"report": [self.config.scans and stages["loci"], merged]}

    @cached_property
    def _scan_settings(self) -> dict[str, Any]:
        config = self.config.model_dump()
        genotypes = [code_digest(), config["genotypes"]]
        genotypes += [fingerprint(path) for file in self.files for path in file.parts]
        genotypes += [[str(p), fingerprint(p)] for file in self.mixed_files for p in file.parts]
        tables = ("phenotypes", "covariates", "samples")
        align = [genotypes, {section: config[section] for section in tables}, self._files(*tables)]
        model = [config["scan"][key] for key in ("condition", "interaction", "multivariate")]
        prepare = [align, config["seed"], model, self.config.is_mixed and config["mixed"]]
        scan = {key: value for key, value in config["scan"].items() if key not in UNKEYED}
        plan = [prepare, config["variants"], scan, self._files("variants")]
        last = [plan, config["loci"], config["genome_build"], self._files("loci")]  # in run.json
        kinship = [align, self.config.is_mixed]
        inflation = [prepare, config["scan"]["max_inflation"], self.config.scans]
        inflation += [config["variants"], self._files("variants")]  # which may leave X out
        stages: list[Any] = [genotypes, align, kinship, prepare, plan, last, last]
        mixed = {"relationship": prepare} if self.config.is_mixed else {}
        return dict(zip(STAGES[:-1], stages, strict=True)) | {"inflation": inflation} | mixed

    def stamp(self, stage: str) -> str:
        """An output whose name changes with the stage's settings and inputs.

        Snakemake's own record of parameters lives in the working directory, and it misses an input
        that is replaced by an older file. Either gap would pass stale results off as current.
        """
        return str(self.layout.stamp(stage, digest_of(self.settings[stage])))

    @property
    def stamps(self) -> list[str]:
        stages = list(self.settings) if self.config.scans else ["report"]
        if self.cis and not self.config.scans:
            stages += [
                "index",
                "align",
                "prepare",
                "inflation",
                *["relationship"] * self.config.is_mixed,
                *["kinship"] * bool(self.config.samples.unrelated),
            ]
        return [self.stamp(stage) for stage in stages] + self.analysis_stamps

    @property
    def analysis_stamps(self) -> list[str]:
        return [analysis.stamp("merge") for analysis in self.analyses]

    @property
    def genotype_paths(self) -> list[str]:
        files = [*self.files, *self.mixed_files]
        return list(dict.fromkeys(str(path) for file in files for path in file.parts))

    def shards(self) -> dict[str, Shard]:
        return self._planned()[0]

    def nulls(self) -> dict[str, NullBlock]:
        return self._planned()[1]

    def null_manifests(self, shard: str | None = None) -> list[str]:
        """Of all null models, or those that a shard's job needs."""
        if not (blocks := list(self.nulls().values())):
            return []
        if shard is not None and blocks[0].cohort != blocks[-1].cohort:
            cohorts = {one.cohort for one in self.shards().values() if shard in (one.name, one.job)}
            blocks = [block for block in blocks if block.cohort in cohorts]
        return [str(self.layout.null_manifest(block.name)) for block in blocks]

    def jobs(self) -> list[str]:
        """The first shard of each job, whose manifest stands for the rest."""
        return [name for name, shard in self.shards().items() if shard.job == name]

    def tables(self, *sections: str) -> list[str]:
        return [path for _, path in input_paths(self.config, *sections)]

    def table_mem_mb(self) -> int:
        """Traits are streamed, so only the covariates' cells grow with the input."""
        return 3000 + 40 * sum(Path(p).stat().st_size for p in self.tables("covariates")) // 2**20

    def prepare_mem_mb(self, wildcards: object) -> int:
        """The joint test decomposes a square matrix, which takes about five copies of it."""
        if not (self.config.scan.multivariate and self.layout.aligned.exists()):
            return self.table_mem_mb()
        aligned = read_json(self.layout.aligned)
        traits = sum(len(table["names"]) for table in aligned["trait_tables"])
        size = min(traits, 20_000, max(entry["genotyped"] for entry in aligned["lists"]))
        return self.table_mem_mb() + int(40 * size**2 // 2**20)

    def kinship_mem_mb(self, wildcards: object) -> int:
        """Estimating kinship holds 20,000 calls for each sample."""
        if self.config.samples.unrelated is not True or not self.layout.aligned.exists():
            return 3000
        lists = read_json(self.layout.aligned)["lists"]
        return 3000 + int(max(entry["genotyped"] for entry in lists)) // 50

    def inflation_mem_mb(self, wildcards: object) -> int:
        """It holds 1 GB of calls or 4,096 a sample, and up to 1,000 numbers a sample."""
        if not self.layout.aligned.exists():
            return 3000
        lists = read_json(self.layout.aligned)["lists"]
        samples = int(max(entry["genotyped"] for entry in lists))
        fitting = min(4000, samples // 2) * self.config.is_mixed  # inflation/leftover.py
        return self.table_mem_mb() + samples // 100 + fitting

    def relationship_mem_mb(self, wildcards: object) -> int:
        """Each of four threads decomposes a matrix, which takes about five copies of it."""
        return 4000 + 80 * self.config.mixed.exact_samples**2 // 2**20

    def missing_manifests(self) -> list[str]:
        """Snakemake remakes a missing file only if something asks for it by name."""
        present = set(os.listdir(self.layout.shards)) if self.layout.shards.is_dir() else set()  # noqa: PTH208
        shards = [str(self.layout.manifest(n)) for n in self.jobs() if f"{n}.json" not in present]
        return shards + [path for path in self.null_manifests() if not Path(path).exists()]

    def begin(self) -> None:
        try:
            if self.cis:
                self.cis.require_programs()
            become_driver(self.layout)
        except InputError as error:
            stop(error)
        for note in (self.layout.slurm_log, self.layout.unused_gpu):  # of an earlier run
            note.unlink(missing_ok=True)

    def is_complete(self) -> bool:
        """Whether the folder's results are whole, and newer than the plan for this config."""
        results = self.layout.results if self.config.scans else [self.layout.run]
        if not all(Path(path).exists() for path in [*self.stamps, *map(str, results)]):
            return False
        run = read_json(self.layout.run)
        return not self.config.scans or run.get("run_key") == Plan.load(self.layout).key

    def report_success(self) -> None:
        if self.is_complete() and not os.environ.get(QUIET_VARIABLE):
            print(summary(self.layout, self.config), file=sys.stderr)

    def report_failure(self) -> None:
        if not os.environ.get(QUIET_VARIABLE):
            for message in failures(self.layout, self.started):
                print(f"Error: {message}", file=sys.stderr)

    def _planned(self) -> tuple[dict[str, Shard], dict[str, NullBlock]]:
        if (written := self.layout.plan.stat().st_mtime_ns) != self._plan[0]:
            plan = Plan.load(self.layout)
            shards = {shard.name: shard for shard in plan.shards}
            self._plan = written, shards, {block.name: block for block in plan.nulls}
        return self._plan[1:]

    def _find_mixed_genotypes(self) -> list[GenotypeFile]:
        if not (paths := self.config.mixed.genotypes):
            return []
        if not self.config.is_mixed:
            self.warnings.append("mixed.genotypes was not used, since scan.model is not mixed.")
            return []
        reader = self.config.genotypes.reader
        files, warnings = find_other_genotypes(paths, reader, "mixed.genotypes")
        self.warnings += warnings
        return files

    def _files(self, *sections: str) -> list[Any]:
        return [fingerprint(Path(path)) for path in self.tables(*sections)]

    def _check_output(self) -> None:
        layout = self.layout
        existing = next(path for path in (layout.root, *layout.root.parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise InputError(
                f"output: {existing} is not a folder you can write in. Choose another."
            )
        inputs = [*self.tables(*Config.model_fields), *self.genotype_paths]
        for name in (str(layout.root), *inputs):
            if "{" in name or "}" in name:
                raise InputError(f"{name}: Snakemake cannot take braces in a path. Rename it.")
        inputs += [path for analysis in self.analyses for path in analysis.inputs]
        real = [Path(path).resolve() for path in inputs]
        staged = [path for stage in ALL_STAGES for path in layout.owned_by(stage)]
        staged += [path for analysis in self.analyses for path in analysis.outputs]
        for path in (*staged, layout.store, layout.shards, layout.nulls):
            place = path.resolve()
            is_input = any(other.is_relative_to(place) for other in real)
            if is_input or (path.exists() and not self._is_ours()):
                raise InputError(
                    f"output: a run would overwrite {path}, which manygwas did not write. "
                    "Choose another output folder, or move that away."
                )

    def _is_ours(self) -> bool:
        has_shards = any(self.layout.shards.glob("chr*-*.json"))  # copied from another cluster
        return has_shards or self.layout.marker.exists() or self.layout.stamps.is_dir()


def stop(error: InputError) -> NoReturn:
    """Snakemake would add a traceback to anything but SystemExit."""
    print(f"Error: {error}", file=sys.stderr)
    raise SystemExit(1)
