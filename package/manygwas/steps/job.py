"""What a step's code is given: a place to write, parts that outlast a kill, and its tasks.

Nothing is written in its final place. The journal moves each piece of work there once it is whole.
"""

import logging
import os
import pkgutil
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from manygwas.compute.gpu_needs import expects_gpu
from manygwas.errors import Causes, InputError
from manygwas.steps.attempt import Attempt
from manygwas.steps.journal import RECORD_FORMAT, WAITING, Journal, Receipt, Record, remove
from manygwas.steps.layout import Layout
from manygwas.steps.origin import Origin
from manygwas.steps.step import Step
from manygwas.steps.tasks import Cost, Schedule, Task, packed
from manygwas.system.files import as_json, from_json, read_json, write_json
from manygwas.system.locks import try_lock
from manygwas.system.progress import Progress

if TYPE_CHECKING:
    from manygwas.compute.backend import Backend
    from manygwas.config import Config

logger = logging.getLogger(__name__)

L = TypeVar("L", bound=Layout)
T = TypeVar("T")
SHOWN_TASKS = 10
STAGING = ".manygwas.staging."


@dataclass(frozen=True)
class Done:
    """What the file holds that Snakemake waits for."""

    key: str
    made: str = ""  # as in the origin of a whole step
    format_version: int = RECORD_FORMAT


@dataclass
class Worker:
    """One job of Snakemake's: a step without tasks, or some tasks of one step."""

    steps: Mapping[str, Step]  # all that there are
    step: Step
    config: "Config"
    layout: Layout
    threads: int = 1
    scheduled_gpu: bool = False
    is_rehearsal: bool = False  # of `manygwas check`, in a scratch folder
    shared: dict[Any, Any] = field(default_factory=dict)  # what one task loads for the next
    stack: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        self.attempt = Attempt.load(self.layout).numbers

    @cached_property
    def backend(self) -> "Backend":
        from manygwas.compute.backend import choose_backend
        from manygwas.compute.devices import claim_device

        claim = claim_device(self.step.device(self.config) or "cpu", self.scheduled_gpu)
        return choose_backend(self.stack.enter_context(claim))

    def run_step(self, inputs: Sequence[Path]) -> None:
        """`inputs` are its rule's, among which are the `done` files of the steps before it."""
        before = [p for p in inputs if p.suffix == ".done" and p.parent == self.layout.records]
        after = {path.name.partition(".")[0]: read_json(path, Done).key for path in before}
        steps = planned_with(self.step, self.steps, self.attempt)
        with self.stack, ThreadPoolExecutor(1) as pool, self._job("") as job:
            job.after = after
            job.origin = pool.submit(Origin.of, steps, self.config, after, job.journal.origin)
            job.run()
            for path in self.layout.records.glob(f"{self.step.name}.[0-9]*.done"):
                path.unlink()
            done = self.step.done(self.layout, self.attempt[self.step.name])
            write_json(done, Done(job.key, job.origin.result().made))

    def run_tasks(self, first: str) -> None:
        """One that fails stops no other. The first one's `done` file stands for them all."""
        lead = Task.load(self.layout, self.step, first)
        others = [self.step.done(self.layout, name) for name in lead.others]
        is_done = open_journal(self.layout, self.step, first).whole(lead.key)
        if is_done and all(map(Path.exists, others)):  # so the job was forced
            for path in others:
                path.unlink()
        with self.stack, Causes() as causes:
            for name in (first, *lead.others):
                with causes.gather():
                    with self._job(name) as job:
                        job.run()
                    if name != first:
                        write_json(self.step.done(self.layout, name), Done(job.key))
        write_json(self.step.done(self.layout, first), Done(lead.key))

    @contextmanager
    def _job(self, task: str) -> Iterator["Job"]:
        (home := self.step.home(self.layout, task)).mkdir(parents=True, exist_ok=True)
        with (home / ".lock").open("a") as lock:
            self.layout.restrict(home / ".lock")
            try_lock(lock, wait=True)  # a dead run may have left this very job running
            yield Job(self, task)


