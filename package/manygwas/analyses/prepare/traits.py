"""Trait QC and residualisation for one cohort, with a part for each panel of traits."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.cohorts import SEX_LINKED, Cohort, SexOnX
from manygwas.analyses.prepare.groups import Grouping
from manygwas.analyses.prepare.joint import add_components
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.panel_writer import TOO_FEW, PanelWriter, panel_widths
from manygwas.analyses.prepare.prepared import read_columns, start_matrix, write_columns
from manygwas.analyses.prepare.records import Aligned, CohortRecord, PanelRecord
from manygwas.cohort.sexes import OneSex
from manygwas.cohort.transforms import as_cases, transform
from manygwas.compute.panel import Dither, panel_traits
from manygwas.compute.projection import Covariates
from manygwas.compute.residuals import CACHE_VALUES, TESTED
from manygwas.steps.job import Job
from manygwas.system.files import digest_of, from_json
from manygwas.system.progress import Progress
from manygwas.system.threads import prefetched
from manygwas.tables.spool import Spool
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

Block = tuple[np.ndarray, str]  # a few traits' values, and their digest


@dataclass(frozen=True)
class Design:
    covariates: Covariates
    columns: list[dict[str, str]]  # what became of each
    key: str  # of the samples and the covariates


class Verdict(NamedTuple):
    """On one trait. A journal holds one for each, and a tuple takes the least room there."""

    status: str
    n: int
    outliers: int
    coding: str | None
    cases: int | None
    is_two_valued: bool  # and yet tested as quantitative
    spared: tuple[str, str] | None = None  # as `OneSex` has it
    left_out: dict[str, Any] | None = None  # for their sex, as qc.json has it


class Preparation:
    """Of one cohort. A trait is known by its place in the tables."""

    def __init__(
        self, job: Job[PrepareLayout], aligned: Aligned, number: int, cohort: Cohort, design: Design
    ) -> None:
        self.job, self.config, self.aligned = job, job.config, aligned
        self.number, self.cohort, self.design = number, cohort, design
        self.names, tables = aligned.names, aligned.trait_tables
        self.binary = [is_binary for table in tables for is_binary in table.binary]
        self.cells = [(n, row) for n, table in enumerate(tables) for row in range(len(table.names))]
        self.samples, self.verdicts = len(cohort.samples.ids), dict[int, Verdict]()
        self.dither = Dither.of(self.config.seed, cohort.samples.positions)
        self.exact = self.config.is_mixed and self.samples <= self.config.mixed.exact_samples
        self.refit = self.exact and self.config.mixed.refit
        self.draft = self._draft()

    def run(self, grouping: Grouping, spared: dict[str, tuple[str, str]]) -> CohortRecord:
        """It adds to `spared`, which has the diseases of one sex that earlier cohorts showed."""
        samples, prepared = self.cohort.samples, self.job.out.cohort(self.number)
        prepared.save(samples.positions, samples.sexes == "male", self.design.covariates)
        table = pa.table({"FID": samples.families, "IID": samples.ids})
        write_tsv(prepared.samples, [table], for_programs=True)

        def has_gaps(places: list[int]) -> bool:
            return any(np.isnan(self._read(block)).any() for block in self._blocks(places))

        groups = grouping.groups(self.design.key, self.names, self.binary, self._widths, has_gaps)
        numbers = grouping.numbered(self.names)
        stated = {name: sex for one in self.aligned.trait_tables for name, sex in one.sexes.items()}
        one_sex = OneSex(samples, self.aligned.covariates, stated, spared)
        panels = self._panels(groups, numbers, one_sex)
        verdicts = [self.verdicts[place] for place in range(len(self.names))]
        pairs = zip(self.names, verdicts, strict=True)
        spared |= {name: verdict.spared for name, verdict in pairs if verdict.spared}
        tested, joint = np.flatnonzero([one.status == TESTED for one in verdicts]), {}
        logger.info(f"{len(tested):,} of {len(self.names):,} traits can be tested")
        if self.config.scan.multivariate and panels:
            read, given = partial(read_columns, [self.draft]), (self.design.covariates, self.dither)
            joint = add_components(prepared, read, *given, tested, numbers, panels)
        has_sex = self.cohort.sex != SexOnX.UNKNOWN
        status, n, outliers, coding, cases, *_ = map(list, zip(*verdicts, strict=True))
        return CohortRecord(
            self.design.key,
            replace(self.cohort.account, tables=self._accounts(verdicts)),
            self.samples,
            self.exact,
            [pair for pair in self.cohort.chromosomes if has_sex or pair[1] not in SEX_LINKED],
            self.design.columns,
            panels,
            joint,
            *(status, n, outliers, coding, cases),
        )

    def finish(self) -> None:
        """Once no work is left that a kill could cut short."""
        self.draft.rename(self.job.out.cohort(self.number).residuals)
        self.job.make(self.draft.name, lambda out: None)  # so that it is not missed

    def _draft(self) -> Path:
        """Where the residuals are gathered: all panels write in one file, which no part can hold.

        Each has a name of its own, so that no part is taken for having written in a later one.
        """
        job, start = self.job, f"{self.number}.{self.job.key}."
        for path in sorted((home := job.step.home(job.layout)).glob(f"{self.number}.*.draft")):
            if path.name.startswith(start):
                return path
            path.unlink()
        name = f"{start}{uuid.uuid4().hex}.draft"

        def begin(out: PrepareLayout) -> None:
            job.step.home(out).mkdir(parents=True)
            with (job.step.home(out) / name).open("wb") as stream:
                start_matrix(stream, self.samples, len(self.names))

        job.make(name, begin)
        return home / name

    @property
    def _widths(self) -> list[int]:
        held, covariates = self.cohort.samples.values_held, len(self.design.covariates.basis)
        complete = (held == len(self.names)).all() and self.config.phenotypes.outlier_sd is None
        absent = self.samples - held.sum() / len(self.names) if self.exact else None
        if self.refit and not complete:  # each trait may bring eigenvectors of its own
            absent = self.samples
        width = panel_traits(self.samples, covariates, bool(complete))
        return panel_widths(width, self.samples, covariates, absent)

    def _panels(
        self, groups: dict[int, list[int]], numbers: list[int], one_sex: OneSex
    ) -> dict[int, PanelRecord]:
        keys = {
            number: digest_of([self.draft.name, number, places, [numbers[n] for n in places]])
            for number, places in groups.items()
        }
        parts = {number: self.job.finished(key) for number, key in keys.items()}
        left = [places for number, places in groups.items() if not parts[number]]
        # Another thread reads the next traits while these are worked on.
        blocks, panels = prefetched(self._digested(left)), {}
        for number, places in groups.items():
            work = partial(self._panel, number, places, numbers, blocks, one_sex)
            record, verdicts = (parts[number] or self.job.make(keys[number], work)).result
            self.verdicts.update(zip(places, map(Verdict._make, verdicts), strict=True))
            if record:
                panels[number] = from_json(PanelRecord, record)
        return panels

    def _panel(
        self,
        number: int,
        places: list[int],
        numbers: list[int],
        blocks: Iterator[Block],
        one_sex: OneSex,
        out: PrepareLayout,
    ) -> tuple[PanelRecord | None, list[Verdict]]:
        config, verdicts = self.config, list[Verdict]()
        kind = "linear" if config.is_mixed else "least-squares"
        kind = "binary" if self.binary[places[0]] else kind
        panel = PanelWriter(self.design.covariates, self.dither, kind, config.scans)
        settings = config.phenotypes.model_dump(include={"transform", "outlier_sd", "min_cases"})
        inputs = [self.job.step.version, config.seed, settings, kind, self.design.key]
        # And a third writes the last ones.
        with self.draft.open("r+b") as stream, ThreadPoolExecutor(1) as writer:
            writing = writer.submit(stream.flush)
            for block, (values, digest) in zip(self._blocks(places), blocks, strict=False):
                inputs += [[numbers[place] for place in block], digest]
                if kind == "binary":
                    verdicts += (found := self._add_binary(panel, block, values, one_sex))
                    inputs += [verdict.left_out for verdict in found]
                else:
                    verdicts += self._add_quantitative(panel, values)
                writing.result()
                writing = writer.submit(write_columns, stream, block, values)
            if any(one.left_out for one in verdicts) and not self._key_has_sexes:
                inputs.append(self.cohort.samples.sexes.tolist())
            record = panel.save(out.cohort(self.number), number, places, digest_of(inputs))
            writing.result()
            # A lost node would leave zeros here, which no size or checksum of the part shows.
            stream.flush()
            os.fsync(stream.fileno())
        if record and self.refit and kind == "linear":  # a decomposition for each pattern
            rows = 3 * self.samples * record.patterns + 200 * record.traits
            record = replace(record, exact_rows=rows)
        return record, verdicts

    @property
    def _key_has_sexes(self) -> bool:
        """The design's has who is recorded as male, which tells no female from an unknown sex."""
        is_unsure = {"female", ""} <= set(self.cohort.samples.sexes.tolist())
        return not is_unsure and self.cohort.sex != SexOnX.INFERRED

    def _blocks(self, places: list[int]) -> list[list[int]]:
        """They follow from the panel alone, so that no other trait can change a bit of it."""
        height = max(1, CACHE_VALUES // self.samples)
        return [places[start : start + height] for start in range(0, len(places), height)]

    def _digested(self, groups: list[list[int]]) -> Iterator[Block]:
        progress = Progress("traits prepared", sum(map(len, groups)))
        for block in (block for places in groups for block in self._blocks(places)):
            yield (values := self._read(block)), hashlib.sha256(values.data).hexdigest()
            progress.advance(len(block))

    def _read(self, places: list[int]) -> np.ndarray:
        cells, runs = [self.cells[place] for place in places], []
        for (number, _), run in groupby(enumerate(cells), lambda at: (at[1][0], at[1][1] - at[0])):
            table, rows = self.aligned.trait_tables[number], [row for _, (_, row) in run]
            spool = Spool(self.job.layout.aligned.with_name(table.spool), table.pieces)
            runs.append(spool.read(rows[0], rows[-1] + 1, self.cohort.samples.trait_rows[number]))
        return runs[0] if len(runs) == 1 else np.vstack(runs)

    def _add_quantitative(self, panel: PanelWriter, values: np.ndarray) -> list[Verdict]:
        """Turn some traits into residuals, in place."""
        outliers = transform(values, self.config.phenotypes).tolist()
        counts = [len(row) - int(np.count_nonzero(np.isnan(row))) for row in values]
        checks = panel.add(values)
        two_valued = ((checks.status == TESTED) & checks.two_valued).tolist()
        rows = zip(checks.status, counts, outliers, two_valued, strict=True)
        return [Verdict(status, n, own, None, None, two) for status, n, own, two in rows]

    def _add_binary(
        self, panel: PanelWriter, places: list[int], values: np.ndarray, one_sex: OneSex
    ) -> list[Verdict]:
        codings = [as_cases(row, str) for row in values]
        sexes = [*map(one_sex.restrict, (self.names[place] for place in places), values)]
        cases, controls = (values == 1).sum(axis=1), (values == 0).sum(axis=1)
        fewest = np.minimum(cases, controls)  # with none, it is constant
        values[too_few := (fewest > 0) & (fewest < self.config.phenotypes.min_cases)] = np.nan
        statuses = np.where(too_few, TOO_FEW, panel.add(values).status)
        counts = (cases + controls).tolist()
        rows = zip(statuses, counts, codings, cases.tolist(), sexes, strict=True)
        return [Verdict(status, n, 0, code, own, False, *sex) for status, n, code, own, sex in rows]

    def _accounts(self, verdicts: list[Verdict]) -> list[dict[str, Any]]:
        """Of the tables, with those whom each disease of one sex leaves out."""
        tables = [dict(table) for table in self.cohort.account.tables]  # the traits' come first
        for name, (number, _), verdict in zip(self.names, self.cells, verdicts, strict=True):
            if verdict.left_out:
                tables[number].setdefault("one_sex", {})[name] = verdict.left_out
        return tables
