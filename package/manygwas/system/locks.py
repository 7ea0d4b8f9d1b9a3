"""Telling live processes from dead ones, on one machine or across a shared file system."""

import errno
import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

HEARTBEAT_SECONDS = 10
# Long enough for a network file system's cached times, and for clocks that differ a little.
SILENT_SECONDS = 120


def try_lock(file: IO, shared: bool = False, wait: bool = False) -> bool:
    """The kernel frees such a lock when its holder dies. A file system without locks grants it."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait))
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def this_process() -> str:
    return f"{os.uname().nodename} {os.getpid()} {_start_time(os.getpid())}"


def keep_fresh(path: Path) -> None:
    """Touch a file for as long as this process lives, which other machines can see."""

    def beat() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()


def is_alive(process: str, heartbeat: Path) -> bool:
    """`process` came from `this_process`, in a process that keeps `heartbeat` fresh."""
    if len(words := process.split()) != 3:
        return False
    if words[0] == os.uname().nodename:
        return _start_time(int(words[1])) == words[2]
    return time.time() - heartbeat.stat().st_mtime < SILENT_SECONDS


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with its number. None if it has ended."""
    import psutil  # the scan takes locks, and runs without it

    try:
        booted, process = psutil.boot_time(), psutil.Process(pid)
        # Since boot, because setting the clock moves both times.
        started = process.create_time() - booted
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{started:.2f}"
    except psutil.Error:
        return None
