"""A task's journal: each piece of finished work under its key, with a receipt for its files.

It tells what can be reused and what is damaged, and which files are ours to replace or delete.
"""

import itertools
import json
import logging
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from manygwas.steps.layout import PRIVATE, Layout
from manygwas.steps.origin import Origin
from manygwas.system.files import atomic, from_json

logger = logging.getLogger(__name__)

RECORD_FORMAT = 1
WAITING = ".next"
# Large arrays that are cheap to make again get no checksum, and count as damaged if merely touched.
UNCHECKED = (".npy", ".f64")


@dataclass
class Receipt:
    """Two are equal if their files' contents are."""

    size: int
    checksum: int | None
    time: int = field(compare=False)  # of the file's last change, when it was last seen whole

    @staticmethod
    def of(path: Path) -> "Receipt":
        status = path.stat()
        if path.suffix in UNCHECKED:
            return Receipt(status.st_size, None, status.st_mtime_ns)
        return Receipt(status.st_size, _checksum(path), 0)

    def time_in(self, status: os.stat_result) -> int:
        # No program can set the status time back, but copying or chmod moves it too.
        return status.st_mtime_ns if self.checksum is None else status.st_ctime_ns


@dataclass
class Record:
    key: str
    files: dict[str, Receipt] = field(default_factory=dict)
    result: Any = None
    parts: list[str] = field(default_factory=list)  # the keys of other records that it needs
    origin: Origin | None = None  # of a whole step
    watched: dict[str, Receipt] = field(default_factory=dict)  # files that it needs, but not ours
    format_version: int = RECORD_FORMAT


