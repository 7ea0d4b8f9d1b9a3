"""`manygwas check`: whether a run could go ahead, and what it would take. It changes nothing."""

import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from manygwas.compute.gpu_needs import expects_gpu
from manygwas.errors import AccuracyError, Causes, InputError
from manygwas.pipeline.rehearsal import Rehearsal
from manygwas.pipeline.resources import Request, asked_for_gpu, evaluated
from manygwas.pipeline.run import Run, require_no_driver
from manygwas.pipeline.slurm.refusals import NO_CLUSTER, OUTAGE, refusal
from manygwas.pipeline.slurm.trial import objection
from manygwas.project import example_files
from manygwas.steps.job import open_journal
from manygwas.steps.layout import Layout
from manygwas.steps.step import Step
from manygwas.steps.tasks import Cost, Schedule, Task
from manygwas.system.progress import duration, size_text

ROW = "{:<20}{:>6}{:>11}{:>11}{:>11}  {}"


class Check:
    def __init__(self, run: Run, flags: Namespace) -> None:
        """`flags` are Snakemake's, with the profile's."""
        self.run, self.flags, self.causes = run, flags, Causes()
        self.unchecked: list[str] = []
        self._is_local = flags.executor in (None, "local")

    def lines(self, scratch: Path, seconds: float) -> Iterator[str]:
        run, due = self.run, list(filter(self.run.review.is_due, self.run.steps.values()))
        yield from [] if run.pooled else run.notes[:10]
        rehearsal = Rehearsal(run, scratch, seconds, self.causes)
        estimates = self._check_inputs(due, rehearsal)
        jobs = {step: self._jobs(step, rehearsal, estimates) for step in due}
        layout = rehearsal.layout if rehearsal.costs else run.layout
        requests = {step: self._requests(step, jobs[step], layout) for step in due}
        yield from self._table(jobs, requests, estimates) if due else ["Nothing is left to do."]
        yield from self._try_devices(requests)
        yield from self._try_scheduler(requests)
        yield from (f"Not checked: {note}." for note in self.unchecked)
        if not self.causes.messages:
            yield "No fault was found."

    def _check_inputs(self, due: list[Step], rehearsal: Rehearsal) -> dict[str, list[Cost]]:
        run = self.run
        if example_files(run.config.genotypes.path):
            self.unchecked.append("the example's files, which the run will simulate")
            return {}
        with self.causes.gather():
            run.check()
        with self.causes.gather():
            require_no_driver(run.layout)
        for step in due:
            with self.causes.gather():
                step.requires(run.config)
        estimates = rehearsal.perform()
        for why, names in rehearsal.left_out.items():
            self.unchecked.append(f"{', '.join(names)}, {why}")
        if due:
            self.unchecked.append("what only later jobs read: each variant, and outside statistics")
        return estimates

    def _jobs(
        self, step: Step, rehearsal: Rehearsal, estimates: dict[str, list[Cost]]
    ) -> list[Cost] | None:
        """Those that are left, or None if that is not known."""
        real = self.run.layout
        if not step.planner:
            cost = rehearsal.costs.get(step.name)
            return [cost] if cost else estimates.get(step.name, [Cost()])
        is_planned = self.run.review.key(step.planner)
        if not is_planned and step.planner not in rehearsal.costs:
            return estimates.get(step.name)
        schedule = Schedule.load(layout := real if is_planned else rehearsal.layout, step)
        return [
            Task.load(layout, step, job).cost
            for job, tasks in schedule.jobs.items()
            if not all(open_journal(real, step, name).whole(schedule.keys[name]) for name in tasks)
        ]

    def _requests(self, step: Step, jobs: list[Cost] | None, layout: Layout) -> list[dict]:
        """Those with the most memory, time and threads, as Snakemake would make them."""
        flags, costs = self.flags, [Cost()] if jobs is None or not step.planner else jobs
        own, found = flags.set_resources.get(step.name, {}), []
        with self.causes.gather():
            request = Request(step, layout, self.run.config, _values(own, 1))
            for cost in set(costs):
                threads = _values(flags.set_threads, 1).get(step.name) or request.threads(cost)
                threads = min(filter(None, (threads, flags.max_threads, flags.cores)))
                asked = {"_cores": threads, "mem_mb": request.mem_mb(cost, threads)}
                asked |= request.gpu | {"runtime": request.minutes(cost, threads)}
                defaults = flags.default_resources or {}
                defaults = {key: defaults[key] for key in defaults.keys() - {*asked, "disk_mb"}}
                found.append(_values(defaults, threads) | asked | _values(own, threads))
        sizes = ("mem_mb", "runtime", "_cores") if found else ()
        return [max(found, key=lambda asked: asked[size]) for size in sizes]

    def _table(
        self,
        jobs: dict[Step, list[Cost] | None],
        requests: dict[Step, list[dict]],
        estimates: dict[str, list[Cost]],
    ) -> Iterator[str]:
        yield ROW.format("step", "jobs", "one core", "one GPU", "disk", "largest request")
        rows, disk = [], Counter[Path]()
        for step, costs in jobs.items():
            on_gpu = expects_gpu(step.device(self.run.config))
            gpus = [cost.gpu for cost in costs or () if cost.gpu and on_gpu]
            seconds = sum(one.host_seconds for one in gpus) or sum(c.seconds for c in costs or ())
            size = sum(cost.disk_bytes for cost in costs or ())
            disk[self.run.layout.private if step.private else self.run.layout.root] += size
            rows.append((len(costs or ()), seconds, sum(one.seconds for one in gpus), size))
            mark = "?" if costs is None else "~" * (costs is estimates.get(step.name))
            yield _row(step.name + " " + mark, *rows[-1], _request_text(requests[step]))
        count, seconds, on_gpus, size = map(sum, zip(*rows, strict=True))
        yield _row("all", count, seconds, on_gpus, size, "")
        if any(costs is estimates.get(step.name) for step, costs in jobs.items() if costs):
            yield "~ From headers and file sizes alone, so it may be off severalfold."
        if None in jobs.values():
            yield "? Not known until earlier steps have run, and left out of the sums."
        self._require_space(disk)

    def _require_space(self, needs: Counter[Path]) -> None:
        taken = Counter[int]()  # by file system, which the two folders may share
        for folder, size in needs.items():
            existing = next(path for path in (folder, *folder.parents) if path.exists())
            taken[system := existing.stat().st_dev] += size
            if taken[system] > (free := shutil.disk_usage(existing).free):
                return self.causes.add(
                    f"The run needs about {size_text(taken[system])} where {folder} is, which has "
                    f"room for {size_text(free)}. Free some space, choose another folder, or keep "
                    "less, as with `scan.store: hits`."
                )

    def _try_devices(self, requests: dict[Step, list[dict]]) -> Iterator[str]:
        devices = {step: step.device(self.run.config) for step in requests if requests[step]}
        elsewhere = {
            device
            for step, device in devices.items()
            if not self._is_local and (device == "cuda" or asked_for_gpu(requests[step][0]))
        }
        for step in (step for step, device in devices.items() if device == "cuda"):
            asked = requests[step][0]
            has_gpu = asked_for_gpu(asked) or "gpu" in str(asked.get("slurm_extra"))
            if self.flags.executor == "slurm" and not has_gpu:
                self.causes.add(
                    f"The config has {step.name} compute on cuda, but its jobs would ask Slurm for "
                    "no GPU. Use --profile slurm-gpu, or set that `device` to cpu."
                )
        for device in sorted(set(filter(None, devices.values()))):
            from manygwas.compute.choice import tried_device

            try:
                yield f"Device: {tried_device(device, device in elsewhere)}."
            except (InputError, AccuracyError) as error:
                self.causes.add(str(error))

    def _try_scheduler(self, requests: dict[Step, list[dict]]) -> Iterator[str]:
        if self.flags.executor != "slurm":
            self.unchecked += [f"the executor {self.flags.executor}"] * (not self._is_local)
            return
        kinds = {repr(asked): (step, asked) for step in requests for asked in requests[step]}
        refused: dict[str, str] = {}  # one message for each cause and remedy
        for step, asked in kinds.values():
            if reason := objection(asked, self.flags):
                if OUTAGE.search(reason) or "no answer" in reason:
                    return self.causes.add(f"Slurm does not answer: {reason}. Try again later.")
                on_gpu = asked_for_gpu(asked)
                message = refusal(step.name, reason, on_gpu)
                self.causes.add(refused.setdefault(refusal("", reason, on_gpu), message))
                if NO_CLUSTER.search(reason):
                    return
        if not refused:
            yield f"Slurm would accept all {len(kinds)} kinds of request."


def _values(resources: Any, threads: int) -> dict[str, Any]:
    return {key: evaluated(one, threads=threads) for key, one in resources.items()}


def _row(name: str, jobs: int, seconds: float, gpu: float, size: int, request: str) -> str:
    times = (duration(max(1, one)) if one else "" for one in (seconds, gpu))
    return ROW.format(name, f"{jobs:,}", *times, size_text(size) if size else "", request).rstrip()


def _request_text(requests: list[dict]) -> str:
    if not requests:
        return ""
    memory, time, threads = requests
    return (
        f"{threads['_cores']} CPU{' + GPU' * asked_for_gpu(threads)}, "
        f"{size_text(1e6 * memory['mem_mb'])}, {duration(60 * time['runtime'])}"
    )
