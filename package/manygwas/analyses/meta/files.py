"""Turning each outside file into a small store, a run of rows at a time."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.inputs import listed_traits, manifests
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.outside_tests import RowRun, outside_tests
from manygwas.analyses.meta.sources import Piece, Survey
from manygwas.analyses.meta.steps import READ
from manygwas.errors import Causes, InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.store.tiles import Store
from manygwas.sumstats.config import Mirrors, Sumstats, is_remote
from manygwas.sumstats.locating import fetched
from manygwas.sumstats.matching import Matcher, places_within
from manygwas.sumstats.reading import Rows, read_sumstats
from manygwas.sumstats.studies import study_files, study_paths
from manygwas.system.files import digest_of, write_json

RUN_ROWS, PART_ROWS = 2**20, 2**16
BYTES_A_SECOND, DOWNLOAD_SECONDS = 5e6, 200
SHARD, SURVEY = "rows", "survey.json"
ALLELES = ("effect_allele", "other_allele")


@dataclass(frozen=True)
class StudyFile:
    """A task."""

    study: str
    trait: str
    content: str  # a digest of its files, and of the columns that are read
    entry: dict[str, Any]  # as `Sumstats`


@dataclass(frozen=True)
class Described:
    """What reading it has shown."""

    n: int
    cases: int  # 0 unless it is binary and says so
    is_binary: bool
    is_mixed: bool  # by its format, unless it says what its N is
    sd: float | None  # in the unit of its effects
    is_standardised: bool  # its effects are from z alone
    build: str | None
    rows: int
    dropped: dict[str, int]


def list_study_files(job: Job[MetaLayout]) -> None:
    tasks, digests = [], job.digests
    for study, manifest in manifests(job.config).items():
        for trait, entry in listed_traits(manifest).items():
            files, remote = study_files(entry), list(filter(is_remote, entry.path))
            content = digest_of([remote, [digests[path] for path in files], entry.columns])
            spec = StudyFile(study, trait, content, entry.model_dump())
            size = sum(Path(path).stat().st_size for path in files)
            cost = Cost(size / BYTES_A_SECOND + DOWNLOAD_SECONDS * len(remote), disk_bytes=size)
            label = re.sub(r"(?a)\W", "_", f"{study[:20]}_{trait[:40]}")
            key = digest_of([content, entry.model_dump(exclude={"path"})])
            tasks.append(Task(f"{label}-{digest_of([study, trait])[:8]}", key, spec, cost))
    job.plan(READ, tasks)


def read_study_file(job: Job[MetaLayout]) -> Described:
    task, mirrors = job.spec(StudyFile), Mirrors.model_validate({})
    entry, folder = Sumstats.model_validate(task.entry), READ.home(job.out, job.name)
    rows = StoredRows(Store(folder, job.key), entry, job)
    build: str | None = entry.genome_build
    matcher = Matcher(pa.table({}), job.config.genotypes.autosomes)
    try:
        for path in study_paths(entry):
            with fetched(path, job.layout.root / "downloads", mirrors) as (local, file):
                rows.name, build = file.name, build or file.build
                rows.sizes |= file.sizes
                read_sumstats(rows, local, file.name, entry, matcher)
        described = rows.finish(build)
    except InputError as error:
        with Causes() as causes:
            for cause in error.causes or [str(error)]:
                causes.add(f"{task.study}, {task.trait}: {_for_a_manifest(cause)}")
    write_json(folder / SURVEY, Survey.of(folder, rows.pieces))
    return described


def _for_a_manifest(message: str) -> str:
    """The readers name keys of the config, and here those are a manifest's columns."""
    own = message.replace("Under its entry in cross_trait.sumstats", "In its row of the manifest")
    own = own.replace("`manifest.", "`")
    return own + " Such keys are columns of the manifest." * ("`manifest." in message)


