"""The effective N of a mixed model's tests: that at which a plain regression has their power.

The other chromosomes' effects are no longer noise, which raises it, and relatives lower it. With
v = g'P g, it is n v / g'g for a quantitative trait of variance 1. A binary trait's score moves by
v / w for a change in risk, where w is the mean of the null model's weights, so its effective N is
n (v / g'g) w0 / w^2, where w0 is that mean without the random effect.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from manygwas.compute.statistics import NORMAL
from manygwas.config.study import Mixed
from manygwas.errors import InputError, a_few
from manygwas.store.parts import Part, parts_of
from manygwas.store.tiles import Store

COMMON = 0.01  # rarer variants have a variance ratio of their own


def gains_by_test(
    entry: Mapping[str, Any], shard: Mapping[str, Any], stored: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Effective N over n. `entry` is the trait's row of the store's table."""
    t, se, squares = (stored[key].astype(float) for key in ("t", "se", "genotype_ss"))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = 1 / (se * se * squares)
    ratio[~(np.abs(stored["eaf"] - 0.5) <= 0.5 - COMMON)] = np.nan
    if entry["df"] != NORMAL:  # se is of what the variant leaves, and v is the null model's
        return ratio * entry["df"] / (entry["df"] + t * t)
    if "gains" not in entry:
        raise InputError(
            f"The effective N of '{entry['trait']}' needs figures of its null model that stores "
            "before format 3 lack. Run the workflow again, or choose another format."
        )
    return ratio * dict(entry["gains"])[shard["left_out"]]


def require_counted(run: Mapping[str, Any]) -> None:
    """That a meta-analysis's tests have the power of their n, times their trait's `gain`."""
    if run["config"]["meta"]["method"] == "random":
        raise InputError(
            "Tests under random effects have less power than their n, and would give too low an "
            "h2. Set `meta.method: fixed`."
        )
    if mixed := run["mixed_studies"]:
        raise InputError(
            f"The tests of {a_few(mixed)} are from a mixed model, so the meta-analysis has another "
            "power than its n, and would give a wrong h2. Export it as gwas-ssf, and name those "
            "files in cross_trait.sumstats with each trait's `variance`, from which N then follows."
        )


class ExportGains:
    """A trait's effective N over its n, by chromosome."""

    def __init__(self, folder: Path, run: Mapping[str, Any]) -> None:
        settings = Mixed.model_validate(run["config"]["mixed"])
        if settings.kind == "given":
            raise InputError(
                f"{folder} was run with a dense matrix in mixed.kinship, which leaves no "
                "chromosome out, and from such tests ldsc finds an h2 near 0. Run it again with "
                "mixed.kinship: dense, or choose another format."
            )
        if settings.kind == "dense" and not settings.loco:
            raise InputError(
                f"{folder} was run with mixed.loco: false, and from such tests ldsc finds an h2 "
                "near 0. Run it again with mixed.loco: true, or choose another format."
            )
        self.store, self.shards = Store(folder / "store", run["run_key"]), run["shards"]
        rows = self.store.read(self.store.traits).to_pylist()
        self.entries = {(entry["trait"], entry["cohort"]): entry for entry in rows}

    def __call__(self, trait: str) -> dict[str, float]:
        gains = pd.concat(
            self._of(entry, shard, part)
            for shard in self.shards
            if (entry := self.entries.get((trait, shard["cohort"])))
            for part in parts_of([shard])
        )
        return gains[np.isfinite(gains)].groupby(level=0).median().to_dict()

    def _of(self, entry: dict[str, Any], shard: dict[str, Any], part: Part) -> pd.Series:
        store, tile = part.tile(self.store.folder, entry)
        stored = store.read_tile(tile, [entry["number"]], [entry["pattern"]])
        gains = gains_by_test(entry, shard, {name: rows[0] for name, rows in stored.items()})
        return pd.Series(gains, part.read(self.store.folder, ["chrom"])["chrom"].to_pandas())
