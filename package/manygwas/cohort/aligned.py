"""One list of analysed samples, as alignment leaves it for the later rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from manygwas.cohort.matching import find_listed, split_joined_ids
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import open_source
from manygwas.tables.ids import SampleIds


@dataclass(frozen=True)
class AlignedSamples:
    """Each array has the samples along its last axis, in the order of the genotype file."""

    source: str
    positions: np.ndarray  # in the genotype file
    ids: np.ndarray
    families: np.ndarray  # "" where the file has none
    sexes: np.ndarray
    trait_rows: np.ndarray  # (trait tables, samples): the sample's row in each, or -1
    values_held: np.ndarray  # how many traits it has
    covariates: np.ndarray  # (covariates, samples): numbers, or indexes of levels

    def save(self, path: Path) -> None:
        np.savez(path, **{field.name: getattr(self, field.name) for field in fields(self)})

    @staticmethod
    def load(path: Path) -> "AlignedSamples":
        with np.load(path) as saved:
            arrays = dict(saved)
        return AlignedSamples(str(arrays.pop("source")), **arrays)

    def without(self, reasons: dict[str, np.ndarray]) -> tuple["AlignedSamples", dict[str, int]]:
        """Also counts those who are dropped, each under the first reason that applies."""
        kept, dropped = np.ones(len(self.ids), bool), {}
        for reason, applies in reasons.items():
            dropped[reason] = int((kept & applies).sum())
            kept &= ~applies
        arrays = [field.name for field in fields(self) if field.name != "source"]
        return replace(self, **{name: getattr(self, name)[..., kept] for name in arrays}), dropped

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """(FID, IID)"""
        return list(zip(self.families.tolist(), self.ids.tolist(), strict=True))

    @cached_property
    def listed(self) -> SampleIds:
        """As matching takes them."""
        return union([self])

    def places_in(self, file: IndexedFile) -> np.ndarray:
        """Each sample's place in a genotype file that may list other samples, or -1."""
        genotyped = open_source(file.file).samples()
        if str(genotyped.path) == self.source:
            return self.positions
        return find_listed(split_joined_ids(genotyped, [self.listed]), self.listed)

    def numbers_among(self, everyone: SampleIds) -> np.ndarray:
        """Each sample's number in a `union` that holds this list."""
        return find_listed(everyone, self.listed)


def union(lists: Sequence[AlignedSamples]) -> SampleIds:
    """Everyone once. As in matching, the FID counts only where some list repeats the IID."""
    counts = [Counter(samples.ids.tolist()) for samples in lists]
    repeated = {name for found in counts for name, count in found.items() if count > 1}
    keys = {key if key[1] in repeated else key[1]: key for one in lists for key in one.keys}
    families, ids = (list(column) for column in zip(*keys.values(), strict=True))
    return SampleIds(Path(lists[0].source), "sample", ids, list(range(len(ids))), families)
