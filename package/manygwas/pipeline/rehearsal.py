"""Doing the steps that check and plan a run in a scratch folder, each within a time limit."""

import errno
import logging
import multiprocessing
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from manygwas.errors import AccuracyError, Causes, InputError
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import Run
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import Worker, open_journal
from manygwas.steps.layout import Layout
from manygwas.steps.step import Step
from manygwas.steps.tasks import Cost, Schedule
from manygwas.system.files import write_json

TABLE_BYTES_PER_SECOND = 2e7  # a table that would take too long at this speed is not begun
ESTIMATE_SECONDS = 60
TOO_SLOW = "for want of time (see --seconds)"
NO_INPUT = "for want of an earlier step"


class Rehearsal:
    def __init__(self, run: Run, scratch: Path, seconds: float, causes: Causes) -> None:
        """`scratch` serves a run and then its strata, which read the files that it converts."""
        self.run, self.seconds, self.causes, self._scratch = run, seconds, causes, scratch
        own = scratch / "stratum" if run.pooled else scratch
        self.layout = Layout(own / "results", own / "private")
        self.costs: dict[str, Cost] = {}  # of the steps that were done
        self.left_out: dict[str, list[str]] = defaultdict(list)  # those that were not, by why
        self._pool: Any = None

    def perform(self) -> dict[str, list[Cost]]:
        """Gives estimates for the jobs that it could not plan."""
        run, estimates = self.run, dict[str, list[Cost]]()
        pooled = run.pooled or run
        is_converted = not any(map(pooled.shared.is_due, pooled.shared.steps.values()))
        analyses = [one for one in run.analyses if not (one.is_shared and is_converted)]
        own = ([one for one in a.steps if one.name in run.steps] for a in analyses)
        steps = [step for its in own for step in takewhile(_comes_first, its)]
        if not any(map(run.review.is_due, steps)):
            return {}
        self._set_up(
            pooled.layout.private.absolute() if is_converted else self._scratch / "private"
        )
        try:
            for before, step in zip([steps[0], *steps], steps, strict=False):
                if before.planner and before.name not in self.costs:
                    self.left_out[NO_INPUT].append(step.name)
                    continue
                with self.causes.gather():
                    self._try(step)
            is_short = TOO_SLOW in self.left_out or (self.left_out and not self.causes.messages)
            for one in analyses if is_short else ():
                if one.estimate:
                    name = f"the size of {one.name}"
                    estimates |= self._call(name, ESTIMATE_SECONDS, _estimate, one.estimate) or {}
        finally:
            self._stop()
        return estimates

    def _set_up(self, shared: Path) -> None:
        """With what the steps read of earlier runs, so that they plan only what is left."""
        run, real, scratch = self.run, self.run.layout, self.layout
        shutil.rmtree(self._scratch / "stratum", ignore_errors=True)  # the one before
        scratch.private.mkdir(parents=True)
        given, numbers = run.config.model_dump(exclude_unset=True), dict.fromkeys(run.steps, 1)
        write_json(scratch.attempt, Attempt(given, "", numbers, shared=str(shared)))
        copies = {path: scratch.memory(path.stem) for path in real.memory("").parent.glob("*")}
        for step in run.steps.values():
            copies |= {real.path(name): scratch.path(name) for name in step.recalls}
            for path in step.home(real).glob("*/journal"):
                copies[path] = step.journal(scratch, path.parent.name)
        for path in filter(Path.exists, copies):
            copies[path].parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copies[path])

    def _try(self, step: Step) -> None:
        with self.causes.gather():
            step.bulk(self.run.config)  # for those that are missing
        size = sum(Path(path).stat().st_size for path in step.tables(self.run.config))
        if size > self.seconds * TABLE_BYTES_PER_SECOND:
            self.left_out[TOO_SLOW].append(step.name)
        elif cost := self._call(step.name, self.seconds, _run_step, step.name):
            self.costs[step.name] = cost

    def _call(self, name: str, seconds: float, work: Callable[..., Any], argument: str) -> Any:
        """In another process, since nothing else can be stopped wherever it is."""
        self._pool = self._pool or multiprocessing.get_context("spawn").Pool(1)
        scratch, real = self.layout, self.run.layout
        try:
            return self._pool.apply_async(work, (scratch, argument)).get(seconds)
        except multiprocessing.TimeoutError:
            self.left_out[TOO_SLOW].append(name)
            self._stop()
        except (InputError, AccuracyError) as error:
            for cause in getattr(error, "causes", ()) or [str(error)]:
                cause = cause.replace(str(scratch.root), str(real.root))
                self.causes.add(cause.replace(str(scratch.private), str(real.private)))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self.left_out["for want of temporary space (set TMPDIR)"].append(name)
            elif str(self._scratch) in str(error):
                self.left_out[NO_INPUT].append(name)
            else:
                self.causes.add(str(error))
        return None

    def _stop(self) -> None:
        if self._pool:
            self._pool.terminate()
        self._pool = None


def _comes_first(step: Step) -> bool:
    return step.rehearsed or not (step.planner or step.publishes)


def _run_step(layout: Layout, name: str) -> Cost:
    step, started = STEPS[name], time.process_time()
    logging.getLogger("manygwas.steps").setLevel(logging.ERROR)  # on files in the scratch folder
    config = parse_config(Attempt.load(layout).config, "The config")
    worker = Worker(STEPS, step, config, layout, is_rehearsal=True)
    if step.planner:
        for first in Schedule.load(layout, step).jobs:
            worker.run_tasks(first)
        return Cost(time.process_time() - started)
    worker.run_step(sorted(layout.records.glob("*.done")))
    journal = open_journal(layout, step)
    size = sum(receipt.size for receipt in journal.files(list(journal.latest)).values())
    return Cost(time.process_time() - started, disk_bytes=size)


def _estimate(layout: Layout, function: str) -> dict[str, list[Cost]]:
    return resolve_name(function)(parse_config(Attempt.load(layout).config, "The config"))
