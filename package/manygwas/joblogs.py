"""What became of a job, as its log tells it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from manygwas.layout import Layout
from manygwas.locks import is_alive

STARTED, FINISHED, FAILED = "Started as ", "Finished.", "ERROR: "


@dataclass(frozen=True)
class JobState:
    state: Literal["waiting", "running", "finished", "failed"]
    detail: str = ""  # the cause of a failure, or the latest progress


def read_log(log: Path) -> JobState:
    try:
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    except FileNotFoundError:
        return JobState("waiting")
    if causes := [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]:
        return JobState("failed", causes[-1])
    if not lines or FINISHED in lines:
        return JobState("finished" if lines else "waiting")
    if is_alive(lines[0].removeprefix(STARTED), log):
        return JobState("running", lines[-1])
    if crashes := [line for line in lines if line.startswith("Fatal Python error")]:
        cause = f"crashed ({crashes[0].partition(': ')[2]}), as a damaged input file can make it"
    else:
        cause = "was killed: by a time or memory limit, a cancellation or the loss of its machine"
    return JobState("failed", f"{log.stem} {cause}. See {log}.")


def failures(layout: Layout, since: float) -> list[str]:
    """The distinct messages of the jobs that have failed since then."""
    logs = [log for log in sorted(layout.logs.rglob("*.log")) if log.stat().st_mtime >= since - 1]
    return list(dict.fromkeys(job.detail for job in map(read_log, logs) if job.state == "failed"))
