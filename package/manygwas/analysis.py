"""An analysis beside the scan, as the Snakefile sees it: steps in order, some of them in shards.

Each task works in a folder of its own, and ends with a stamp whose name holds its step's key.
"""

import datetime
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from manygwas.config import Config
from manygwas.files import digest_of, read_json, write_json
from manygwas.layout import FORMAT_VERSION, Layout
from manygwas.provenance import versions
from manygwas.receipts import retire_stamp


class Analysis:
    def __init__(
        self, name: str, layout: Layout, settings: dict[str, Any], inputs: Iterable[str]
    ) -> None:
        """`settings` has, for each step in order, all that it depends on."""
        self.name, self.layout, self.inputs = name, layout, list(inputs)
        self.keys = {step: digest_of(value) for step, value in settings.items()}
        self._jobs: dict[str, tuple[int, dict[str, Any]]] = {}

    @property
    def outputs(self) -> list[Path]:
        owned = (self.layout.owned_by(self._task(step)) for step in self.keys)
        return [self.layout.tasks, *(path for paths in owned for path in paths)]

    def stamp(self, step: str, shard: object = None) -> str:
        return str(self.layout.stamp(self._task(step, shard), self.keys[step]))

    def log(self, step: str, shard: object = None) -> Path:
        return self.layout.logs / f"{self._task(step, shard)}.log"

    def benchmark(self, step: str, shard: object = None) -> Path:
        return self.layout.logs / "benchmarks" / self.name / f"{self._task(step, shard)}.tsv"

    def jobs(self, step: str) -> dict[str, Any]:
        """What a finished step has planned."""
        path = self.layout.task(self.name, step) / "jobs.json"
        written = path.stat().st_mtime_ns
        if self._jobs.get(step, (0,))[0] != written:
            self._jobs[step] = written, read_json(path)
        return self._jobs[step][1]

    def retire_damaged(self, act: bool) -> list[str]:
        """Snakemake remakes a task only for a later one that lacks its stamp, so those go too."""
        present, notes = list(self.layout.stamps.glob(f"{self.name}-*")), list[str]()
        for step, key in self.keys.items():
            stamps = [path for path in present if path.stem.split("-")[1] == step]
            stamps = [path for path in stamps if path.suffix == f".{key}"]
            if not notes:
                notes = [n for path in stamps if (n := retire_stamp(self.layout.root, path, act))]
            elif act:
                for path in stamps:
                    path.unlink(missing_ok=True)
        return notes

    def _task(self, step: str, shard: object = None) -> str:
        return f"{self.name}-{step}" + ("" if shard is None else f"-{shard}")


def write_analysis_record(
    layout: Layout, config: Config, analysis: str, details: dict[str, Any]
) -> None:
    """Last of an analysis's files. `details` has at least a `summary` line and `warnings`."""
    write_json(layout.root / analysis / "run.json", run_record(config) | details)


def run_record(config: Config) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": config.model_dump(),
        "versions": versions(),
    }


def remove_strays(layout: Layout, analysis: str, keys: dict[str, str]) -> None:
    """What is left of the tasks that an earlier config had, and this one has not."""
    current = {f"{analysis}-merge"}
    for stamp in layout.stamps.glob(f"{analysis}-*"):
        if stamp.suffix == f".{keys.get(stamp.stem.split('-')[1])}":
            current.add(stamp.stem)
        else:
            stamp.unlink()
    for path in [*layout.tasks.glob(f"{analysis}-*"), *layout.logs.glob(f"{analysis}-*.log")]:
        if path.stem not in current:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
