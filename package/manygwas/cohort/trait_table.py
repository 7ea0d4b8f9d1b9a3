"""A table of traits once it is parsed, with its values on disk."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.cohort.covariates import Covariate
from manygwas.cohort.sentinels import may_hold_codes
from manygwas.compute.residuals import CACHE_VALUES
from manygwas.system.files import read_json
from manygwas.system.progress import Progress
from manygwas.system.threads import prefetched
from manygwas.tables.ids import SampleIds
from manygwas.tables.spool import Spool
from manygwas.tables.table import Rectangle, Selection

SAMPLED_TRAITS = 16


@dataclass(frozen=True)
class TraitTable:
    samples: SampleIds
    names: list[str]
    spool: Spool
    values_held: np.ndarray  # by sample
    binary: np.ndarray  # by trait
    suspect: np.ndarray  # by trait: whether it may hold a missing code
    about: dict[str, Any] = field(default_factory=dict)  # for its entry in qc.json
    id_columns: list[str] = field(default_factory=list)  # their headings
    offered: list[str] = field(default_factory=list)  # all of its names, selected or not
    # Of a long table:
    covers_everyone: bool = False  # one more row stands for all who have none
    covariates: list[Covariate] = field(default_factory=list)
    sexes: dict[str, tuple[str, float]] = field(default_factory=dict)  # as `OneSex.stated`
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(
        pieces: Iterator[Rectangle],
        samples: SampleIds,
        names: list[str],
        path: Path,
        binary: Sequence[str],
    ) -> "TraitTable":
        """Write the pieces to a spool at `path`. That may be what fills `samples` and `names`.
        `binary` are names or globs."""
        counts, suspects = list[tuple[int, np.ndarray]](), list[int]()

        def watched(parsed: Iterator[Rectangle]) -> Iterator[Rectangle]:
            for piece in parsed:
                values = piece.values
                counts.append((piece.first_sample, len(values) - np.isnan(values).sum(axis=0)))
                suspects.extend(piece.first_name + np.flatnonzero(may_hold_codes(values)))
                yield piece

        spool = Spool.write(path, watched(prefetched(pieces)))
        width = max([len(samples.ids), *(first + len(found) for first, found in counts)])
        held = np.zeros(width, int)
        for first, found in counts:
            held[first : first + len(found)] += found
        is_binary = np.array([*map(Selection(binary).takes, names)], bool)
        suspect = np.isin(np.arange(len(names)), suspects)
        return TraitTable(samples, names, spool, held, is_binary, suspect)

    def save(self) -> None:
        """Beside its spool."""
        self.spool.path.with_suffix(".json").write_text(json.dumps(self, default=_plain))

    @staticmethod
    def load(spool: Path) -> "TraitTable":
        saved = read_json(spool.with_suffix(".json"), TraitTable)
        return replace(
            saved,
            samples=replace(saved.samples, path=Path(saved.samples.path)),
            spool=replace(saved.spool, path=spool),
            values_held=np.array(saved.values_held, int),
            binary=np.array(saved.binary, bool),
            suspect=np.array(saved.suspect, bool),
            covariates=[replace(one, values=np.array(one.values)) for one in saved.covariates],
        )

    def rows_of(self, matched: np.ndarray) -> np.ndarray:
        """The rows of some samples, from their places among the IDs, or -1."""
        return np.where(matched < 0, len(self.samples.ids) if self.covers_everyone else -1, matched)

    def doubtful_traits(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Only these are read again."""
        wanted = np.flatnonzero(self.binary | self.suspect).tolist()
        height = max(1, 4 * CACHE_VALUES // len(self.samples.ids))
        progress = Progress("traits checked", len(wanted))
        for _, group in groupby(wanted, lambda trait: trait // height):
            run = list(group)
            block = self.spool.read(run[0], run[-1] + 1, rows)
            yield from ((trait, block[trait - run[0]]) for trait in run)
            progress.advance(len(run))

    def some_traits(self, rows: np.ndarray) -> np.ndarray:
        """A few from along the table, on the samples in `rows`."""
        count = min(len(self.names), SAMPLED_TRAITS)
        chosen = [number * len(self.names) // count for number in range(count)]
        return np.vstack(
            [np.zeros((0, len(rows))), *(self.spool.read(n, n + 1, rows) for n in chosen)]
        )

    def place(self, trait: int, rows: np.ndarray, sample: int) -> str:
        name = self.samples.ids[rows[sample]]
        return f"{self.samples.path}, trait '{self.names[trait]}', sample '{name}'"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Path) else vars(value)
