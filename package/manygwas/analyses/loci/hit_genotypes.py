"""The genotypes of hit variants, each decoded once and kept while it is needed."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from manygwas.analyses.loci.layout import LociLayout
from manygwas.analyses.loci.linkage import Dosages, HardCalls
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import Reader

DECODED_CALLS = 2**23
COMPARED_BYTES = 2**22
RESIDUAL_BYTES = 2**29


class HitGenotypes(ExitStack):
    """Variants are named by their row in `variants`. Their genotypes wait in a nameless file, as
    one window of a large cohort can outgrow the memory; the page cache holds what fits."""

    def __init__(
        self, layout: LociLayout, index: Sequence[IndexedFile], chrom: str, variants: pa.Table
    ) -> None:
        super().__init__()
        self.files, self.records, self.alleles = (
            variants[name].to_numpy() for name in ("file", "record", "allele")
        )
        self.layout, self.index = layout, index
        self.cohorts = variants["cohort"].to_numpy()
        self.columns, males = _common_samples(layout, np.unique(self.cohorts).tolist())
        self.samples = len(males)
        self.measure: Dosages | HardCalls = HardCalls(males & (chrom == "X"))
        if any(file.has_dosages for file in index if chrom in file.chromosomes):
            self.measure = Dosages(self.samples)
        self.scratch = self.enter_context(tempfile.TemporaryFile(dir=layout.private))  # noqa: SIM115
        self.readers: dict[int, Reader] = {}
        self.slots = np.full(len(variants), -1)
        self.free: list[int] = []
        self.allotted = self.released = 0
        self.basis = cache(lambda cohort: layout.cohort(cohort).covariates().basis)
        self.residual = lru_cache(max(64, RESIDUAL_BYTES // (4 * self.samples)))(self._residual)
        self.callback(self.residual.cache_clear)
        self.callback(self.basis.cache_clear)

    def r(self, variant: int, other: int) -> float:
        """Of the dosages as the scan has them: missing calls at the mean, and no covariates."""
        return float(np.einsum("i,i", self.residual(variant), self.residual(other)))

    def r2(self, variant: int, others: np.ndarray) -> np.ndarray:
        self._decode(np.append(others, variant))
        one = self._load(np.array([variant]))[0]
        step = max(4, COMPARED_BYTES // one.nbytes)
        runs = (others[start : start + step] for start in range(0, len(others), step))
        return self.measure.r2(
            np.concatenate([self.measure.sums(one, self._load(r)) for r in runs])
        )

    def release_before(self, variant: int) -> None:
        slots = self.slots[self.released : variant]
        self.free += slots[slots >= 0].tolist()
        slots[:] = -1
        self.released = variant

    def _residual(self, variant: int) -> np.ndarray:
        cohort, row = int(self.cohorts[variant]), np.zeros(self.samples, np.float32)
        reader, basis = self._reader(int(self.files[variant]), cohort), self.basis(cohort)
        block = reader.read(self.records[[variant]], self.alleles[[variant]])
        [values] = block.dosages(np.arange(1))
        values = np.nan_to_num(values - np.nanmean(values))
        values -= (basis @ values) @ basis
        row[self.columns[cohort]] = values / np.linalg.norm(values)
        return row

    def _load(self, variants: np.ndarray) -> np.ndarray:
        rows = np.empty((len(variants), *self.measure.blank.shape), self.measure.blank.dtype)
        for row, slot in zip(rows, self.slots[variants].tolist(), strict=True):
            self.scratch.seek(slot * row.nbytes)
            self.scratch.readinto(row.data)
        return rows

    def _decode(self, variants: np.ndarray) -> None:
        if not len(wanted := variants[self.slots[variants] < 0]):
            return
        wanted = wanted[np.lexsort((self.alleles[wanted], self.records[wanted]))]
        step = max(1, DECODED_CALLS // self.samples)
        for file in np.unique(self.files[wanted]).tolist():
            in_file = wanted[self.files[wanted] == file]
            cohort = int(self.cohorts[in_file[0]])
            for start in range(0, len(in_file), step):
                run = in_file[start : start + step]
                block = self._reader(file, cohort).read(self.records[run], self.alleles[run])
                rows = self.measure.encode(block, self.columns[cohort])
                for variant, row in zip(run.tolist(), rows, strict=True):
                    self._keep(variant, row)

    def _keep(self, variant: int, row: np.ndarray) -> None:
        if not self.free:
            self.free.append(self.allotted)
            self.allotted += 1
        self.slots[variant] = slot = self.free.pop()
        self.scratch.seek(slot * row.nbytes)
        self.scratch.write(row.data)

    def _reader(self, file: int, cohort: int) -> Reader:
        if file not in self.readers:
            positions = self.layout.cohort(cohort).positions()
            reader = self.index[file].reader(positions)
            self.readers[file] = self.enter_context(closing(reader))
        return self.readers[file]


def _common_samples(
    layout: LociLayout, cohorts: list[int]
) -> tuple[dict[int, np.ndarray | slice], np.ndarray]:
    """Where each cohort's samples lie among those of all, and which of all are male."""
    males = {cohort: layout.cohort(cohort).haploid("X") for cohort in cohorts}
    if len(cohorts) == 1:
        return {cohorts[0]: slice(None)}, males[cohorts[0]]
    places: dict[bytes, int] = {}
    columns: dict[int, np.ndarray | slice] = {}
    lists = [layout.cohort(n).samples.read_bytes().splitlines()[1:] for n in cohorts]
    # Not every format has families, so they count only where an IID is not enough.
    ids = [[line.partition(b"\t")[2] for line in lines] for lines in lists]
    distinct = all(len(set(names)) == len(names) for names in ids)
    for cohort, names in zip(cohorts, ids if distinct else lists, strict=True):
        columns[cohort] = np.array([places.setdefault(name, len(places)) for name in names])
    male = np.zeros(len(places), bool)
    for cohort in cohorts:
        male[columns[cohort]] |= males[cohort]
    return columns, male
