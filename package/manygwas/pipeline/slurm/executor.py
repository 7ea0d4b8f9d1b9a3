"""Snakemake's Slurm executor, changed so that a run always ends.

The plugin still writes and sends each `sbatch`. No setting of it stops it waiting for ever on a job
that was preempted, that Slurm has forgotten or will never start, or that `squeue` failed to report.
"""

import asyncio
import os
import re
import shlex
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from manygwas.pipeline.resources import asked_for_gpu
from manygwas.pipeline.slurm.commands import NoAnswer, Status, accounted_state, ask, queue
from manygwas.pipeline.slurm.refusals import DOUBTFUL, FULL_QUEUE, OUTAGE, OVER_LIMIT, refusal
from manygwas.steps.journal import set_aside
from manygwas.steps.logs import FAILED, STARTED, is_job_log
from manygwas.system.locks import this_process

OUTAGE_SECONDS, DOUBT_SECONDS, LONGEST_PAUSE = 1800, 600, 60
# A new job over any limit of its partition shows this, until the scheduler's next pass names it.
VAGUE, VAGUE_SECONDS = "PartitionConfig", 70
# Through no fault of the job, so it goes back as it was, this many times, and uses up no retry.
INTERRUPTED, RESUBMISSIONS = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}, 10
UNSUCCESSFUL = {"FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE", *INTERRUPTED}
# States and reasons of a job that Slurm has set aside until someone releases it.
SET_ASIDE = re.compile(
    r"SPECIAL_EXIT|REQUEUE_HOLD|RESV_DEL_HOLD|JobHoldMaxRequeue|.*requeued.held.*"
)
USUAL_REASONS = {"", "None", "Priority", "Resources"}


def adopt_slurm(log: Path) -> None:
    """Have `--executor slurm` use this one. A profile could not: projects keep their own copies."""
    Executor.log = log
    ExecutorPluginRegistry().get_plugin("slurm").executor = Executor
    plugin.set_gres_string = gres_flag


