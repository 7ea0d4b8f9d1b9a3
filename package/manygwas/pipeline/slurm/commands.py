"""Slurm's commands, none of which may keep its caller waiting for ever."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass


class NoAnswer(RuntimeError):
    """A command failed, timed out or is not installed. The message is its own."""


@dataclass(frozen=True)
class Status:
    state: str
    reason: str = ""  # why a job is pending


def ask(*command: str, seconds: float = 60) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, would hide some of the run's jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            env=environment,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{command[0]} gave no answer in {seconds:g} seconds") from None
    except OSError as error:
        raise NoAnswer(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        raise NoAnswer(" ".join(done.stderr.split()) or f"{command[0]} failed")
    return done.stdout


def queue(name: str, flags: Sequence[str]) -> dict[str, Status]:
    """The jobs of that name, by ID. Slurm forgets one a few minutes after its end."""
    shown = ("--all", "--array", "--states=all", "--noheader", "--format=%i|%T|%r")
    lines = ask("squeue", *shown, "--name", name, *flags).splitlines()
    rows = (line.strip().split("|") for line in lines)
    return {row[0]: Status(*row[1:3]) for row in rows if len(row) > 1}


def accounted_state(job: str, flags: Sequence[str]) -> str | None:
    """What became of a job that `squeue` has forgotten, if the cluster keeps accounts."""
    try:
        words = ask("sacct", "-XnP", "--format=State", "--jobs", job, *flags).split()
    except NoAnswer:
        return None
    return words[0] if words else None