class Job(Generic[L]):
    out: L  # where the step writes. Its files take their places if it succeeds.
    after: dict[str, str]  # the keys of the steps before it
    origin: Future[Origin]

    def __init__(self, worker: Worker, name: str) -> None:
        self.worker, self.step, self.name = worker, worker.step, name
        self.config, self.threads = worker.config, worker.threads
        self.layout: L = self.step.layout.of(worker.layout)  # type: ignore[assignment]
        self.journal = open_journal(self.layout, self.step, name)
        self._task = Task.load(self.layout, self.step, name) if name else None
        self._parts: dict[str, None] = {}
        self._gathered: dict[Step, dict[str, tuple[Journal, str]]] = {}
        self._places: dict[Path, Path] = {}  # of the files of its parts and its gathered tasks
        self._watched: dict[str, Receipt] = {}
        self._lock = threading.Lock()
        self._staging = f"{STAGING}{self.step.name}.{name}."

    @property
    def key(self) -> str:
        return self._task.key if self._task else self.origin.result().key

    @property
    def digests(self) -> dict[str, str]:
        """Of its input files, by path."""
        inputs = self.origin.result().inputs
        return {path: seen.digest.partition("@")[0] for path, seen in inputs.items()}

    def spec(self, kind: type[T]) -> T:
        assert self._task
        return from_json(kind, self._task.spec)

    def finished(self, key: str) -> Record | None:
        """A part that this job or an earlier one has made, if it is still whole."""
        with self._lock:
            record = self.journal.whole(key)
            return record and self._use(record)

    def make(self, key: str, work: Callable[[L], Any]) -> Record:
        """Make a part. `work` writes in the layout that it is given, and may give a result."""
        with self._staged() as out:
            record = Record(key, result=as_json(work(out)))
            with self._lock:
                self._require_current()
                return self._use(self.journal.add(record, out, self._waits))

    def part(self, key: str, work: Callable[[L], Any], kind: Any = Any) -> Any:
        """The result of a part, as a `kind`. It is made only if no earlier job has made it."""
        return from_json(kind, (self.finished(key) or self.make(key, work)).result)

    def progress(self, what: str, sizes: Mapping[str, int]) -> Progress:
        """Through the parts that are still to make. `sizes` has each part's, by its key."""
        left = [size for key, size in sizes.items() if not self.finished(key)]
        if done := len(sizes) - len(left):
            logger.info(f"{done:,} of {len(sizes):,} parts were already done")
        return Progress(what, sum(left))

    def watch(self, *paths: Path) -> None:
        """Files that are not its own to delete. If one changes, this work is done again."""
        root = self.layout.root.absolute()
        for path in map(Path.absolute, paths):
            status, receipt = path.stat(), Receipt.of(path)
            name = path.relative_to(root) if path.is_relative_to(root) else path
            self._watched[str(name)] = replace(receipt, time=receipt.time_in(status))

    def plan(self, step: Step, tasks: Sequence[Task], share: bool = True) -> list[Task]:
        """List a step's tasks, and pack them into jobs. Gives those that are not done."""
        version = self.step.version  # the tasks may read any of its files
        tasks = [replace(task, key=step.key(self.config, version, task.key)) for task in tasks]
        on_gpu, done, pending = expects_gpu(step.device(self.config)), [], []
        for task in tasks:
            if open_journal(self.layout, step, task.name).whole(task.key):
                write_json(step.done(self.layout, task.name), Done(task.key))
                done.append(task)
            else:
                step.done(self.layout, task.name).unlink(missing_ok=True)
                pending.append(task)
        jobs = {}
        for pack in packed(pending, on_gpu, share) + packed(done, on_gpu, share):
            names, cost = [task.name for task in pack], Cost.together([one.cost for one in pack])
            for task in (replace(pack[0], cost=cost, others=names[1:]), *pack[1:]):
                write_json(Task.path(self.out, step, task.name), task)
            jobs[names[0]] = names
        keys = {task.name: task.key for task in tasks}
        write_json(Schedule.path(self.out, step), Schedule(keys, jobs, on_gpu))
        return pending

    def gather(self, step: Step) -> dict[str, Record]:
        """The records of a step's tasks, if all are whole. What is left of other plans goes when
        this step succeeds."""
        keys = Schedule.load(self.layout, step).keys if step.name in self.worker.attempt else {}
        tasks = {name: (open_journal(self.layout, step, name), key) for name, key in keys.items()}
        problems = {name: journal.problem(key) for name, (journal, key) in tasks.items()}
        if refused := [f"{name} ({problem})" for name, problem in problems.items() if problem]:
            more = f" and {len(refused) - SHOWN_TASKS:,} more" * (len(refused) > SHOWN_TASKS)
            raise InputError(
                f"These tasks of {step.name} cannot be merged: {', '.join(refused[:SHOWN_TASKS])}"
                f"{more}. Run the same command again, which redoes just those."
            )
        self._gathered[step] = tasks
        for journal, key in tasks.values():
            self._note_places(journal.files([key]))
        return {name: journal.latest[key] for name, (journal, key) in tasks.items()}

    def locate(self, path: Path) -> Path:
        """Where the file of a part or a gathered task is, which may be waiting beside its place."""
        return self._places.get(path, path)

    def run(self) -> None:
        is_marked = self._task and self.step.done(self.layout, self.name).exists()
        if is_marked and self.journal.whole(self.key):
            return
        if self.step.serial_blas:
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
        clear_staging(self.layout, self._staging)
        with self._staged() as self.out:
            result = pkgutil.resolve_name(self.step.run)(self)
            gathered = [step.name for step in self._gathered if step.name in self.worker.attempt]
            origin = None if self._task else replace(self.origin.result(), gathered=gathered)
            record = Record(self.key, {}, result, list(self._parts), origin, self._watched)
            self._require_current()
            self._make_room()
            self.journal.add(record, self.out, self._waits)
        if not self._task:  # a task's other work may be wanted again, until the step is gathered
            self.journal.keep([self.key])

    def _use(self, record: Record) -> Record:
        self._parts[record.key] = None
        self._note_places(record.files)
        return record

    def _note_places(self, names: Iterable[str]) -> None:
        for name in names:
            self._places[self.layout.path(name.removesuffix(WAITING))] = self.layout.path(name)

    def _make_room(self) -> None:
        """Only now, when their replacement is whole, do earlier results go."""
        # Readers go by this note, so it stays until the report's turn, unless the scan is replaced.
        spared = "" if self.layout.run.name in self.step.publishes else self.layout.outdated.name
        for name in self.step.withdraws if self.step.publishes else ():
            if name != self.step.name:
                open_journal(self.layout, self.worker.steps[name]).keep([], spared)
        self.journal.delete(name for name in self.step.publishes if name.endswith("run.json"))
        for step, tasks in self._gathered.items():
            for journal, key in tasks.values():
                journal.keep([key])
            discard(self.layout, step, but=tasks)

    @property
    def _waits(self) -> bool:
        return self.step.waits and self.layout.run.exists()

    @contextmanager
    def _staged(self) -> Iterator[L]:
        name = self._staging + uuid.uuid4().hex  # at the top, so it shares no folder with others
        out = type(self.layout)(self.layout.root / name, self.layout.private / name)
        try:
            yield out
        finally:
            for folder in filter(Path.exists, (out.root, out.private)):
                shutil.rmtree(folder, ignore_errors=True)

    def _require_current(self) -> None:
        name = self.step.planner or self.step.name
        if Attempt.load(self.layout).numbers.get(name) != self.worker.attempt[name]:
            raise InputError(
                f"{self.layout.root} was planned again while {self.name or name} was running, so "
                "it stopped. Run again."
            )


