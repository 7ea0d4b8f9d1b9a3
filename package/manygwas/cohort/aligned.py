"""One list of analysed samples, as alignment leaves it for the later rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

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

    def where(self, kept: np.ndarray) -> "AlignedSamples":
        arrays = [field.name for field in fields(self) if field.name != "source"]
        return replace(self, **{name: getattr(self, name)[..., kept] for name in arrays})

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """(FID, IID)"""
        return list(zip(self.families.tolist(), self.ids.tolist(), strict=True))

    @staticmethod
    def union(lists: Sequence["AlignedSamples"]) -> SampleIds:
        """Everyone once. As in matching, the FID counts only where some list repeats the IID."""
        counts = [Counter(samples.ids.tolist()) for samples in lists]
        repeated = {name for found in counts for name, count in found.items() if count > 1}
        keys = {key if key[1] in repeated else key[1]: key for one in lists for key in one.keys}
        families, ids = (list(column) for column in zip(*keys.values(), strict=True))
        return SampleIds(Path(lists[0].source), "sample", ids, list(range(len(ids))), families)
