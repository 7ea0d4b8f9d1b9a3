"""A run: a checked config, its steps, and its two folders.

Snakemake loads this for every job and dry run, so it imports nothing heavy, and only `begin` and
`end` write anything.
"""

import atexit
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from manygwas.analyses.strata.folders import FOLDER, META, inner_configs
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.pipeline import upgrade
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import ANALYSES
from manygwas.pipeline.report_step import WRITE
from manygwas.project import example_files
from manygwas.steps.attempt import Attempt
from manygwas.steps.due import Review
from manygwas.steps.layout import Layout
from manygwas.steps.logs import failures, is_job_log
from manygwas.steps.step import Step
from manygwas.system.files import write_json
from manygwas.system.locks import is_alive, keep_fresh, this_process, try_lock

INCOMPLETE = "is not complete. Run again without a target."


class Run:
    def __init__(
        self, config: Config, is_dry: bool = False, name: str = "", pooled: "Run | None" = None
    ) -> None:
        """A stratum, or the strata's meta-analysis, has a `name` and the `pooled` run."""
        self.config, self.layout, self._is_dry = config, layout_of(config), is_dry
        self.name, self.pooled, self.started = name, pooled, time.time()
        self.analyses = [a for a in ANALYSES if a.is_in(config) and not (pooled and a.is_shared)]
        steps = (step for analysis in self.analyses for step in analysis.steps)
        self.steps = {step.name: step for step in steps if step.when(config)}
        self.inner = [
            Run(parse_config(given, f"The stratum {name}"), is_dry, name, self)
            for name, given in inner_configs(config, self.layout).items()
        ]

    @cached_property
    def review(self) -> Review:
        waiting = [
            step.name
            for step in self.steps.values()
            if any(run.review.is_due(run.closing) for run in self.awaited(step))
        ]
        if self.pooled:
            shared = self.pooled.shared
            due = filter(shared.is_due, shared.steps.values())
            waiting += [name for step in due for name in step.precedes]
        return Review(self.layout, self.config, self.steps, self._is_dry, waiting)

    @cached_property
    def shared(self) -> Review:
        """Of the steps that it does for its strata too."""
        steps = (step for one in self.analyses if one.is_shared for step in one.steps)
        return Review(self.layout, self.config, {step.name: step for step in steps}, self._is_dry)

    @property
    def closing(self) -> Step:
        """The step that writes run.json."""
        return next((s for s in self.steps.values() if self.layout.run.name in s.publishes), WRITE)

    def awaited(self, step: Step) -> list["Run"]:
        """The runs whose results a step reads."""
        strata = (self.pooled or self).inner if step.reads_results else []
        return [run for run in strata if run is not self]

    @property
    def notes(self) -> list[str]:
        """On finished work that will be done again."""
        own = [upgrade.notice(self.layout)] * upgrade.is_earlier(self.layout) + self.review.notes
        return own + [f"In {run.title}, {note}" for run in self.inner for note in run.notes]

    @property
    def title(self) -> str:
        return f"{FOLDER}/{self.name}"

    def placed(self, cause: str) -> str:
        """Of a stop, with the stratum that it is in."""
        fix = " To go on without this stratum, list the others in strata.values."
        return f"In {self.title}: {cause}{fix * (self.name != META)}" if self.name else cause

    def failures(self, since: float) -> list[str]:
        """A stratum's too, unless the pooled run has the same."""
        own = failures(self.layout, since)
        inner = ((run, cause) for run in self.inner for cause in run.failures(since))
        return own + [run.placed(cause) for run, cause in inner if cause not in own]

    def check(self) -> None:
        """That every input is there, and that nothing of the user's is in the way."""
        layout, inputs = self.layout, self._inputs(self.steps.values())
        for key, folder in (("output", layout.root), ("private", layout.private)):
            existing = next(path for path in (folder, *folder.parents) if path.exists())
            if not existing.is_dir() or not os.access(existing, os.W_OK):
                raise InputError(
                    f"{key}: {existing} is not a folder you can write in. Choose another."
                )
        for name in map(str, (layout.root, layout.private)):
            if "{" in name or "}" in name:
                raise InputError(f"{name}: Snakemake cannot take braces in a path. Rename it.")
        real, private = {path.resolve() for path in inputs}, layout.private.resolve()
        for path in (layout.root.resolve(), *real):
            if path.is_relative_to(private):
                raise InputError(
                    f"private: {layout.private} is for the run's own files, but holds {path}. "
                    "Move that away, or set `private` to another folder."
                )
        is_ours = layout.driver.exists() or layout.attempt.exists() or upgrade.is_earlier(layout)
        for name in (name for step in self.steps.values() for name in step.publishes):
            path = layout.root / name
            if path.resolve() in real or (path.exists() and not is_ours):
                raise InputError(
                    f"output: a run would overwrite {path}, which manygwas did not write. "
                    "Choose another output folder, or move that away."
                )
        for run in self.inner:
            run.check()

    def check_requirements(self) -> None:
        require_no_driver(self.layout)
        if example_files(self.config.genotypes.path):  # a rule is still to make them
            return
        for step in filter(self.review.is_due, self.steps.values()):
            if not self.awaited(step):
                step.requires(self.config)

    def begin(self) -> None:
        """Take the folders, and tell the jobs what this run is."""
        self.check_requirements()
        layout = self.layout
        layout.root.mkdir(parents=True, exist_ok=True)
        layout.private.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(InputError):  # the example's, which a rule is still to make
            _close(layout.private, self._inputs(one for one in self.steps.values() if one.private))
        for folder in (layout.root, layout.private):
            _become_driver(Layout(folder, folder))
        layout.restrict(layout.private / layout.driver.name)
        if upgrade.is_earlier(layout):
            upgrade.take_over(layout)
        self.review.save_times()
        private = os.path.relpath(layout.private.resolve(), layout.root.resolve())
        given = self.config.model_dump(exclude_unset=True)
        strata = [run.name for run in self.inner]
        shared = os.path.relpath((self.pooled or self).layout.private, layout.private)
        write_json(layout.attempt, Attempt(given, private, self.review.numbers, strata, shared))
        for note in (layout.unused_gpu, *filter(is_job_log, [layout.slurm_log])):  # of earlier runs
            note.unlink(missing_ok=True)
        for run in self.inner:
            run.begin()
            layout.restrict(run.layout.private / layout.driver.name)

    def end(self) -> bool:
        """Whether every result is whole and current."""
        if not all(run.end() for run in self.inner):
            return False
        review = Review(self.layout, self.config, self.steps)
        if not live_driver(self.layout):
            review.save_times()
        return not any(map(review.is_due, self.steps.values()))

    def _inputs(self, steps: Iterable[Step]) -> list[Path]:
        paths: list[str | Path] = []
        with Causes() as causes:
            for step in (step for step in steps if not self.awaited(step)):
                with causes.gather():
                    paths += [*step.bulk(self.config), *step.tables(self.config)]
        return list(map(Path, paths))


