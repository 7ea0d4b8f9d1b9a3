"""Writing a part of a converted file, variant by variant."""

import math
from array import array
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.genotypes.converted.folder import Folder, Ploidy
from manygwas.genotypes.converted.pgen_writer import PgenWriter
from manygwas.genotypes.source import VARIANT_SCHEMA

ROUNDING = 0.005  # how far printing may leave a dosage outside its range
GROUP_VARIANTS = 2**14


class Writer(ExitStack):
    def __init__(self, folder: Folder, part: int, samples: int, first_variant: int) -> None:
        super().__init__()
        folder.root.mkdir(parents=True, exist_ok=True)
        self._arrays, self.variants = folder.arrays(part), first_variant
        self._pgen = PgenWriter(folder.genotypes(part), samples)
        self.callback(self._pgen.close)
        self._table = self.enter_context(pq.ParquetWriter(folder.variants(part), VARIANT_SCHEMA))
        self._labels: list[tuple[str, int, str, str, str]] = []
        self._ploidy, self._quality = array("B"), array("f")

    def add(
        self,
        labels: tuple[str, int, str, str, str],
        values: np.ndarray,
        haploid: np.ndarray | None = None,
        quality: float = math.nan,
    ) -> None:
        self._pgen.add(values)
        self._labels.append(labels)
        self._quality.append(quality)
        if haploid is None:
            self._ploidy.append(Ploidy.DIPLOID)
        else:
            self._ploidy.append(Ploidy.HAPLOID if (haploid | (values < 0)).all() else Ploidy.MIXED)
        self.variants += 1
        if len(self._labels) == GROUP_VARIANTS:
            self._write_labels()

    def finish(self, counts: np.ndarray) -> None:
        if self._labels:
            self._write_labels()
        self._pgen.finish()
        ploidy, quality = np.asarray(self._ploidy), np.asarray(self._quality, "<f4")
        np.savez(self._arrays, ploidy=ploidy, quality=quality, counts=counts)

    def _write_labels(self) -> None:
        records = np.arange(self.variants - len(self._labels), self.variants)
        columns = [*zip(*self._labels, strict=True), records, np.ones(len(records), np.int16)]
        self._table.write_table(pa.table(columns, schema=VARIANT_SCHEMA))
        self._labels = []
