"""The tasks of a step, and the jobs that they are packed into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from manygwas.compute.gpu_needs import GpuNeeds
from manygwas.steps.layout import Layout
from manygwas.steps.step import Step
from manygwas.system.files import read_json

# Starting a job takes seconds, and longer with a GPU, so tasks share one up to so much work.
JOB_SECONDS, GPU_JOB_SECONDS, TASK_SECONDS = 30, 300, 0.05


@dataclass(frozen=True)
class Cost:
    seconds: float = 0  # of one core
    mem_mb: int = 0
    disk_bytes: int = 0
    gpu: GpuNeeds | None = None  # where a GPU needs other figures

    @staticmethod
    def together(costs: Sequence["Cost"]) -> "Cost":
        """Of doing these one after another."""
        return Cost(
            sum(one.seconds for one in costs),
            max(one.mem_mb for one in costs),
            sum(one.disk_bytes for one in costs),
            costs[0].gpu and GpuNeeds.together([one.gpu for one in costs if one.gpu]),
        )


@dataclass(frozen=True)
class Task:
    name: str
    key: str  # of all that decides its files, beyond its step's own version and settings
    spec: Any  # a dataclass that says what to do, and all that its job reads of the plan
    cost: Cost = Cost()  # with that of the others
    others: list[str] = field(default_factory=list)  # the tasks that share its job, if it is first

    @staticmethod
    def path(layout: Layout, step: Step, name: str) -> Path:
        return layout.records / "plans" / step.name / f"{name}.json"

    @staticmethod
    def load(layout: Layout, step: Step, name: str) -> "Task":
        """Its `spec` is as JSON has it."""
        return read_json(Task.path(layout, step, name), Task)


@dataclass(frozen=True)
class Schedule:
    """What the workflow needs to know of a step's tasks."""

    keys: dict[str, str]  # by task, in the planner's order
    jobs: dict[str, list[str]]  # the tasks of each, by the first one's name
    on_gpu: bool  # whether they were packed for one

    @staticmethod
    def path(layout: Layout, step: Step) -> Path:
        return layout.records / "plans" / f"{step.name}.json"

    @staticmethod
    def load(layout: Layout, step: Step) -> "Schedule":
        return read_json(Schedule.path(layout, step), Schedule)


def packed(tasks: Sequence[Task], on_gpu: bool, share: bool = True) -> list[list[Task]]:
    jobs: list[list[Task]] = []
    room = 0.0
    for task in tasks:
        gpu = task.cost.gpu if on_gpu else None
        seconds = TASK_SECONDS + (gpu or task.cost).seconds
        if seconds > room or not share:
            jobs.append([])
            room = GPU_JOB_SECONDS if gpu else JOB_SECONDS
        jobs[-1].append(task)
        room -= seconds
    return jobs
