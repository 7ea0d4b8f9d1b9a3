"""What the kinds of long table share: whose each row is, and an account of every row."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from manygwas.cohort.link import Link, Person
from manygwas.cohort.trait_table import TraitTable
from manygwas.config import Phenotypes
from manygwas.errors import InputError
from manygwas.tables.ids import SampleIds
from manygwas.tables.long import Label, Labels, LongFile, Run
from manygwas.tables.table import MAX_TRAITS, Selection


@dataclass(frozen=True)
class Setting:
    given: Phenotypes
    selection: Selection
    genotyped: set[str]
    link: Link | None
    spool: Path


class LongTraits:
    """Files of one kind, as one table. A source is a distinct label of `SOURCE`."""

    SOURCE: ClassVar[tuple[str, ...]] = ("family", "id")

    def __init__(self, files: Sequence[LongFile], setting: Setting) -> None:
        self.files, self.setting, self.given = files, setting, setting.given
        self.path, self.rows, self.dropped = files[0].path, 0, Counter[str]()
        self.sources: list[Label] = []
        self.source_of = Labels(self.SOURCE, self._source)
        self.held = np.zeros(0, int)  # by source: its rows that are not yet dropped
        self._places: list[int] = []
        self._left_out: set[int] = set()
        self._traits: dict[Label, int] = {}

    def add(self, run: Run) -> None:
        raise NotImplementedError

    def finish(self) -> TraitTable:
        raise NotImplementedError

    def read(self) -> TraitTable:
        for file in self.files:
            for run in file.runs():
                self.rows += len(run.places)
                self.add(run)
        table = self.finish()
        account = {
            "kind": self.files[0].kind.value,
            "files": [{"path": str(file.path), "columns": file.headings} for file in self.files],
            "total": self.rows,
            "kept": self.rows - self.dropped.total(),
            "dropped": dict(self.dropped),
        }
        headings = self.files[0].headings
        id_columns = [headings[role] for role in ("family", "id") if role in headings]
        return replace(table, about=table.about | {"long": account}, id_columns=id_columns)

    def keep(self, sources: np.ndarray, reasons: dict[str, np.ndarray]) -> np.ndarray | slice:
        """The rows to which no reason applies. Each other counts under the first that does."""
        kept, left = np.ones(len(sources), bool), len(sources)
        for reason, applies in reasons.items():
            kept &= ~applies
            self.dropped[reason] += left - (left := int(np.count_nonzero(kept)))
        rows = slice(None) if left == len(sources) else np.flatnonzero(kept)
        held = np.bincount(sources[rows], minlength=len(self.sources))
        held[: len(self.held)] += self.held
        self.held = held
        return rows

    def drop_sources(self, which: np.ndarray, reason: str) -> None:
        self.dropped[reason] += int(self.held[which].sum())
        self.held[which] = 0
        self._left_out.update(np.flatnonzero(which).tolist())

    def trait_number(self, label: Label) -> int:
        if len(self._traits) > MAX_TRAITS:
            raise InputError(
                f"{self.path} has more than {MAX_TRAITS:,} traits, the limit for one table. Check "
                "phenotypes.trait_column, or select some with phenotypes.traits."
            )
        return self._traits.setdefault(label, len(self._traits))

    @property
    def traits(self) -> list[Label]:
        """In order of their numbers."""
        return list(self._traits)

    def linked(self) -> dict[str, Person] | None:
        link = self.setting.link
        ids = {source[1] for source in self.sources}
        return link.people(self.path, ids) if link and ids else None

    def samples(
        self, linked: dict[str, Person] | None, further: Iterable[Person] = ()
    ) -> tuple[SampleIds, np.ndarray]:
        """Each person once, and each source's row among them, or -1."""
        found = [
            (family, name) if linked is None else linked.get(name)
            for family, name, *_ in self.sources
        ]
        # As in matching, an FID counts only beside another: some of the files may have none.
        families: dict[str, set[str]] = {}
        for family, name in filter(None, found):
            families.setdefault(name, set()).update([family] if family else [])
        rows: dict[Person, int] = {}
        sample_of, places = np.full(len(found), -1), list[int]()
        for source, person in enumerate(found):
            if person and source not in self._left_out:
                if not person[0] and len(own := families[person[1]]) == 1:
                    person = min(own), person[1]
                sample_of[source] = rows.setdefault(person, len(rows))
                places += [self._places[source]] * (len(rows) - len(places))
        for person in further:
            rows.setdefault(person, len(rows))
        if linked is not None:
            self.drop_sources(sample_of < 0, "not_in_link")
        if not rows:
            raise InputError(f"{self.path} has no row of a participant. Check the export.")
        own_families, ids = map(list, zip(*rows, strict=True))
        places += [0] * (len(rows) - len(places))
        word, own_families = self.files[0].sheet.row_word, own_families * any(own_families)
        return SampleIds(self.path, word, ids, places, own_families), sample_of

    def _source(self, label: Label, run: Run, row: int) -> int:
        if not label[1]:
            raise run.refusal(row, "id", "there is no ID. Add it, or delete the row.")
        self.sources.append(label)
        self._places.append(int(run.places[row]))
        return len(self.sources) - 1
