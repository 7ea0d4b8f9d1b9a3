"""A job's log: turning a failure into one message, and reading what became of the job."""

import errno
import faulthandler
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TextIO

from manygwas.errors import AccuracyError, InputError
from manygwas.steps.layout import Layout
from manygwas.system.locks import is_alive, keep_fresh, this_process

logger = logging.getLogger("manygwas")

STARTED, FINISHED, FAILED = "Started as ", "Finished.", "ERROR: "
KILLED = "was killed: by a time or memory limit, a cancellation or the loss of its machine"
WITHHELD = "Its message can quote samples, so it is in the private folder's copy of this log."


@dataclass(frozen=True)
class JobState:
    state: Literal["waiting", "running", "finished", "failed"]
    detail: str = ""  # the cause of a failure, or the latest progress


@contextmanager
def logged(layout: Layout, log: Path, is_private: bool) -> Iterator[None]:
    """Ends the process if the block fails. What is logged on the way must name no sample."""
    try:
        _private(layout, log).unlink(missing_ok=True)
        with log.open("w", encoding="utf-8", buffering=1) as stream:
            _start(layout, log, stream)
            yield
            print(FINISHED, file=stream)
        return
    except (InputError, AccuracyError) as error:
        message, details = str(error), ""
    except Exception as error:
        place = _private(layout, log) if is_private else log
        message = f"{log.stem} failed: {type(error).__name__}: {error}. See {place}."
        details = traceback.format_exc()
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = (
                f"The disk that holds {layout.root} or {layout.private} is full, or your quota "
                "there is used up. Free some space and run the same command again: finished work "
                "is kept."
            )
    texts = {log: details + FAILED + " ".join(message.split("\n"))}
    if is_private:
        whole = f"{STARTED}{this_process()}\n{texts[log]}"
        texts = {_private(layout, log): whole, log: FAILED + WITHHELD}
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as stream:
                print(text, file=stream)
            layout.restrict(path)
    except OSError:
        print(f"Error: {message}", file=sys.stderr, flush=True)
    os._exit(1)  # at once: threads may still be blocked in a reader


def read_log(layout: Layout, log: Path) -> JobState:
    lines = _lines(log) + _lines(_private(layout, log))
    if causes := [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]:
        return JobState("failed", causes[-1])
    if not lines or FINISHED in lines:
        return JobState("finished" if lines else "waiting")
    if is_alive(lines[0].removeprefix(STARTED), log):
        return JobState("running", lines[-1])
    if crashes := [line for line in lines if line.startswith("Fatal Python error")]:
        cause = f"crashed ({crashes[0].partition(': ')[2]}), as a damaged input file can make it"
    else:
        cause = KILLED
    return JobState("failed", f"{log.stem} {cause}. See {log}.")


def failures(layout: Layout, since: float) -> list[str]:
    """The distinct messages of the jobs that have failed since then."""
    logs = [log for log in sorted(layout.logs.rglob("*.log")) if log.stat().st_mtime >= since - 1]
    jobs = (read_log(layout, log) for log in logs if is_job_log(log))
    return list(dict.fromkeys(job.detail for job in jobs if job.state == "failed"))


def is_job_log(log: Path) -> bool:
    return "".join(_lines(log)[:1]).startswith(STARTED)


def _private(layout: Layout, log: Path) -> Path:
    return layout.private / log.relative_to(layout.root)


def _lines(log: Path) -> list[str]:
    with suppress(OSError):
        return log.read_text(encoding="utf-8", errors="replace").splitlines()
    return []


def _start(layout: Layout, log: Path, stream: TextIO) -> None:
    print(STARTED + this_process(), file=stream)
    if slurm_job := os.environ.get("SLURM_JOB_ID"):
        print(f"Slurm job {slurm_job}", file=stream)
    keep_fresh(log)
    faulthandler.enable(stream)
    logging.raiseExceptions = False  # a full disk is reported once, by what fails to write data
    logger.setLevel(logging.INFO)
    for target, prefix in ((stream, "%(asctime)s"), (sys.stderr, f"[{log.stem}]")):
        handler = logging.StreamHandler(target)
        handler.setFormatter(logging.Formatter(f"{prefix} %(message)s"))
        if target is sys.stderr:
            handler.addFilter(partial(_is_news, layout))
        logger.addHandler(handler)


def _is_news(layout: Layout, record: logging.LogRecord) -> bool:
    """Every job's log says why a GPU went unused, but only the first job tells the terminal."""
    if not hasattr(record, "unused_gpu"):
        return True
    with suppress(OSError), layout.unused_gpu.open("x", encoding="utf-8") as note:
        print(record.getMessage(), file=note)
        return True
    return False
