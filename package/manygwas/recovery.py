"""Picking up after a run that died or whose files were damaged, and never disturbing a live one."""

import atexit
import base64
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from manygwas.analysis import Analysis
from manygwas.errors import InputError
from manygwas.files import digest_of
from manygwas.layout import Layout
from manygwas.locks import is_alive, keep_fresh, this_process, try_lock
from manygwas.receipts import retire_stamp
from manygwas.scan.checkpoints import retire_manifests
from manygwas.scan.plan import Plan

SNAKEMAKE = Path(".snakemake")
SHOWN_NOTES = 10
LOOKING = re.compile(
    r"-[kpqF]*[nlSD][kpqF]*|--(dry-?run|lint|list.*|(d3)?dag|(rule|file)graph|(detailed-)?summary"
    r"|unlock|report|clean.*|conda-(create|cleanup).*|delete-.*|print-compilation)(=.*)?"
)
_held: list[IO] = []  # locks last as long as their files stay open


def recover(
    layout: Layout,
    stamps: list[str],
    plan_stamp: str | None,
    analyses: Sequence[Analysis],
    on_gpu: bool,
) -> None:
    """Called before Snakemake looks at any file, by every driver, dry runs included."""
    with suppress(PermissionError):  # someone else's folder can still be looked at
        SNAKEMAKE.mkdir(exist_ok=True)
        presence = (SNAKEMAKE / f"manygwas-{digest_of(str(layout.root.resolve()))}.lock").open("a+")
        _held.append(presence)
        if try_lock(presence) and not live_driver(layout):
            _clear_locks(layout)
            act = not only_looks(sys.argv[1:])
            notes = _retire_damaged(layout, stamps, plan_stamp, act, on_gpu)
            notes += [note for analysis in analyses for note in analysis.retire_damaged(act)]
            notes = list(dict.fromkeys(notes))
            if len(notes) > SHOWN_NOTES:
                notes[SHOWN_NOTES:] = [f"So will {len(notes) - SHOWN_NOTES:,} more."]
            for note in notes:
                print(note, file=sys.stderr)
        try_lock(presence, shared=True, wait=True)


def live_driver(layout: Layout) -> str | None:
    """Which other process is running the workflow on this folder."""
    with suppress(OSError):
        process = layout.marker.read_text()
        if process != this_process() and is_alive(process, layout.marker):
            return "process {1} on {0}".format(*process.split())
    return None


def only_looks(flags: Sequence[str]) -> bool:
    """Whether Snakemake's flags ask for a dry run, a listing or upkeep, and not for jobs."""
    return any(LOOKING.fullmatch(flag) for flag in flags)


def require_no_driver(layout: Layout) -> None:
    if driver := live_driver(layout):
        raise InputError(
            f"Another run is working on {layout.root} ({driver}). Wait for it, or end it. A run "
            "that died on another machine is known to be dead after two minutes."
        )


def become_driver(layout: Layout) -> None:
    """Snakemake's own lock covers one working directory. This one covers the results folder."""
    layout.root.mkdir(parents=True, exist_ok=True)
    with layout.marker.open("a+") as marker:
        try_lock(marker, wait=True)
        require_no_driver(layout)
        marker.truncate(0)
        marker.write(this_process())
    keep_fresh(layout.marker)
    atexit.register(_step_down, layout.marker.absolute())


def _step_down(marker: Path) -> None:
    with suppress(OSError):
        marker.write_text("")


def _clear_locks(layout: Layout) -> None:
    """Every output is renamed into place when whole, so none is ever really incomplete."""
    root = layout.root.resolve()

    def is_ours(name: str) -> bool:
        return Path(name).resolve().is_relative_to(root)

    for lock in SNAKEMAKE.glob("locks/*.output.lock"):
        if any(map(is_ours, lock.read_text().splitlines())):
            lock.with_name(lock.name.replace("output", "input")).unlink(missing_ok=True)
            lock.unlink()
    for lock in SNAKEMAKE.glob("locks/*.input.lock"):
        if any(map(is_ours, lock.read_text().splitlines())):
            lock.unlink()
    for mark in (path for path in SNAKEMAKE.glob("incomplete/**/*") if path.is_file()):
        encoded = "".join(mark.relative_to(SNAKEMAKE / "incomplete").parts).replace("@", "")
        with suppress(ValueError):
            if is_ours(base64.urlsafe_b64decode(encoded).decode()):
                mark.unlink()


def _retire_damaged(
    layout: Layout, stamps: list[str], plan_stamp: str | None, act: bool, on_gpu: bool
) -> list[str]:
    """Say what will be redone. With `act`, remove what would keep Snakemake from redoing it."""
    planned = plan_stamp is not None and Path(plan_stamp).exists()
    notes = {stamp: retire_stamp(layout.root, Path(stamp), act) for stamp in stamps}
    found = [note for note in notes.values() if note]
    if planned and not notes[str(plan_stamp)]:
        plan = Plan.load(layout)
        retired = retire_manifests(layout, plan, act)
        found += [
            f"{'Shard' if name.startswith('chr') else 'Null model'} {name} will run again: {why}."
            for name, why in retired.items()
        ]
        if plan.on_gpu != on_gpu and not all(layout.manifest(s.job).exists() for s in plan.shards):
            found.append(f"The shards left will be put in jobs for a {'GPU' if on_gpu else 'CPU'}.")
            if act:
                Path(str(plan_stamp)).unlink()
                layout.plan.unlink()
    elif act and plan_stamp:  # or Snakemake would read an outdated plan before it makes the new one
        layout.plan.unlink(missing_ok=True)
    return found