def layout_of(config: Config) -> Layout:
    root = Path(config.output)
    named = root.resolve() if root.name in ("", "..") else root
    return Layout(root, Path(config.private or f"{named}-private"))


def live_driver(layout: Layout) -> str | None:
    """Which other process is running the workflow on this folder."""
    with suppress(OSError):
        process = layout.driver.read_text()
        if process != this_process() and is_alive(process, layout.driver):
            return "process {1} on {0}".format(*process.split())
    return None


def require_no_driver(layout: Layout) -> None:
    if driver := live_driver(layout):
        raise InputError(
            f"Another run is working on {layout.root} ({driver}). Wait for it, or end it. A run "
            "that died on another machine is known to be dead after two minutes."
        )


def _close(private: Path, inputs: list[Path]) -> None:
    """It stays open to its group, if its owner has made it so, unless an input is closed."""
    real = [path.resolve() for path in inputs]
    ways = {one for path in real for one in (path, *path.parents)} - {*private.resolve().parents}
    is_shared = all(path.stat().st_mode & 0o055 for path in ways)
    with suppress(PermissionError):  # a colleague's
        private.chmod(private.stat().st_mode & (0o7770 if is_shared else 0o7700))


def _become_driver(layout: Layout) -> None:
    """Snakemake's own lock would cover one working directory, and outlast a killed run."""
    with layout.driver.open("a+") as marker:
        try_lock(marker, wait=True)
        require_no_driver(layout)
        marker.truncate(0)
        marker.write(this_process())
    keep_fresh(layout.driver)
    atexit.register(_step_down, layout.driver.absolute())


def _step_down(marker: Path) -> None:
    with suppress(OSError):
        os.truncate(marker, 0)
