"""A run's two folders, and what every run has in them. Each analysis adds its own paths."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

PRIVATE = "private:"


@dataclass(frozen=True)
class Layout:
    root: Path  # safe to publish
    private: Path  # all data on individuals

    @classmethod
    def of(cls, other: "Layout") -> Self:
        return cls(other.root, other.private)

    def path(self, name: str) -> Path:
        """Of a file as a journal names it, so that the folders can be moved."""
        return self.private / name[len(PRIVATE) :] if name.startswith(PRIVATE) else self.root / name

    def restrict(self, file: Path) -> None:
        """Make a private file, and the folders on the way to it, as open as the private folder."""
        if file.is_relative_to(self.private):
            mode, inner = self.private.stat().st_mode, file.relative_to(self.private)
            with suppress(PermissionError):  # a colleague's, who has seen to it
                file.chmod(mode & 0o660)
                for folder in inner.parents[:-1]:
                    (self.private / folder).chmod(mode & 0o2770)

    @property
    def run(self) -> Path:
        """Written last: without it a folder holds no result."""
        return self.root / "run.json"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def outdated(self) -> Path:
        """Names the results here that an earlier config made, and the present one does not."""
        return self.root / "OUTDATED.txt"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def slurm_log(self) -> Path:
        """Why Slurm ended the latest run, if it did."""
        return self.logs / "slurm.log"

    @property
    def unused_gpu(self) -> Path:
        """Why the latest run left a GPU unused, if it did."""
        return self.logs / "unused_gpu.txt"

    @property
    def records(self) -> Path:
        return self.root / "records"

    @property
    def attempt(self) -> Path:
        return self.records / "attempt.json"

    @property
    def driver(self) -> Path:
        """Names the process that is running the workflow here."""
        return self.root / ".manygwas"

    def memory(self, key: str) -> Path:
        """For a choice that later runs must repeat, or they could not use the finished work."""
        return self.records / "choices" / f"{key}.json"
