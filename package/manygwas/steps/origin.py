"""What a step was made from, and whether that is still so."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from manygwas.steps.step import Step
from manygwas.system.files import digest_of, file_digest, sampled_digest

if TYPE_CHECKING:
    from manygwas.config import Config


@dataclass(frozen=True)
class Seen:
    """An input file."""

    changed: list[int]  # its size, inode and status time, which no edit or other file can keep
    digest: str

    @staticmethod
    def of(path: Path, is_bulk: bool, earlier: "Seen | None") -> "Seen":
        status = path.stat()
        changed = [status.st_size, status.st_ino, status.st_ctime_ns]
        if earlier and earlier.changed == changed:
            return earlier
        digest = sampled_digest(path) if is_bulk else file_digest(path)
        return Seen(changed, digest + f"@{status.st_mtime_ns}" * digest.startswith("sampled"))


@dataclass(frozen=True)
class Origin:
    versions: dict[str, int]  # its own, and those of the steps that it plans
    settings: dict[str, str]
    inputs: dict[str, Seen]
    after: dict[str, str]  # the keys of the steps that its rule takes as input
    gathered: list[str] = field(default_factory=list)  # the steps whose tasks it has merged
    # Tells two runs of one key apart: another results folder may have used the private one.
    made: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def of(
        steps: Sequence[Step], config: "Config", after: dict[str, str], earlier: "Origin | None"
    ) -> "Origin":
        known = earlier.inputs if earlier else {}
        paths = {os.fspath(path): True for path in steps[0].bulk(config)}
        paths |= {os.fspath(path): False for path in steps[0].tables(config)}
        return Origin(
            {step.name: step.version for step in steps},
            {key: value for step in steps for key, value in step.settings_of(config).items()},
            {path: Seen.of(Path(path), bulk, known.get(path)) for path, bulk in paths.items()},
            after,
        )

    @property
    def key(self) -> str:
        digests = [seen.digest for seen in self.inputs.values()]
        return digest_of([self.versions, self.settings, digests, self.after])

    def changes(self, earlier: "Origin", steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if (version := earlier.versions.get(step.name, step.version)) != step.version:
                news = " ".join(step.changes[version - 1 :]) or "This release is an earlier one."
                yield f"the method of {step.name} has changed. {news.removesuffix('.')}"
        for key, value in self.settings.items():
            if key not in earlier.settings:
                yield f"it now also depends on `{key}`"
            elif earlier.settings[key] != value:
                yield f"`{key}` has changed"
        for path, seen in self.inputs.items():
            if path in earlier.inputs and earlier.inputs[path].digest != seen.digest:
                yield f"{path} has changed"
        if [*self.inputs, *self.versions] != [*earlier.inputs, *earlier.versions]:
            yield "it has other inputs or tasks"
