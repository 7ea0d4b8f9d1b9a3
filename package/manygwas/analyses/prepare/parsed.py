"""Trait tables as parts, so that neither a kill nor another file's fault has them parsed again."""

import os
from collections.abc import Callable
from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.cohort.trait_table import TraitTable
from manygwas.steps.job import Job
from manygwas.system.files import digest_of

LARGE_BYTES = 2**26  # smaller files take seconds


class ParsedTables:
    def __init__(self, job: Job[PrepareLayout], genotyped: set[str]) -> None:
        self.job, self.genotyped, self._keys = job, genotyped, list[str]()
        paths = job.config.paths("phenotypes.path", "phenotypes.link", "phenotypes.code_map")
        # Their digests are being taken alongside, and would take as long again to wait for.
        self._files = [(one.st_size, one.st_ino, one.st_ctime_ns) for one in map(os.stat, paths)]

    def read(self, number: int, parse: Callable[[Path], TraitTable]) -> TraitTable:
        """`parse` is given the place for its spool."""
        job, name = self.job, f"traits{number}.f64"
        if sum(size for size, *_ in self._files) < LARGE_BYTES:
            return parse(job.out.aligned.with_name(name))

        def save(out: PrepareLayout) -> None:
            job.step.home(out).mkdir(parents=True)
            parse(job.step.home(out) / name).save()

        settings = job.config.phenotypes.model_dump(), job.config.samples.lookalike_ids
        key = digest_of([job.step.version, settings, self._files, sorted(self.genotyped), number])
        if not ((record := job.finished(key)) and record.files):
            job.make(key, save)
        self._keys.append(key)
        return TraitTable.load(job.step.home(job.layout) / name)

    def forget(self) -> None:
        """They hold samples that are not analysed, so the finished step must keep none of them."""
        for key in self._keys:
            self.job.make(key, lambda out: None)
