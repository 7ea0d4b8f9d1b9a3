"""`manygwas status`: what is done, running and failed in a results folder. It changes nothing."""

import os
from collections import Counter
from pathlib import Path

from manygwas.analyses.strata.folders import inner_layout
from manygwas.errors import InputError
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import live_driver
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import Done, open_journal
from manygwas.steps.layout import Layout
from manygwas.steps.logs import JobState, is_job_log, read_log
from manygwas.steps.step import Step
from manygwas.steps.tasks import Schedule
from manygwas.system.files import read_json

SHOWN_JOBS = 50


def status_report(folder: Path) -> str:
    return _status(folder)[1]


def _status(folder: Path) -> tuple[bool, str]:
    """Whether all is complete, and the text."""
    layout = Layout(folder, folder)
    if not layout.attempt.exists():
        if layout.run.exists():
            return True, f"{folder}: complete, but without this release's records to vouch for it."
        raise InputError(f"{folder} is not a results folder. Give the `output` of the config.")
    attempt = Attempt.load(layout)
    layout, lines = Layout(folder, folder / attempt.private), []
    log = layout.slurm_log
    jobs = {"Slurm": (read_log(layout, log), log)} if is_job_log(log) else {}
    for step in (STEPS[name] for name in attempt.numbers if name in STEPS):
        number = attempt.numbers[step.name]
        if not step.planner:
            done = step.done(layout, number)
            key = read_json(done, Done).key if done.exists() else None
            jobs[step.name] = _state(layout, step, "", key, step.log(layout))
        elif STEPS[step.planner].done(layout, number).exists():
            jobs |= (tasks := _tasks(layout, step))
            lines += [_counts(step.title, tasks)] * bool(tasks)
        else:
            lines.append(f"{step.title}: not planned yet")
    steps = {name: jobs[name] for name in attempt.numbers if name in jobs}
    lines.insert(0, _counts("Steps", steps))
    for state in ("running", "failed"):
        shown = [(name, *entry) for name, entry in jobs.items() if entry[0].state == state]
        for name, job, log in shown[:SHOWN_JOBS]:
            lines += [f"{name.split()[-1]} {state}: {job.detail}", f"    log: {log}"]
    if layout.outdated.exists():
        lines.append(layout.outdated.read_text("utf-8").strip())
    inner = [inner_layout(layout, name) for name in attempt.strata]
    reports = [_status(one.root) for one in inner if one.attempt.exists()]
    lines += [text.replace("\n", "\n  ") for _, text in reports]
    is_complete = all(job.state == "finished" for name, (job, _) in jobs.items() if name != "Slurm")
    is_complete &= all(whole for whole, _ in reports)
    if driver := live_driver(layout):
        verdict = f"a run is under way ({driver})"
    elif is_complete:
        verdict = "complete"
    else:
        verdict = "unfinished. Run the same command again: finished work is kept"
    return is_complete, "\n".join([f"{folder}: {verdict}.", *lines])


def _tasks(layout: Layout, step: Step) -> dict[str, tuple[JobState, Path]]:
    schedule, found = Schedule.load(layout, step), {}
    for job, tasks in schedule.jobs.items():
        for name in tasks:
            key = schedule.keys[name] if step.done(layout, name).exists() else None
            found[f"{step.name} {name}"] = _state(layout, step, name, key, step.log(layout, job))
    return found


def _state(
    layout: Layout, step: Step, task: str, key: str | None, log: Path
) -> tuple[JobState, Path]:
    """`key` is given if the work is marked done. Without the private folder, that must do."""
    if key is None:
        job = read_log(layout, log)
        return JobState("waiting") if job.state == "finished" else job, log  # of an earlier run
    is_closed = step.private and not os.access(layout.private, os.R_OK)
    problem = not is_closed and open_journal(layout, step, task).problem(key)
    return JobState("failed", f"{problem}.") if problem else JobState("finished"), log


def _counts(title: str, jobs: dict[str, tuple[JobState, Path]]) -> str:
    counts = Counter(job.state for job, _ in jobs.values())
    return (
        f"{title}: {counts['finished']:,} done, {counts['running']:,} running, "
        f"{counts['failed']:,} failed, {counts['waiting']:,} waiting"
    )
