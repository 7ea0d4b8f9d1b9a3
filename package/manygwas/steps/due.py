"""Which steps are due, and why. Finding out changes nothing on disk."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from manygwas.compute.gpu_needs import expects_gpu
from manygwas.errors import InputError
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import Done, open_journal, planned_with
from manygwas.steps.journal import Journal
from manygwas.steps.layout import Layout
from manygwas.steps.origin import Origin
from manygwas.steps.step import Step
from manygwas.steps.tasks import Schedule
from manygwas.system.files import read_json

if TYPE_CHECKING:
    from manygwas.config import Config


class Review:
    def __init__(
        self,
        layout: Layout,
        config: "Config",
        steps: Mapping[str, Step],
        is_dry: bool = False,
        waiting: Iterable[str] = (),
    ) -> None:
        """`steps` are those of this run. Those `waiting` for another folder's results are due."""
        self.layout, self.config, self.steps, self._is_dry = layout, config, steps, is_dry
        self.notes: list[str] = []  # on finished work that will be done again
        self._journals: list[Journal] = []
        self._keys: dict[str, str | None] = dict.fromkeys(waiting)
        earlier: dict[str, int] = {}
        with suppress(OSError, InputError):
            earlier = Attempt.load(layout).numbers
        for path in layout.records.glob("*.[0-9]*.done"):
            name, number, _ = path.name.split(".")
            earlier[name] = max(earlier.get(name, 0), int(number))
        self._earlier = earlier
        self.unfinished: set[str] = set()  # steps with tasks still to do
        self.numbers = {
            name: earlier.get(own, 0) + (self.key(own) is None)
            for name, step in steps.items()
            for own in [step.planner or name]
        }

    def is_due(self, step: Step) -> bool:
        return self.key(step.planner or step.name) is None or step.name in self.unfinished

    def key(self, name: str) -> str | None:
        """A step's, unless it is due."""
        if name not in self._keys:
            self._keys[name] = self._current(self.steps[name]) if name in self.steps else None
        return self._keys[name]

    def _current(self, step: Step) -> str | None:
        journal, steps = self._journal(step), planned_with(step, self.steps, self.steps)
        if not (earlier := journal.origin):
            return None
        follows = {name: self.key(name) for name in earlier.after} == earlier.after
        follows &= all(n in earlier.after for n, s in self.steps.items() if step.name in s.precedes)
        try:
            origin = Origin.of(steps, self.config, earlier.after, earlier)
        except InputError:  # an input that a rule is still to make
            return None
        if why := next(origin.changes(earlier, steps), None) or journal.problem(earlier.key):
            self.notes.append(f"{step.name} will run again: {why}.")
            return None
        if origin.inputs != earlier.inputs:  # they were copied or touched
            journal.latest[earlier.key].origin = replace(earlier, inputs=origin.inputs)
            journal.has_new_times = True
        self.notes += (spoilt := [note for one in steps[1:] for note in self._spoilt(one)])
        if spoilt or not follows or self.unfinished.intersection(earlier.gathered):
            return None
        with suppress(OSError, InputError):
            done = step.done(self.layout, self._earlier.get(step.name, 0))
            return origin.key if read_json(done, Done).made == earlier.made else None
        return None

    def _spoilt(self, step: Step) -> Iterator[str]:
        """Only a new plan can call back a task that is marked done, or pack the others anew."""
        schedule = Schedule.load(self.layout, step)
        for job, tasks in schedule.jobs.items():
            if not step.done(self.layout, job).exists():
                self.unfinished.add(step.name)
                continue
            for name in tasks:
                if why := self._journal(step, name).problem(schedule.keys[name]):
                    yield f"{step.title.removesuffix('s')} {name} will run again: {why}."
        on_gpu = expects_gpu(step.device(self.config))
        if step.name in self.unfinished and schedule.on_gpu != on_gpu:
            device = "GPU" if on_gpu else "CPU"
            note = f"The {step.title.lower()} left will be put in jobs for a {device}."
            if self._is_dry:  # behind a plan that is due, it could show none of their requests
                self.notes.append(note)
            else:
                yield note

    def _journal(self, step: Step, task: str = "") -> Journal:
        journal = open_journal(self.layout, step, task)
        self._journals.append(journal)
        return journal

    def save_times(self) -> None:
        """So that files which were copied or touched are read once, and not at every start."""
        for journal in self._journals:
            if journal.has_new_times:
                journal.save()