class Executor(plugin.Executor):
    log: Path  # for why Slurm ended the run

    def __init__(self, workflow: Any, logger: Any) -> None:
        self._closing, self._submitting = threading.Event(), threading.Lock()
        self._rejections: dict[Any, str] = {}
        self._earlier_outputs: dict[Any, list[int | None]] = {}
        self._interruptions = Counter[Any]()
        self._submitted: set[str] = set()
        self._ended: set[str] = set()
        self._seen: dict[str, tuple[Status | None, float]] = {}  # and since when
        self._said: set[str] = set()
        self._changed = time.monotonic()
        self._silent_since: float | None = None
        use_qos()
        super().__init__(workflow, logger)  # last, since it starts the thread that polls

    def run_job(self, job: Any) -> None:
        try:
            with self._submitting:
                self._submit_patiently(job)
        except Exception as error:  # nobody waits on this thread, so the job would never end
            super().report_job_error(SubmittedJobInfo(job), f"It was not submitted: {error}. ")

    def _submit_patiently(self, job: Any) -> None:
        """Waits out a controller that is away, and a queue that is full."""
        self._earlier_outputs[job] = _output_times(job)
        since, is_unsure = time.monotonic(), False
        while not self._closing.is_set():
            has_queued = bool(self._submitted - self._ended)
            try:
                reason = self._submit(job, is_unsure)
            except NoAnswer as error:
                is_unsure = True
                self._bear_outage(since, str(error))
            else:
                if not reason:
                    return
                if not (has_queued and FULL_QUEUE.search(reason)):
                    return self._refuse(SubmittedJobInfo(job), reason)
                self._say(f"Slurm takes no more jobs until some end: {reason}")
                since = time.monotonic()
            self._closing.wait(self._pause(since))

    def _submit(self, job: Any, is_unsure: bool) -> str:
        """Gives Slurm's reason if it refuses."""
        # A submission that timed out may have been accepted all the same.
        if is_unsure and (strays := queue(self.run_uuid, self._flags).keys() - self._submitted):
            ask("scancel", *self._flags, *strays)
            self._ended |= strays
            self._submitted |= strays
        self._rejections[job] = ""
        super().run_job(job)
        if OUTAGE.search(reason := self._rejections.pop(job)):
            raise NoAnswer(reason)
        return reason

    def report_job_submission(self, job_info: SubmittedJobInfo, register_job: bool = True) -> None:
        self._submitted.add(str(job_info.external_jobid))
        self._changed = time.monotonic()
        super().report_job_submission(job_info, register_job)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: Any = None, **details: Any) -> None:
        if job_info.external_jobid is None and job_info.job in self._rejections:
            said = re.search(r"message was '(.*?)'\.\n +sbatch call", msg, re.DOTALL)
            lines = (said[1] if said else msg).replace("sbatch: error: ", "").splitlines()
            self._rejections[job_info.job] = "; ".join(filter(None, lines)) or "sbatch failed"
        else:
            super().report_job_error(job_info, msg, **details)

    def get_account_arg(self, job: Any) -> Iterator[str]:
        yield account_flag(job)

    def get_partition_arg(self, job: Any) -> str:
        try:
            return super().get_partition_arg(job)
        except WorkflowError:  # from asking for the default partition, which sbatch knows too
            return ""

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        statuses = self._poll() if active_jobs else None
        for info in active_jobs:
            if statuses is None or not self._settle(info, statuses.get(str(info.external_jobid))):
                yield info
            else:
                self._ended.add(str(info.external_jobid))
                self._changed = time.monotonic()

    def _poll(self) -> dict[str, Status] | None:
        try:
            statuses = queue(self.run_uuid, self._flags)
        except NoAnswer as error:
            self._silent_since = self._silent_since or time.monotonic()
            self._bear_outage(self._silent_since, str(error))
            return None
        self._silent_since = None
        return statuses

    def _settle(self, info: SubmittedJobInfo, status: Status | None) -> bool:
        """Act on a job's status, and tell whether the job is over."""
        number, now = str(info.external_jobid), time.monotonic()
        if number not in self._seen or self._seen[number][0] != status:
            self._seen[number] = status, now
        lasted = now - self._seen[number][1]
        status = status or self._forgotten(info, lasted)
        state, reason = status.state, status.reason if status.state == "PENDING" else ""
        log = info.aux["slurm_logfile"]
        is_barred = OVER_LIMIT.fullmatch(reason) or DOUBTFUL.fullmatch(reason)
        # With several partitions, the reason may be that of just one of them.
        is_sure = "," not in str(info.job.resources.get("slurm_partition"))
        is_sure &= reason != VAGUE or lasted > VAGUE_SECONDS
        if self._closing.is_set():  # it was cancelled from here
            return False
        if state == "COMPLETED":
            if not self.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    log.unlink()
            self.report_job_success(info)
        elif state in INTERRUPTED and self._interruptions[info.job] < RESUBMISSIONS:
            self._interruptions[info.job] += 1
            self.logger.warning(f"Slurm job {number} ended as {state}, and is submitted again.")
            threading.Thread(target=self.run_job, args=[info.job], daemon=True).start()
        elif state in (*UNSUCCESSFUL, "LOST") or SET_ASIDE.fullmatch(reason or state):
            if state not in UNSUCCESSFUL:
                self._cancel(number)
            message = f"Slurm job {number} ended as {reason or state}. "
            self.report_job_error(info, message, aux_logs=[str(log)])
        elif is_barred and ((is_sure and OVER_LIMIT.fullmatch(reason)) or lasted > DOUBT_SECONDS):
            self._cancel(number)
            self._refuse(info, f"it would be pending for ever, with the reason {reason}")
        else:
            if reason not in USUAL_REASONS:
                self._say(f"Slurm keeps a job waiting, with the reason {reason}.")
            return False
        return True

    def _forgotten(self, info: SubmittedJobInfo, seconds: float) -> Status:
        """The status of a job that `squeue` has not listed for so long."""
        state = accounted_state(str(info.external_jobid), self._flags)
        if state in ("COMPLETED", *UNSUCCESSFUL):
            return Status(str(state))
        earlier, times = self._earlier_outputs.get(info.job, []), _output_times(info.job)
        # One poll is not believed, and a shared file system can be late to show the outputs.
        if seconds and all(times) and not set(enumerate(times)) & set(enumerate(earlier)):
            return Status("COMPLETED")
        is_lost = seconds > self.workflow.execution_settings.latency_wait
        return Status("LOST" if is_lost else "RUNNING")

    async def sleep(self) -> None:
        """Unlike the plugin's, it is cut short by the end of the run."""
        started = time.monotonic()
        while not self._closing.is_set():
            if time.monotonic() - started >= self._pause(self._changed):
                return
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.01)

    def cancel(self) -> None:
        self._cancel_run()
        self.shutdown()

    def shutdown(self) -> None:
        if self._closing.is_set():  # by an error
            self._cancel_run()
        self._closing.set()
        super().shutdown()

    def _cancel_run(self) -> None:
        """By name, which also finds the jobs of a poll or a submission that is under way."""
        self._closing.set()
        with self._submitting:
            self._cancel("--name", self.run_uuid)

    def _cancel(self, *which: str) -> None:
        try:
            ask("scancel", *self._flags, *which)
        except NoAnswer as error:
            self._say(f"`scancel {' '.join(which)}` failed, so jobs may be left: {error}")

    def _refuse(self, info: SubmittedJobInfo, reason: str) -> None:
        message = refusal(info.job.name, reason, asked_for_gpu(info.job.resources))
        if info.job.attempt == 1:
            self._stop(message)
        else:  # it failed before, and has asked for more: that says nothing about the other jobs
            self.report_job_error(info, f"{message} ")

    def _bear_outage(self, since: float, reason: str) -> None:
        minutes = OUTAGE_SECONDS // 60
        if time.monotonic() - since <= OUTAGE_SECONDS:
            self._say(f"Slurm does not answer. The run waits up to {minutes} minutes: {reason}")
        else:
            self._stop(
                f"Slurm has not answered for {minutes} minutes: {reason}. When it is back, run the "
                "same command again: finished work is kept."
            )

    def _stop(self, message: str) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        try:  # the end of a run prints the errors of its logs, below all of Snakemake's output
            self.log.parent.mkdir(parents=True, exist_ok=True)
            if self.log.exists() and not is_job_log(self.log):
                set_aside(self.log)
            self.log.write_text(f"{STARTED}{this_process()}\n{FAILED}{message}\n", "utf-8")
            message = f"The run cannot go on under Slurm. See {self.log}."
        finally:
            self.workflow.scheduler.executor_error_callback(WorkflowError(message))

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.warning(message)

    def _pause(self, since: float) -> float:
        """The longer nothing has happened, the less often the controller is asked."""
        least = self.executor_settings.init_seconds_before_status_checks
        return max(least, min((time.monotonic() - since) / 10, LONGEST_PAUSE))

    @property
    def _flags(self) -> list[str]:
        clusters = ",".join(self._submitted_job_clusters)
        return ["--clusters", clusters] if clusters else []


def _output_times(job: Any) -> list[int | None]:
    times: list[int | None] = [None] * len(job.output)
    for number, path in enumerate(job.output):
        with suppress(OSError):
            times[number] = Path(path).stat().st_mtime_ns
    return times


def use_qos() -> None:
    if qos := os.environ.get("MANYGWAS_QOS"):
        os.environ["SBATCH_QOS"] = qos  # a job's own goes on the command line, which wins


def account_flag(job: Any) -> str:
    """Slurm is the judge. The plugin's own check fails wherever accounting is off or away."""
    account = str(job.resources.get("slurm_account") or "").replace(",", " ").split()
    return f" -A {shlex.quote(account[0])}" if account else ""


def gres_flag(job: Any) -> str:
    """The plugin's own refuses a hyphen in a GPU's type, which Slurm allows."""
    gres = job.resources.get("gres") or ""
    return f" --gres={shlex.quote(gres)}" if re.search("[-+]", gres) else set_gres_string(job)