class StoredRows(Rows):
    """Keeps every row, since there is no reference, and so writes them as they come."""

    def __init__(self, store: Store, study: Sumstats, job: Job[MetaLayout]) -> None:
        super().__init__("manifest")
        self.store, self.study = store, study
        self.autosomes, self.method = (
            job.config.genotypes.autosomes,
            job.config.section(Meta).method,
        )
        self.pieces: list[Piece] = []
        self._labels: list[pa.Table] = []
        self._dropped, self._runs = Counter[str](), list[RowRun]()

    def add(self, labels: pa.Table, usable: np.ndarray, matcher: Matcher) -> np.ndarray:
        if sum(map(len, self._labels)) >= RUN_ROWS:
            self._write()
        kept = np.flatnonzero(usable)
        self.read += len(usable)
        self._dropped["flagged"] += len(usable) - len(kept)
        self._labels.append(self._placed(labels.take(kept)))
        self.parts.append({"orientation": np.zeros(len(kept), np.int8)})
        return kept

    def finish(self, build: str | None) -> Described:
        self._write()
        if not self.pieces:
            counted = ", ".join(f"{n:,} {why}" for why, n in self._dropped.items() if n)
            raise InputError(
                f"{self.name} has no usable row ({counted or 'it is empty'}). A meta-analysis "
                "needs each variant's chromosome, position, both alleles and test. Name their "
                "headings in `manifest.columns`."
            )
        largest = max(self._runs, key=lambda run: run.rows)
        n = max(run.n for run in self._runs)
        cases, dropped = round(n * (largest.case_share or 0)), dict(+self._dropped)
        is_mixed = self.format.is_mixed and not (self.study.n_is or largest.is_binary)
        unit = largest.sd, largest.is_standardised
        return Described(n, cases, largest.is_binary, is_mixed, *unit, build, self.read, dropped)

    def _placed(self, labels: pa.Table) -> pa.Table:
        ids = pa.nulls(len(labels), pa.string())
        ids = labels["id"].combine_chunks() if "id" in labels.column_names else ids
        if {"chrom", "pos"} <= set(labels.column_names):
            chrom, pos = labels["chrom"].combine_chunks(), labels["pos"].to_numpy()
        else:
            chrom, text = places_within(ids)
            pos = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        coded = chrom.fill_null("0").dictionary_encode()
        names = [chromosome_name(name, self.autosomes) for name in coded.dictionary.to_pylist()]
        chrom = pa.array(names, pa.string()).take(coded.indices)
        pos = pa.array(np.where((pos > 0) & (pos < 2**40), pos, 0).astype(np.int64))
        effect, other = _bases(*(pc.utf8_upper(labels[name]) for name in ALLELES))
        made = pc.binary_join_element_wise(chrom, pos.cast(pa.string()), other, effect, ":")
        columns = [chrom, pos, pc.coalesce(ids, made), effect, other]
        return pa.table(columns, names=["chrom", "pos", "id", *ALLELES])

    def _write(self) -> None:
        if not sum(map(len, self._labels)):
            return
        labels, values = pa.concat_tables(self._labels), self.columns()
        self._labels, self.parts = [], []
        placed = (labels["pos"].to_numpy() > 0) & np.asarray(pc.not_equal(labels["chrom"], "0"))
        named = np.asarray(pc.and_(*(labels[name].is_valid() for name in ALLELES)))
        arrays, about = outside_tests(values, self, self.study, self.method)
        kept = placed & named & np.isfinite(arrays["t"])
        self._dropped["no_position"] += int((~placed).sum())
        self._dropped["missing_value"] += int((placed & ~kept).sum())
        self._runs.append(about)
        rows = np.flatnonzero(kept)
        rows = rows[
            pc.sort_indices(labels.take(rows), [("chrom", "ascending"), ("pos", "ascending")])
        ]
        for start in range(0, len(rows), PART_ROWS):
            own, number = rows[start : start + PART_ROWS], len(self.pieces)
            table = labels.take(own).append_column("status", pa.repeat("tested", len(own)))
            self.store.write(self.store.variants(SHARD, number), table)
            by_test = {name: array[None, own] for name, array in arrays.items()}
            path, numbers = self.store.tile(SHARD, number, 0), pa.chunked_array([own])
            self.store.write_tile(path, numbers, 0, np.zeros(1, int), by_test, {}, compact=False)
            self.pieces.append(Piece(SHARD, number, self.store.key, 0))


def _bases(effect: pa.ChunkedArray, other: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """1 to 4 stand for A, C, G and T. A pair of 1 and 2 may as well be PLINK's minor and major."""
    digits = [pc.index_in(one, pa.array(list("1234"))) for one in (effect, other)]
    coded = pc.greater(pc.add(*digits), 1).fill_null(False)
    bases = (pa.array(list("ACGT")).take(one) for one in digits)
    return [pc.if_else(coded, *pair) for pair in zip(bases, (effect, other), strict=True)]
