"""Where computed components are kept, and how they become covariates."""

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Components
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.covariates import Covariate
from manygwas.config import Config
from manygwas.system.files import read_json
from manygwas.tables.ids import SampleIds
from manygwas.tables.tsv import write_tsv


class StoredComponents:
    """Of one kind: "genotype" or "trait"."""

    def __init__(self, layout: PrepareLayout, kind: str) -> None:
        self.layout, self.kind, self.key = layout, kind, f"{kind}_pcs"
        self.table = layout.prep.with_name(f"{self.key}.tsv")
        self.array = self.table.with_suffix(".npy")  # (components, everyone), or NaN
        self.fitted = self.table.with_suffix(".samples.txt")
        self.variants = self.table.with_suffix(".variants.txt")
        self.record = layout.root / "components" / f"{self.key}.json"  # on no individual

    def save(self, scores: np.ndarray, everyone: SampleIds) -> None:
        """The covariates are the table's digits, so that giving the table repeats every bit."""
        held = np.flatnonzero(~np.isnan(scores[0]))
        digits = [pa.array(row[held].astype(np.float32)).cast(pa.string()) for row in scores]
        columns = {"IID": pa.array(everyone.ids).take(held)}
        if len(set(everyone.ids)) < len(everyone.ids):
            columns = {"FID": pa.array(everyone.families).take(held)} | columns
        columns |= {f"PC{number}": column for number, column in enumerate(digits, 1)}
        write_tsv(self.table, [pa.table(columns)], for_programs=True)
        written = np.full(scores.shape, np.nan)
        written[:, held] = [column.cast(pa.float64()).to_numpy() for column in digits]
        np.save(self.array, written)

    def about(self) -> Components:
        return read_json(self.record, Components)

    def scores(self, samples: AlignedSamples) -> np.ndarray:
        return np.load(self.array)[:, samples.numbers_among(self.layout.everyone())]

    def covariates(self, samples: AlignedSamples) -> list[Covariate]:
        return [
            Covariate(f"{self.kind}_PC{number}", f"covariates.{self.key}", values, None)
            for number, values in enumerate(self.scores(samples), 1)
        ]


def computed(layout: PrepareLayout, config: Config) -> list[StoredComponents]:
    """Those that this run has."""
    kinds = (StoredComponents(layout, kind) for kind in ("genotype", "trait"))
    return [one for one in kinds if getattr(config.covariates, one.key)]