class Journal:
    def __init__(self, layout: Layout, path: Path, careful: bool = False) -> None:
        """Where it is `careful`, a file of ours that has changed may hold a user's work."""
        self.layout, self.path, self.careful = layout, path, careful
        self.records: list[Record] = []
        self.latest: dict[str, Record] = {}
        self._receipts: dict[str, list[Receipt]] = defaultdict(list)
        self.has_new_times = False  # of files that were copied or touched, and are whole
        with suppress(OSError):
            for line in path.read_bytes().splitlines():
                if line[:9] == b"%08x " % zlib.crc32(line[9:]):
                    self._note(_record(line[9:]))

    @property
    def origin(self) -> Origin | None:
        """Of the latest whole step."""
        return next((record.origin for record in reversed(self.records) if record.origin), None)

    def problem(self, key: str) -> str | None:
        """Why this work cannot be used, if so."""
        if not (record := self.latest.get(key)):
            foreign = any(one.parts for one in self.records)
            return "it comes from other inputs or settings" if foreign else "it has no record"
        for name, receipt in (record.files | record.watched).items():
            if not self._matches(name, receipt):
                return f"{name} is missing or damaged"
        return next(filter(None, map(self.problem, record.parts)), None)

    def whole(self, key: str) -> Record | None:
        return None if self.problem(key) else self.latest[key]

    def files(self, keys: list[str]) -> dict[str, Receipt]:
        return {
            name: one for record in self._with_parts(keys) for name, one in record.files.items()
        }

    def add(self, record: Record, staged: Layout | None = None, waits: bool = False) -> Record:
        """Move the staged files to their places, or with `waits` beside them, and record them."""
        moves = {}
        for name, path in _files_in(staged).items():
            receipt = Receipt.of(path)
            if not self._is_there(name, receipt):
                moves[name := name + WAITING * waits] = path
            record.files[name] = receipt
        if moves:  # so that they are known to be ours, wherever this is cut short
            self._append(Record("", {name: record.files[name] for name in moves}))
        self._move(moves, record.files)
        self._append(record)
        return record

    def keep(self, keys: list[str], spared: str = "") -> None:
        """Delete the files of all other work, and put those that were waiting in their places."""
        wanted, kept = self._with_parts(keys), self.files(keys)
        for receipt in self._receipts.get(spared, [])[-1:]:
            wanted.append(Record("", {spared: kept.setdefault(spared, receipt)}))
        self.delete(self._receipts.keys() - kept.keys())
        final = {name.removesuffix(WAITING): receipt for name, receipt in kept.items()}
        moves = {name: self.layout.path(name + WAITING) for name in final.keys() - kept.keys()}
        if moves:
            wanted = [_in_place(record) for record in wanted]
            self._append(Record("", {name: final[name] for name in moves}))
            self._move(moves, final)
        self.records, self.latest, self._receipts = [], {}, defaultdict(list)
        for record in wanted:
            self._note(record)
        self.save()

    def delete(self, names: Iterable[str]) -> None:
        for name in filter(self._is_ours, names):
            remove(self.layout, self.layout.path(name))

    def save(self) -> None:
        if not self.records:
            return remove(self.layout, self.path)
        with atomic(self.path) as private:
            private.write_bytes(b"".join(map(_line, self.records)))
        self.layout.restrict(self.path)

    def _with_parts(self, keys: list[str]) -> list[Record]:
        return [self.latest[one] for key in keys for one in (*self.latest[key].parts, key)]

    def _note(self, record: Record) -> None:
        if record.key and record.key in self.latest:  # made anew, perhaps with other content
            self.latest = {k: one for k, one in self.latest.items() if record.key not in one.parts}
        self.records.append(record)
        self.latest[record.key] = record
        for name, receipt in record.files.items():
            self._receipts[name].append(receipt)

    def _append(self, record: Record) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as stream:
            stream.write(_line(record))
        self.layout.restrict(self.path)
        self._note(record)

    def _move(self, moves: dict[str, Path], receipts: dict[str, Receipt]) -> None:
        for name in sorted(moves, key=lambda name: name.endswith("run.json")):  # that one last
            target = self.layout.path(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(target) and not self._is_ours(name, receipts[name]):
                set_aside(target)
            shutil.move(moves[name], target)
            self.layout.restrict(target)
            receipts[name].time = receipts[name].time_in(target.stat())

    def _is_ours(self, name: str, coming: Receipt | None = None) -> bool:
        earlier = [one for one in self._receipts.get(name, ()) if one is not coming]
        if self.careful and not name.startswith(PRIVATE) and not name.endswith(UNCHECKED):
            return any(self._matches(name, receipt) for receipt in earlier)
        return bool(earlier)

    def _is_there(self, name: str, new: Receipt) -> bool:
        """A file that would be written again with the same bytes is left untouched."""
        earlier = self._receipts.get(name, [new])
        return new.checksum is not None and new in earlier and self._matches(name, new)

    def _matches(self, name: str, receipt: Receipt) -> bool:
        """It reads only a file that has changed since, and then notes its new time."""
        try:
            status = (path := self.layout.path(name)).stat()
            if status.st_size != receipt.size:
                return False
            if (time := receipt.time_in(status)) != receipt.time:
                if receipt.checksum is None or _checksum(path) != receipt.checksum:
                    return False
                receipt.time, self.has_new_times = time, True
        except OSError:
            return False
        return True


def remove(layout: Layout, path: Path) -> None:
    """With the folders that this leaves empty, but for those at the top."""
    with suppress(OSError):
        path.unlink(missing_ok=True)
        for folder in itertools.takewhile(
            lambda folder: folder not in (layout.root, layout.private), path.parents
        ):
            folder.rmdir()


def set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.yours{n or ''}") for n in itertools.count())
    aside = path.rename(next(name for name in names if not os.path.lexists(name)))
    logger.warning(f"{path} was not as manygwas wrote it, and is kept as {aside.name}.")


def _files_in(staged: Layout | None) -> dict[str, Path]:
    tops = {"": staged.root, PRIVATE: staged.private} if staged else {}
    return {
        prefix + str(Path(folder, name).relative_to(top)): Path(folder, name)
        for prefix, top in tops.items()
        for folder, _, names in os.walk(top)
        for name in sorted(names)
    }


def _in_place(record: Record) -> Record:
    files = {name.removesuffix(WAITING): receipt for name, receipt in record.files.items()}
    return replace(record, files=files)


def _record(text: bytes) -> Record:
    given = json.loads(text)
    for key in ("files", "watched"):
        given[key] = {name: Receipt(*receipt) for name, receipt in given.get(key, {}).items()}
    given["origin"] = from_json(Origin, given.get("origin"))
    return Record(**given)


def _line(record: Record) -> bytes:
    """Sealed, or a damaged one could vouch for anything. One that is cut short spoils no other."""
    text = json.dumps(record, default=_plain).encode()
    return b"\n%08x %s\n" % (zlib.crc32(text), text)


def _plain(one: object) -> object:
    return [one.size, one.checksum, one.time] if isinstance(one, Receipt) else vars(one)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as stream:
        while data := stream.read(2**20):
            value = zlib.crc32(data, value)
    return value
