"""A run as the rule files see it, and the job that each rule starts."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from manygwas.analyses.strata.folders import META, with_values
from manygwas.config import Config
from manygwas.config.loading import read_config_file
from manygwas.errors import InputError
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.report_step import WRITE
from manygwas.pipeline.reporting import summary
from manygwas.pipeline.resources import Request, asked_for_gpu, evaluated, gpu_request
from manygwas.pipeline.run import Run, layout_of
from manygwas.project import bundled, example_files
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import Worker
from manygwas.steps.layout import Layout
from manygwas.steps.logs import logged
from manygwas.steps.step import Step
from manygwas.steps.tasks import Cost, Schedule, Task
from manygwas.system.files import read_json
from manygwas.system.memory import reuse_freed_memory

# Set by `manygwas run`, which prints the summary or the failure itself, after Snakemake's output.
QUIET_VARIABLE = "MANYGWAS_QUIET"
SHOWN_NOTES = 10
PREFIX_END = "__"  # in the name of a stratum's rule, before its step's


class Folder:
    """One results folder's steps."""

    def __init__(self, workflow: Any, checkpoints: Any, run: Run) -> None:
        self.workflow, self.checkpoints, self.run = workflow, checkpoints, run
        self.config, self.layout = run.config, run.layout
        self.example = example_files(self.config.genotypes.path)  # that are still to be made
        self.steps = SimpleNamespace(**{name: Rule(self, step) for name, step in STEPS.items()})

    def done(self, step: Step, run: Run | None = None) -> str:
        """A job on a cluster reads the rules again, and must name its output as the driver did."""
        run = run or self.run
        is_driver = self.workflow.is_main_process
        numbers = run.review.numbers if is_driver else _loaded(run.layout.attempt, Attempt).numbers
        return str(step.done(run.layout, "{task}" if step.planner else numbers.get(step.name, 0)))

    def output_of(self, *names: str) -> Any:
        """As a rule's input: what says that these steps are done, if this run has them."""
        rules = [getattr(self.steps, name) for name in names if name in self.run.steps]
        if not any(rule.step.planner for rule in rules):
            shared = pooled.shared.steps if (pooled := self.run.pooled) else {}
            done = [self.done(shared[name], pooled) for name in names if name in shared]
            return done + [rule.done for rule in rules]
        return lambda wildcards: [path for rule in rules for path in rule.outputs()]

    @property
    def before_report(self) -> list[str]:
        steps = self.run.steps.values()
        return self.output_of(*(step.name for step in steps if not step.planner and step != WRITE))

    def call_back_tables(self) -> None:
        """Those of the steps that are due, if the targets need them. Snakemake misses no `done`
        file behind a table that exists, and its `--forcerun` would make each one a target."""
        for step in self.run.steps.values() if self.workflow.is_main_process else ():
            if step.publishes and self.run.review.is_due(step):
                self.workflow.dag.forcefiles.add(str(step.listed(self.layout)))

    def write_example(self) -> None:
        from manygwas.project.example import write_example

        write_example(self.example[0].parent)


class Workflow(Folder):
    """The folder that the config names, with any strata inside it."""

    def __init__(self, workflow: Any, checkpoints: Any) -> None:
        from manygwas.pipeline.slurm.executor import adopt_slurm  # which no job needs

        origins = [str(path) for path in workflow.configfiles]
        with _stopping():
            for origin in origins or ([] if workflow.config else ["config/config.yaml"]):
                read_config_file(Path(origin))  # for the faults that Snakemake lets through
            config = parse_config(workflow.config, ", ".join(origins) or "The config")
            gpu_request()  # for the faults in its variables
            if workflow.is_main_process:
                run = Run(with_values(config), workflow.output_settings.dryrun)
                if not example_files(config.genotypes.path):
                    run.check()
                _show(run.notes)
            else:
                run = Run(_attempted(layout_of(config)))
        adopt_slurm(run.layout.slurm_log)
        super().__init__(workflow, checkpoints, run)

    @property
    def modules(self) -> dict[str, dict[str, Any]]:
        """The config of each stratum's module, by the prefix of its rules."""
        return {
            f"{'strata' if run.name == META else f'stratum{number}'}{PREFIX_END}": {
                **run.config.model_dump(exclude_unset=True),
                "folder": partial(Folder, self.workflow, run=run),
            }
            for number, run in enumerate(self.run.inner, 1)
        }

    @property
    def results(self) -> list[str]:
        return [
            path
            for run in (self.run, *self.run.inner)
            for step in run.steps.values()
            if step.publishes
            for path in (self.done(step, run), str(step.listed(run.layout)))
        ]

    def start(self) -> None:
        with _stopping():
            self.run.begin()

    def succeed(self) -> None:
        if not os.environ.get(QUIET_VARIABLE) and self.run.end():
            print(summary(self.layout, self.config), file=sys.stderr)

    def fail(self) -> None:
        if not os.environ.get(QUIET_VARIABLE):
            for message in self.run.failures(self.run.started):
                print(f"Error: {message}", file=sys.stderr)


