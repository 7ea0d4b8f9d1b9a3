"""Harmonised traits on disk: for each, a sealed record and an array."""

import hashlib
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait.tasks import record_name
from manygwas.errors import InputError
from manygwas.layout import FORMAT_VERSION
from manygwas.system.files import atomic
from manygwas.system.sealed import Record, read_record, write_record

HEADER_BYTES = 128  # of a .npy with two axes


@dataclass(frozen=True)
class Trait:
    folder: str
    record: Record
    population: int = 0
    prevalence: float | None = None
    disputed: Sequence[int] = ()  # variants at which most traits have other alleles

    @property
    def name(self) -> str:
        return self.record["trait"]

    @cached_property
    def path(self) -> Path:
        return Path(self.folder, self.record["file"])

    def whole(self) -> dict[str, np.ndarray]:
        if (rows := self._checked()) is None:
            raise self._damaged()
        rows[0, list(self.disputed)] = np.nan
        same = np.broadcast_to(np.float32(self.record["n"]), rows[0].shape)
        return {"n": same} | dict(zip(self.record["arrays"], rows, strict=True))

    def read(self, start: int, z: np.ndarray, n: np.ndarray) -> None:
        """Fill two float32 arrays from a run of variants."""
        if "n" not in self.record["arrays"]:
            n.fill(self.record["n"])
        try:
            with self.path.open("rb", buffering=0) as stream:
                for row, array in enumerate([z, n] if "n" in self.record["arrays"] else [z]):
                    stream.seek(HEADER_BYTES + 4 * (row * self.record["variants"] + start))
                    if stream.readinto(array.data) != array.nbytes:
                        raise self._damaged()
        except OSError:
            raise self._damaged() from None
        if self.disputed:
            first, last = (bisect_left(self.disputed, at) for at in (start, start + len(z)))
            z[[place - start for place in self.disputed[first:last]]] = np.nan

    def is_whole(self) -> bool:
        return self._checked() is not None

    def _checked(self) -> np.ndarray | None:
        try:
            rows = np.load(self.path)
        except (OSError, ValueError, EOFError):
            return None
        return rows if zlib.crc32(rows.data) == self.record["checksum"] else None

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.path}, which holds '{self.name}', is missing or damaged, or another run that "
            "shares the catalogue has replaced it. Run again with that trait in "
            f"cross_trait.sumstats, or delete {record_name(self.name)} beside it."
        )


def save(folder: Path, name: str, arrays: dict[str, np.ndarray], about: dict[str, Any]) -> Trait:
    """The array's name holds its checksum, so no other run's record can ever point at it."""
    rows, old = np.stack(list(arrays.values()), dtype=np.float32), find(folder, name)
    present = ~np.isnan(rows[0])
    record = about | {"format_version": FORMAT_VERSION, "trait": name, "arrays": list(arrays)}
    record |= {"variants": rows.shape[1], "kept": int(present.sum())}
    record["pattern"] = hashlib.sha256(np.packbits(present).data).hexdigest()[:16]
    record["checksum"] = zlib.crc32(rows.data)
    record["file"] = file = record_name(name).replace("json", f"{record['checksum']:08x}.npy")
    with atomic(folder / file) as private, private.open("wb") as stream:
        np.save(stream, rows)
    write_record(folder / record_name(name), record)
    if old and old.record["file"] != record["file"]:
        old.path.unlink(missing_ok=True)
    return Trait(str(folder), record)


def find(folder: Path, name: str) -> Trait | None:
    return opened(folder / record_name(name))


def opened(path: Path) -> Trait | None:
    if not (record := read_record(path)):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later manygwas. Upgrade, to use this catalogue.")
    return Trait(str(path.parent), record)
