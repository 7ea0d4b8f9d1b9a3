"""Long tables of measurements: a person, a trait and a value."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from manygwas.cohort.long.base import LongTraits, Setting
from manygwas.cohort.trait_table import TraitTable
from manygwas.errors import InputError
from manygwas.tables.ids import SampleIds
from manygwas.tables.long import Label, Labels, LongFile, Run
from manygwas.tables.pivot import Pivot


class Values(LongTraits):
    """Its traits are in order of their first rows."""

    REPEATS: ClassVar[str] = "stop"

    def __init__(self, files: Sequence[LongFile], setting: Setting) -> None:
        super().__init__(files, setting)
        self.pivot, self.repeats = Pivot(setting.spool.parent), self.given.repeats or self.REPEATS
        self._number_of = Labels(("trait",), self._trait)
        self._unit_of = Labels(("trait", "unit"), self._unit)
        self._units: dict[str, str] = {}
        self._differed = 0

    def read(self) -> TraitTable:
        with closing(self.pivot):
            return super().read()

    def add(self, run: Run) -> None:
        sources, traits = self.source_of(run), self._number_of(run)
        values = run.values(traits >= 0)
        rows = self.keep(sources, {"not_selected": traits < 0, "no_value": np.isnan(values)})
        if "unit" in run.cells:  # only of values that are used
            self._unit_of(run.take(rows))
        self.pivot.add(sources[rows], traits[rows], values[rows])

    def finish(self) -> TraitTable:
        names = [name for (name,) in self.traits]
        return self.table(*self.samples(self.linked()), names, np.ones(len(names), bool))

    def table(
        self, samples: SampleIds, sample_of: np.ndarray, names: list[str], wanted: np.ndarray
    ) -> TraitTable:
        """`names` are those of the `wanted` traits."""
        settle = partial(self._settle, samples, names)
        pieces = self.pivot.rectangles(sample_of, len(samples.ids), wanted, settle)
        table = TraitTable.of(pieces, samples, names, self.setting.spool, self.given.binary)
        self.dropped["repeat"] += self.pivot.repeats
        used = "mean" if self.repeats == "mean" else "first"
        note = (
            f"{self._differed:,} value(s) are the {used} of a person's repeats, which differ. "
            "phenotypes.repeats has the choices."
        )
        return replace(table, notes=[note] * bool(self._differed))

    def _trait(self, label: Label, run: Run, row: int) -> int:
        if not label[0]:
            raise run.refusal(row, "trait", "no trait is named. Name it, or delete the row.")
        return self.trait_number(label) if self.setting.selection.takes(label[0]) else -1

    def _unit(self, label: Label, run: Run, row: int) -> int:
        name, unit = label
        if not run.file.numbers.is_missing(unit):
            first = self._units.setdefault(name, unit)
            if first.casefold() != unit.casefold():
                raise run.refusal(
                    row,
                    "unit",
                    f"'{name}' is in '{unit}' here, and in '{first}' before. Convert it to one "
                    "unit, or leave it out with phenotypes.traits.",
                )
        return 0

    def _settle(
        self, samples: SampleIds, names: list[str], cells: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # Sorted by value, a mean does not depend on the order of the rows.
        by_file = self.repeats == "first"
        order = cells.argsort(kind="stable") if by_file else np.lexsort((values, cells))
        cells, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
        values = values[order]
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        self._differed += int((differs := low != high).sum())
        if self.repeats == "stop" and differs.any():
            trait, sample = divmod(cells[at := differs.argmax()], len(samples.ids))
            raise InputError(
                f"{self.path}: sample '{samples.ids[sample]}' has {counts[at]} values of "
                f"'{names[trait]}', from {low[at]:g} to {high[at]:g}. If they measure one thing, "
                "set phenotypes.repeats: mean, or phenotypes.repeats: first for the first in the "
                "file. If not, as for two tissues, give each a trait name of its own."
            )
        means = np.add.reduceat(values, starts) / counts
        return cells, values[starts] if by_file else np.where(differs, means, low)