class Rule:
    """What a step's rule declares."""

    def __init__(self, flow: Folder, step: Step) -> None:
        self.flow, self.step, task = flow, step, "{task}" if step.planner else ""
        layout, workflow = flow.layout, flow.workflow
        self.done = flow.done(step)
        self.log, self.benchmark = step.log(layout, task), step.benchmark(layout, task)
        self.published = [layout.root / name for name in step.publishes]
        self.listed = step.listed(layout)
        given = workflow.resource_settings.overwrite_resources.get(step.name, {})
        self._given, self._threads = given, workflow.resource_settings.overwrite_threads
        overrides = {key: str(value.raw).strip("'\"") for key, value in given.items()}
        self._request = Request(step, layout, flow.config, overrides, workflow.is_main_process)

    @property
    def environment(self) -> str:
        may_use_gpu = self.step.device(self.flow.config) not in (None, "cpu")
        return str(bundled(f"envs/{'gpu' if may_use_gpu else 'cpu'}.yaml"))

    def files(self, wildcards: Any) -> list[str]:
        """The user's. Their content says when the step is due, and not their times."""
        from snakemake.io import ancient

        self.flow.call_back_tables()
        if self.flow.example:
            self.flow.checkpoints.example_data.get()
        if runs := self.flow.run.awaited(self.step):
            return [self.flow.done(run.closing, run) for run in runs]
        paths = map(str, [*self.step.bulk(self.flow.config), *self.step.tables(self.flow.config)])
        return [ancient(path) for path in dict.fromkeys(paths) if "{" not in path]  # a wildcard

    def task(self, wildcards: Any) -> str:
        """A job's part of the plan. A new plan calls back just the tasks that it changes."""
        from snakemake.io import ancient

        getattr(self.flow.checkpoints, self.step.planner).get()
        return ancient(str(Task.path(self.flow.layout, self.step, wildcards.task)))

    def outputs(self) -> list[str]:
        if not self.step.planner:
            return [self.done]
        getattr(self.flow.checkpoints, self.step.planner).get()
        jobs = _loaded(Schedule.path(self.flow.layout, self.step), Schedule).jobs
        return [self.done.format(task=name) for name in jobs]

    def threads(self, wildcards: Any) -> int:
        """Snakemake applies --set-threads by a rule's whole name, which a stratum's lacks."""
        if given := self._threads.get(self.step.name):
            return evaluated(given, wildcards)
        return self._request.threads(self._cost(wildcards))

    @property
    def resources(self) -> dict[str, Any]:
        def asking(ask: Callable[[Cost, int, int], int]) -> Callable[..., int]:
            return lambda wildcards, threads, attempt: ask(self._cost(wildcards), threads, attempt)

        def giving(resource: Any) -> Callable[..., Any]:
            return lambda wildcards, threads, attempt: evaluated(
                resource, wildcards, threads, attempt
            )

        request = self._request
        own = request.gpu | {"mem_mb": asking(request.mem_mb), "runtime": asking(request.minutes)}
        return own | {key: giving(one) for key, one in self._given.items() if self.flow.run.name}

    def _cost(self, wildcards: Any) -> Cost:
        path = Task.path(self.flow.layout, self.step, wildcards.get("task", ""))
        return _loaded(path, Task).cost if path.exists() else Cost()


def run_job(snakemake: Any) -> None:
    """The body of every rule."""
    step = STEPS[snakemake.rule.rpartition(PREFIX_END)[2]]
    layout = layout_of(parse_config(snakemake.config, "The config"))
    reuse_freed_memory()
    with logged(layout, Path(snakemake.log[0]), step.private):
        gpu = asked_for_gpu(snakemake.resources)
        worker = Worker(STEPS, step, _attempted(layout), layout, snakemake.threads, gpu)
        if step.planner:
            worker.run_tasks(snakemake.wildcards.task)
        else:
            worker.run_step([Path(path) for path in snakemake.input])
    gc.freeze()  # or exiting would collect it all


def _attempted(layout: Layout) -> Config:
    return parse_config(Attempt.load(layout).config, str(layout.attempt))


def _show(notes: list[str]) -> None:
    more = [f"So will {len(notes) - SHOWN_NOTES:,} more."] * (len(notes) > SHOWN_NOTES)
    for note in notes[:SHOWN_NOTES] + more:
        print(note, file=sys.stderr)


def _loaded(path: Path, kind: type) -> Any:
    return _read(path, path.stat().st_mtime_ns, kind)


@lru_cache(64)
def _read(path: Path, written: int, kind: type) -> Any:
    return read_json(path, kind)


@contextmanager
def _stopping() -> Iterator[None]:
    """Snakemake would add a traceback to anything but SystemExit."""
    try:
        yield
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
