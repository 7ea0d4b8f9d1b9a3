"""The rows that some regions' fits give, which are a part's tables."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.parts import table_of
from manygwas.analyses.fine_mapping.config import FineMapping
from manygwas.analyses.fine_mapping.fitting import Fitted
from manygwas.analyses.fine_mapping.regions import Region
from manygwas.analyses.fine_mapping.sharing import Member, Sharing
from manygwas.analyses.fine_mapping.signals import Signal
from manygwas.analyses.fine_mapping.tables import NO_SIGNAL, NO_VARIANTS, OK, SCHEMAS, TOP_REGIONS
from manygwas.compute.statistics import neg_log10_p
from manygwas.steps.job import Job

LEAST_PIP, HELD_ROWS = 0.001, 2**16
TOP_TRAITS = 3  # that are drawn


class Rows(ExitStack):
    def __init__(self, job: Job, names: list[str], stem: Path) -> None:
        super().__init__()
        self.names, self.settings = names, job.config.section(FineMapping)
        self.backend = job.worker.backend
        self._rows: dict[str, list[pa.Table]] = {name: [] for name in SCHEMAS}
        self._counts, self._plots = dict.fromkeys(SCHEMAS, 0), list[tuple[float, pa.Table]]()
        self._writers = {
            name: self.enter_context(pq.ParquetWriter(table_of(stem, name), schema))
            for name, schema in SCHEMAS.items()
        }

    def add_region(
        self, region: Region, status: str, signals: Sequence[Signal], fits: Sequence[Fitted]
    ) -> None:
        done = {one.signal.trait: one for one in fits}
        rows = [
            self._fit_row(region, one, done.get(one.trait))
            for one in sorted(signals, key=lambda one: one.trait)
            if region.traits is not None or one.status not in (NO_SIGNAL, NO_VARIANTS)
        ]
        self._add("fits", pa.Table.from_pylist(rows, SCHEMAS["fits"]))
        row = vars(region) | {"region": region.name, "n_variants": region.last - region.first}
        row |= {"loci": ";".join(map(str, region.loci)) or None, "status": status}
        row |= {"n_traits": len(fits), "n_sets": sum(len(one.sets) for one in fits)}
        self._add("regions", pa.Table.from_pylist([row], SCHEMAS["regions"]))

    def finish(self) -> None:
        self._rows["plots"] = [table for _, table in self._plots]
        for name in SCHEMAS:
            self._flush(name)

    def add_fits(self, region: Region, labels: pa.Table, fits: Sequence[Fitted]) -> None:
        for fit in fits:
            self._report(region, labels, fit)
        self._share(region, labels, fits)
        self._keep_plot(region, labels, fits)

    def _fit_row(self, region: Region, signal: Signal, fit: Fitted | None) -> dict[str, Any]:
        row = vars(signal) | {"trait": self.names[signal.trait], "region": region.name}
        if signal.t is not None:
            row["n_variants"] = int(np.isfinite(signal.t).sum())
        if fit:
            row["method"] = fit.signal.method  # a variant outside may have changed it
            row |= {"status": fit.status, "sweeps": fit.sweeps, "residual_variance": fit.noise}
            row |= {"n": fit.samples, "n_sets": len(fit.sets) if fit.status == OK else None}
        return row

    def _report(self, region: Region, labels: pa.Table, fit: Fitted) -> None:
        """A variant that is in two sets has a row for each."""
        if fit.status != OK:
            return
        names = {"trait": self.names[fit.signal.trait], "region": region.name}
        members = [one.members for one in fit.sets]
        inside = np.concatenate([np.zeros(0, int), *members])
        numbers = np.repeat(np.arange(1, len(members) + 1), list(map(len, members)))
        outside = np.setdiff1d(np.flatnonzero(fit.pip >= LEAST_PIP), inside)
        order = np.argsort(rows := np.r_[inside, outside], kind="stable")
        rows, sets = rows[order], np.r_[numbers, 0 * outside][order]
        columns = {"pip": fit.pip[rows], "set": pa.array(sets, mask=sets == 0)}
        self._add("variants", _table("variants", names, labels.take(rows), columns))
        best = np.array([one[0] for one in members], int)
        columns = {
            "set": np.arange(1, len(best) + 1),
            "size": list(map(len, members)),
            "purity": [one.purity for one in fit.sets],
            "pip": fit.pip[best],
            "log10_bf": [one.log_bf / np.log(10) for one in fit.sets],
        }
        self._add("sets", _table("sets", names, labels.take(best), columns))

    def _keep_plot(self, region: Region, labels: pa.Table, fits: Sequence[Fitted]) -> None:
        """Of the strongest traits, with the LD of the first one's best variant."""
        ranked = sorted(fits, key=lambda one: (one.r2 is None, -(one.signal.neg_log10_p or 0)))
        strength, r2 = ranked[0].signal.neg_log10_p or 0, ranked[0].r2
        if r2 is None or (len(self._plots) == TOP_REGIONS and strength <= self._plots[-1][0]):
            return
        tracks = []
        for fit in (one for one in ranked[:TOP_TRAITS] if one.status == OK):
            t = np.asarray(fit.signal.t)
            names = {"trait": self.names[fit.signal.trait], "region": region.name}
            sets, rows = np.zeros(len(t), int), np.flatnonzero(np.isfinite(t))
            for number in range(len(fit.sets), 0, -1):
                sets[fit.sets[number - 1].members] = number
            columns = {"neg_log10_p": neg_log10_p(t[rows], fit.signal.df), "r2": r2[rows]}
            columns |= {"pip": fit.pip[rows], "set": sets[rows]}
            tracks.append(_table("plots", names, labels.take(rows), columns))
        self._plots.append((strength, pa.concat_tables(tracks)))
        self._plots = sorted(self._plots, key=lambda one: -one[0])[:TOP_REGIONS]

    def _share(self, region: Region, labels: pa.Table, fits: Sequence[Fitted]) -> None:
        members = [
            Member(fit.signal.trait, number, own, tested)
            for fit in fits
            for tested in [np.isfinite(np.asarray(fit.signal.t))]
            for number, own in enumerate(fit.sets, 1)
        ]
        if not (self.settings.coloc and members):
            return
        sharing = Sharing(members, self.settings.min_h4, self.backend)
        traits = pa.array([self.names[one.trait] for one in members])
        numbers, name = np.array([one.number for one in members]), {"region": region.name}
        for first, second, values in sharing.pairs():
            columns = {"set1": numbers[first], "trait2": traits.take(second)}
            columns |= {"set2": numbers[second]} | {f"h{n}": values[:, n] for n in range(5)}
            labelled = pa.table({"trait1": traits.take(first)})
            self._add("coloc", _table("coloc", name, labelled, columns))
        for number, shared in enumerate(sharing.signals(), 1):
            own, h4 = zip(*shared.members, strict=True)
            z = [
                float(one.own.z[shared.variant]) if one.tested[shared.variant] else None
                for one in own
            ]
            columns = {"trait": [self.names[one.trait] for one in own], "h4": h4, "z": z}
            columns["set"] = [one.number for one in own]
            columns["direction"] = [None if one is None else "+-"[one < 0] for one in z]
            variant = labels.take([shared.variant] * len(own))
            self._add("signals", _table("signals", name | {"signal": number}, variant, columns))

    def _add(self, name: str, table: pa.Table) -> None:
        self._rows[name].append(table)
        self._counts[name] += len(table) + 64
        if self._counts[name] > HELD_ROWS:
            self._flush(name)

    def _flush(self, name: str) -> None:
        if self._rows[name]:
            self._writers[name].write_table(pa.concat_tables(self._rows[name]))
        self._rows[name], self._counts[name] = [], 0


def _table(name: str, same: dict[str, Any], labels: pa.Table, columns: dict[str, Any]) -> pa.Table:
    """`same` is what all rows have."""
    columns = {key: pa.repeat(value, len(labels)) for key, value in same.items()} | columns
    columns |= dict(zip(labels.column_names, labels.columns, strict=True))
    return pa.table([columns[key] for key in SCHEMAS[name].names], schema=SCHEMAS[name])
