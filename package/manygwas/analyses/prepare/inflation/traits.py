"""Passes over a cohort's traits, which go on from where a killed job left them."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.steps.job import Job
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress

BLOCK_VALUES = 2**22
PART_SECONDS = 30  # a pass that takes less leaves no part


@dataclass(frozen=True)
class Traits:
    # Gives residuals (traits, samples) of the traits with these numbers, with NaN for missing.
    read: Callable[[np.ndarray], np.ndarray]
    numbers: np.ndarray
    squares: Callable[[np.ndarray], np.ndarray] | None = None  # of rows, if not their plain sums
    job: Job[PrepareLayout] | None = None  # which keeps the parts
    key: str = ""  # of the cohort, and of what a pass over them depends on

    def some(self, which: np.ndarray) -> "Traits":
        return replace(self, numbers=self.numbers[which])

    def under(self, *arrays: np.ndarray) -> "Traits":
        """For passes that depend on these too."""
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        return replace(self, key=digest_of([self.key, digest]))

    def block(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of length 1 that are 0 where missing, and where they are not."""
        values = self.read(numbers).astype(np.float32)
        values[absent := np.isnan(values)] = 0
        squares = self.squares(values) if self.squares else np.einsum("ij,ij->i", values, values)
        values /= np.sqrt(squares)[:, None]
        return values, ~absent

    def columns(self, name: str, width: int, work: Callable[..., object]) -> np.ndarray:
        """What `work` gives for each `block`, side by side."""
        found: list[np.ndarray] = []
        for numbers in self.runs(name, width, found):
            found.append(np.asarray(work(*self.block(numbers))))
        return np.hstack(found)

    def runs(self, name: str, width: int, found: list[np.ndarray]) -> Iterator[np.ndarray]:
        """The numbers that are left, a few at a time. Each trait takes `width` values.

        The caller holds all of its work in `found`, which is saved now and then, and restored.
        """
        job, height, start = self.job, max(8, BLOCK_VALUES // width), 0
        key = digest_of([job and job.key, name, self.under(self.numbers).key])
        if job and (record := job.finished(key)):
            with np.load(_path(job.layout, key)) as arrays:
                found[:], start = arrays.values(), record.result
        progress, saved = Progress("traits seen", len(self.numbers) - start), time.monotonic()
        for top in range(start, len(self.numbers), height):
            yield (numbers := self.numbers[top : top + height])
            progress.advance(len(numbers))
            if job and time.monotonic() - saved >= PART_SECONDS:
                job.make(key, partial(_save, key, found, top + len(numbers)))
                saved = time.monotonic()


def _path(layout: PrepareLayout, key: str) -> Path:
    """Some of it is by sample, or by pair."""
    return layout.private / "inflation" / f"{key}.npz"


def _save(key: str, found: list[np.ndarray], done: int, out: PrepareLayout) -> int:
    (path := _path(out, key)).parent.mkdir(parents=True)
    np.savez(path, *found)
    return done
