"""The combined tests of a panel of traits on a part."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa

from manygwas.compute.filters import Keep
from manygwas.compute.statistics import NORMAL, t_cut
from manygwas.store.tiles import result_table

SLACK = 0.998  # a compact store's t may be rounded to just under a hit's


@cache
def cut(p: float, df: int = NORMAL) -> float:
    return float(t_cut(p, np.array([df]))[0])


class Tile:
    def __init__(
        self, variants: pa.Table, places: np.ndarray, traits: pa.Table, studies: int
    ) -> None:
        self.variants, self.places, self.studies = variants, places, studies
        self.scale, self.cases = traits["scale"].to_numpy(), traits["cases"].to_numpy()
        self.arrays: dict[str, np.ndarray] = {}  # each is (traits, variants)

    def put(self, row: int, pooled: Mapping[str, np.ndarray]) -> None:
        for name, values in pooled.items():
            if not row:
                self.arrays[name] = np.empty((len(self.places), len(values)), values.dtype)
            self.arrays[name][row] = values

    def tests(self, rows: np.ndarray, columns: np.ndarray) -> pa.Table:
        """As users see them, with `variant` and `trait` as numbers."""
        values = {name: array[rows, columns] for name, array in self.arrays.items()}
        values |= {"df": np.full(len(rows), NORMAL), "scale": self.scale[rows]}
        labels, values["n"] = self.variants.take(columns), values["n"].astype(np.int64)
        table = result_table(labels, values, studies=self.studies)
        return table.add_column(0, "trait", [self.places[rows]]).add_column(
            0, "variant", labels["variant"]
        )

    def hits(self, keep: Keep, peaks: np.ndarray) -> pa.Table:
        """With each trait's `top_k` best. `peaks` has each one's largest |t|."""
        least = np.full((len(peaks), 1), cut(keep.hit_p), np.float32)
        rows = np.flatnonzero((peaks >= least[:, 0]) | bool(keep.top_k))
        size = np.abs(self.arrays["t"][rows])
        if top := min(keep.top_k, size.shape[1]):
            least = np.minimum(least, np.partition(np.fmax(size, -1), -top)[:, [-top]])
        chosen, columns = np.nonzero(size >= least[rows])
        table = self.tests(rows[chosen], columns)
        hit = table["neg_log10_p"].to_numpy() >= -np.log10(keep.hit_p)
        table = table.append_column("hit", [hit])
        return table if keep.top_k else table.filter(hit)
