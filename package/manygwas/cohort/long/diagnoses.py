"""Long tables of diagnoses. Whoever has a trait's code is a case, and everyone else a control."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from manygwas.cohort.long.base import LongTraits, Setting
from manygwas.cohort.long.codes import Code, CodeMap, Prefixes
from manygwas.cohort.trait_table import TraitTable
from manygwas.errors import InputError, a_few
from manygwas.tables.long import Label, Labels, LongFile, Run
from manygwas.tables.pivot import block_traits
from manygwas.tables.table import Rectangle

REASONS = NO_CODE, NOT_IN_MAP, NOT_SELECTED = -1, -2, -3


class Diagnoses(LongTraits):
    """Its traits are in order of their names."""

    def __init__(self, files: Sequence[LongFile], setting: Setting) -> None:
        super().__init__(files, setting)
        path = self.given.code_map
        self.codes = CodeMap(Path(path)) if path else Prefixes(self.given.code_prefix)
        # By file, since a heading may state the codes' version.
        self._code_of = {file: Labels(("code", "icd9", "system"), self._code) for file in files}
        self._takes: dict[str, bool] = {}
        self._traits_of: list[list[int]] = []  # by code
        self._pairs: list[np.ndarray] = []  # by run: a code in the high half, a source in the low
        self._unmapped: list[str] = []

    def add(self, run: Run) -> None:
        sources, codes = self.source_of(run), self._code_of[run.file](run)
        names = ("no_code", "not_in_code_map", "not_selected")
        rows = self.keep(sources, {n: codes == why for n, why in zip(names, REASONS, strict=True)})
        self._pairs.append(np.unique(codes[rows].astype(np.int64) << 32 | sources[rows]))

    def finish(self) -> TraitTable:
        if self._unmapped and not self._takes:
            raise InputError(
                f"phenotypes.code_map: {self.given.code_map} has none of the codes in {self.path}, "
                f"which look like {a_few(self._unmapped)}. Check that they are of one system."
            )
        linked = self.linked()
        # Those whom a link lacks could not be found among the records, so they are no controls.
        samples, sample_of = self.samples(linked, (linked or {}).values())
        names = sorted(name for (name,) in self.traits)
        pieces = self._rectangles(names, sample_of, len(samples.ids) + (linked is None))
        table = TraitTable.of(pieces, samples, names, self.setting.spool, ["*"])
        sexes = {name: self.codes.sexes[name] for name in names if name in self.codes.sexes}
        return replace(table, covers_everyone=linked is None, sexes=sexes)

    def _code(self, label: Label, run: Run, row: int) -> int:
        cells = dict(zip(("code", "icd9"), label, strict=False))
        cells = {
            role: cell for role, cell in cells.items() if not run.file.numbers.is_missing(cell)
        }
        names = set[str]()
        for role, cell in cells.items():
            try:
                code = Code.of(cell, run.file.headings[role], label[2])
            except ValueError as problem:
                raise run.refusal(row, role, str(problem)) from None
            names.update(self.codes.traits(code, cell))
        if not names:
            self._unmapped += cells.values()
            return NOT_IN_MAP if cells else NO_CODE
        for name in sorted(names - self._takes.keys()):
            self._takes[name] = self.setting.selection.takes(name)
        if not (traits := [self.trait_number((name,)) for name in names if self._takes[name]]):
            return NOT_SELECTED
        self._traits_of.append(traits)
        return len(self._traits_of) - 1

    def _rectangles(
        self, names: list[str], sample_of: np.ndarray, width: int
    ) -> Iterator[Rectangle]:
        pairs = np.concatenate(self._pairs)
        self._pairs.clear()
        pairs.sort()
        starts = np.searchsorted(pairs, np.arange(len(self._traits_of) + 1) << 32)
        codes_of, by_number = {name: list[int]() for name in names}, self.traits
        for code, traits in enumerate(self._traits_of):
            for trait in traits:
                codes_of[by_number[trait][0]].append(code)
        for top in range(0, len(names), height := block_traits(width)):
            block = np.zeros((len(names[top : top + height]), width))
            for row, name in zip(block, names[top : top + height], strict=True):
                for code in codes_of[name]:
                    cases = sample_of[pairs[starts[code] : starts[code + 1]] & 0xFFFFFFFF]
                    row[cases[cases >= 0]] = 1
            yield Rectangle(top, 0, block)