def open_journal(layout: Layout, step: Step, task: str = "") -> Journal:
    return Journal(layout, step.journal(layout, task), careful=not step.planner)


def planned_with(step: Step, steps: Mapping[str, Step], wanted: Mapping[str, Any]) -> list[Step]:
    """A step, then those of the wanted ones that it plans."""
    return [step, *(steps[name] for name in wanted if steps[name].planner == step.name)]


def task_result(layout: Layout, step: Step, name: str) -> Any:
    """Of a task that another one needs."""
    journal, key = open_journal(layout, step, name), Task.load(layout, step, name).key
    if problem := journal.problem(key):
        raise InputError(
            f"{step.title} {name} cannot be used: {problem}. Run the same command again, which "
            "redoes that."
        )
    return journal.latest[key].result


def discard(layout: Layout, step: Step, but: Mapping[str, Any] = {}) -> None:
    """Delete what a step has written, but for some tasks."""
    pattern = "*/journal" if step.planner else "journal"
    for path in list(step.home(layout).glob(pattern)):
        if (name := path.parent.name if step.planner else "") not in but:
            path.with_name(".lock").unlink(missing_ok=True)
            open_journal(layout, step, name).keep([])
            remove(layout, step.done(layout, name))


def clear_staging(layout: Layout, prefix: str = STAGING) -> None:
    """Of jobs that were killed."""
    for folder in [*layout.root.glob(f"{prefix}*"), *layout.private.glob(f"{prefix}*")]:
        shutil.rmtree(folder, ignore_errors=True)
