"""Receipts: what a job wrote, kept so that later damage is noticed without reading it all again."""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from manygwas.files import digest_of, read_json, write_json

# By path within the results folder: size, checksum (or None), and the time of the last change.
Receipt = dict[str, list]
Record = dict[str, Any]
# Large arrays that are cheap to make again get no checksum, and count as damaged if merely touched.
UNCHECKED = (".npy", ".f64")


def write_record(path: Path, record: Record) -> None:
    """Sealed with a digest, since a damaged record could otherwise vouch for anything."""
    write_json(path, record | {"seal": digest_of(record)})


def read_record(path: Path) -> Record:
    """Empty if there is none that is whole."""
    with suppress(OSError, ValueError):
        record = read_json(path)
        if isinstance(record, dict) and record.pop("seal", None) == digest_of(record):
            return record
    return {}


def receipt(root: Path, paths: Iterable[Path]) -> Receipt:
    found = {}
    for path in paths:
        status, checked = path.stat(), path.suffix not in UNCHECKED
        checksum = _checksum(path) if checked else None
        found[str(path.relative_to(root))] = [status.st_size, checksum, _changed(status, checked)]
    return found


def first_damaged(root: Path, record: Record, saved_at: Path | None = None) -> str | None:
    """Checks the receipt in record["files"], reading only files that have changed since.

    Files that were copied or touched but are whole get their new times, in `saved_at` too, so that
    they are read once and not at every start.
    """
    moved = False
    for name, entry in record["files"].items():
        size, checksum, changed = entry
        try:
            status = os.stat(f"{root}/{name}")  # noqa: PTH116 (pathlib triples the time)
        except OSError:
            return name
        now = _changed(status, checksum is not None)
        if status.st_size != size:
            return name
        if now != changed:
            if checksum is None or checksum != _checksum(root / name):
                return name
            entry[2], moved = now, True
    if moved and saved_at:
        with suppress(OSError):
            written = saved_at.stat()
            write_record(saved_at, record)
            os.utime(saved_at, ns=(written.st_atime_ns, written.st_mtime_ns))
    return None


def retire_stamp(root: Path, stamp: Path, act: bool) -> str | None:
    """Says so if what a stamp vouches for is damaged, and with `act` removes the stamp."""
    if not stamp.exists():
        return None
    record = read_record(stamp)
    name = first_damaged(root, record, stamp if act else None) if record else stamp
    if name and act:
        stamp.unlink()
    return f"{name} is missing or changed, and will be made again." if name else None


def _changed(status: os.stat_result, strict: bool) -> int:
    # No program can set the status time back, but copying or chmod moves it too.
    return status.st_ctime_ns if strict else status.st_mtime_ns


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as stream:
        while data := stream.read(2**20):
            value = zlib.crc32(data, value)
    return value
