"""A source's tests, laid out by the matched variants, a trait at a time to stay in cache."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.meta.matching import Found
from manygwas.analyses.meta.pooling import Tests
from manygwas.analyses.meta.sources import Piece, Source

Term = Mapping[str, Any]  # a row of TERM_SCHEMA
Column = tuple[int, str, int]  # of a tile: its panel, array, and trait or pattern
Columns = dict[Column, np.ndarray]
NO_TEST = np.full(1, np.nan, np.float32)


class SourceReader:
    def __init__(self, source: Source, folder: Path, terms: Sequence[Term]) -> None:
        """`terms` are those of the traits that will be asked for."""
        self.source, self.folder = source, folder
        self.terms = {(term["place"], term["cohort"]): term for term in terms}
        self._last: tuple[int, Columns] = (-1, {})  # the next part usually begins in that piece

    def variants(
        self, chromosomes: list[str], start: int, stop: int, renamed: Mapping[str, str]
    ) -> pa.Table:
        """Those in a window, as `match` takes them."""
        tables, wanted = [], {name: number for number, name in enumerate(chromosomes)}
        wanted |= {old: wanted[new] for old, new in renamed.items() if new in wanted}
        for number, piece in enumerate(self.source.pieces):
            spans = (ends for chrom, ends in piece.extents.items() if chrom in wanted)
            if not any(first < stop and last >= start for first, last in spans):
                continue
            table = piece.variants(self.folder)
            contig = pa.array(wanted.values()).take(
                pc.index_in(table["chrom"], pa.array(wanted.keys()))
            )
            table = table.set_column(0, "chrom", pa.array(chromosomes).take(contig))
            table = table.append_column("contig", contig)
            table = table.filter(
                pc.field("contig").is_valid()
                & (pc.field("pos") >= start)
                & (pc.field("pos") < stop)
            )
            table = table.append_column("eaf", [self._frequencies(piece, table["row"].to_numpy())])
            tables.append(table.append_column("piece", [np.full(len(table), number, np.int32)]))
        return pa.concat_tables(tables) if tables else pa.table({})

    def _frequencies(self, piece: Piece, rows: np.ndarray) -> np.ndarray:
        """Those of its largest trait."""
        terms = [term for term in self.terms.values() if term["cohort"] == piece.cohort]
        if not terms:
            return NO_TEST.repeat(len(rows))
        term = max(terms, key=lambda term: term["n"])
        return self._read(piece, [term], ["eaf"])[self.column("eaf", term)][rows]

    def column(self, name: str, term: Term) -> Column:
        by_pattern = name == "genotype_ss" or (name == "eaf" and not self.source.is_by_test)
        return term["panel"], name, term["pattern" if by_pattern else "number"]

    def columns(self, number: int) -> Columns:
        if self._last[0] != number:
            self._last, piece = (-1, {}), self.source.pieces[number]
            terms = [term for term in self.terms.values() if term["cohort"] == piece.cohort]
            names = ["t", "se", "eaf", "n" if self.source.is_by_test else "genotype_ss"]
            self._last = number, self._read(piece, terms, names)
        return self._last[1]

    def _read(self, piece: Piece, terms: list[Term], names: list[str]) -> Columns:
        panels, found = defaultdict[int, list[Term]](list), {}
        for term in terms:
            panels[term["panel"]].append(term)
        for own in panels.values():
            columns = (self.column(name, term) for term in own for name in names)
            headings = {f"{one[1]}_{one[2]}": one for one in columns}
            store, tile = piece.tile(self.folder, own[0])
            table = store.read(tile, sorted(headings))
            for heading, column in zip(table.column_names, table.columns, strict=True):
                found[headings[heading]] = column.to_numpy()
        return found


class Aligned:
    """A source on one part."""

    def __init__(self, reader: SourceReader, found: Found, slots: range) -> None:
        own = slice(*np.searchsorted(found.slot, [slots.start, slots.stop]))
        places, pieces, rows = found.slot[own] - slots.start, found.piece[own], found.row[own]
        self.reader, self.sign = reader, np.ones(len(slots), np.float32)
        self.sign[places] = found.sign[own]
        self.turned = (self.sign < 0).astype(np.float32)
        # The runs of its pieces are laid end to end, and then comes NO_TEST.
        self.runs: list[tuple[int, int, Columns]] = []  # cohort, length, and columns
        self.index, length = np.full(len(slots), -1), 0
        for piece in np.unique(pieces).tolist():
            wanted, columns = rows[pieces == piece], reader.columns(piece)
            first, count = wanted.min(), int(np.ptp(wanted)) + 1
            if count <= 2 * len(wanted) and 8 * len(wanted) > len(slots):
                within, run = (
                    wanted - first,
                    {k: v[first : first + count] for k, v in columns.items()},
                )
            else:  # copied, or an unsorted store's pieces would all stay in memory
                count = len(wanted)
                within, run = np.arange(count), {k: v[wanted] for k, v in columns.items()}
            self.index[places[pieces == piece]] = length + within
            self.runs.append((reader.source.pieces[piece].cohort, count, run))
            length += count
        self.index[self.index < 0] = length
        self._has_se = any(name == "se" for _, _, run in self.runs for _, name, _ in run)
        self._kept: dict[str, tuple[list[Any], np.ndarray]] = {}  # traits share most of these

    def fill(self, place: int, tests: Tests) -> bool:
        """Gives whether it has the trait here."""
        study = self.reader.source.study
        terms = [self.reader.terms.get((place, cohort)) for cohort, _, _ in self.runs]
        if (t := self._gathered("t", terms)) is None:
            return False
        t = np.multiply(t, self.sign, out=tests.t[study])
        se, root = self._gathered("se", terms) if self._has_se else None, tests.root[study]
        factor = self._constant("factor", terms)
        if (squares := self._gathered("genotype_ss", terms)) is not None:
            np.square(t, out=root)
            root += (df := self._constant("df", terms))
            root *= squares
            np.sqrt(root, out=root)
            root /= factor * np.sqrt(df)
        if se is not None:
            np.divide(1 / factor, se, out=root, where=squares is None or ~np.isnan(se))
            tests.has_gaps = True
        tests.eaf[study] = self._gathered("eaf", terms)
        n = self._gathered("n", terms) if self.reader.source.is_by_test else None
        tests.n[study] = self._constant("n", terms) if n is None else np.fmax(n, 0)
        smallest = min(filter(None, terms), key=lambda term: term["df"])
        tests.df[study], tests.case_share[study] = smallest["df"], smallest["case_share"]
        return True

    def _gathered(self, name: str, terms: list[Term | None]) -> np.ndarray | None:
        keys = [self.reader.column(name, term) if term else None for term in terms]
        if (kept := self._kept.get(name)) and kept[0] == keys:
            return kept[1]
        runs = [
            run.get(key) if key else None for key, (_, _, run) in zip(keys, self.runs, strict=True)
        ]
        if all(run is None for run in runs):
            return None
        values = self._laid_out([NO_TEST if run is None else run for run in runs])
        if name == "eaf":
            values *= self.sign
            values += self.turned
        self._kept[name] = keys, values
        return values

    def _constant(self, name: str, terms: list[Term | None]) -> np.ndarray | np.float32:
        if len(values := {term[name] for term in terms if term}) == 1:
            return np.float32(values.pop())
        return np.nan_to_num(
            self._laid_out([np.full(1, term[name] if term else 1) for term in terms]), nan=1
        )

    def _laid_out(self, runs: list[np.ndarray]) -> np.ndarray:
        whole = [
            run if len(run) == count else run.repeat(count)
            for run, (_, count, _) in zip(runs, self.runs, strict=True)
        ]
        return np.concatenate([*whole, NO_TEST], dtype=np.float32).take(self.index, mode="wrap")


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def tests_of(place: int, sources: Sequence[Aligned | None], studies: int, variants: int) -> Tests:
    """A source may be named several times, and is None if it has no variant in the shard."""
    tests = Tests.empty(studies, variants)
    filled = {one.reader.source.study for one in set(sources) if one and one.fill(place, tests)}
    for study in set(range(studies)) - filled:
        tests.leave_out(study)
    return tests
