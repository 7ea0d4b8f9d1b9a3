"""Harmonised traits on disk: for each, a sealed record and an array."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.cross_trait.tasks import record_name
from manygwas.errors import InputError
from manygwas.files import atomic
from manygwas.layout import FORMAT_VERSION
from manygwas.receipts import Record, read_record, write_record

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

    @property
    def path(self) -> Path:
        return Path(self.folder, self.record["file"])

    def whole(self) -> dict[str, np.ndarray]:
        if (rows := self._checked()) is None:
            raise self._damaged()
        return self._completed(dict(zip(self.record["arrays"], rows, strict=True)), 0)

    def part(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """`z` and `n` of a run of variants."""
        arrays, size = {}, self.record["variants"]
        try:
            with self.path.open("rb", buffering=0) as stream:
                for row, name in enumerate(self.record["arrays"][:2]):
                    stream.seek(HEADER_BYTES + 4 * (row * size + start))
                    arrays[name] = np.empty(stop - start, np.float32)
                    if stream.readinto(arrays[name].data) != arrays[name].nbytes:
                        raise self._damaged()
        except OSError:
            raise self._damaged() from None
        return self._completed(arrays, start)

    def is_whole(self) -> bool:
        return self._checked() is not None

    def _checked(self) -> np.ndarray | None:
        try:
            rows = np.load(self.path)
        except (OSError, ValueError, EOFError):
            return None
        return rows if zlib.crc32(rows.data) == self.record["checksum"] else None

    def _completed(self, arrays: dict[str, np.ndarray], start: int) -> dict[str, np.ndarray]:
        z = arrays["z"]
        if self.disputed:
            places = np.array(self.disputed) - start
            z[places[(places >= 0) & (places < len(z))]] = np.nan
        return {"n": np.broadcast_to(np.float32(self.record["n"]), z.shape)} | arrays

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.path}, which holds '{self.name}', is missing or damaged. Run again with that "
            f"trait in cross_trait.sumstats, or delete {record_name(self.name)} beside it."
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
