"""The N that ldsc needs beside a mixed model's tests, for `manygwas export`."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.cross_trait.mixed_n import Gains
from manygwas.errors import InputError
from manygwas.files import read_json
from manygwas.layout import Layout
from manygwas.results.store import Store

BY_TEST, BY_PATTERN = ("t", "se"), ("eaf", "genotype_ss")


class ExportGains:
    """A trait's effective N over its n, by chromosome."""

    def __init__(self, folder: Path) -> None:
        self.layout = layout = Layout(folder)
        self.run = read_json(layout.run)
        if not self.run["config"]["mixed"]["loco"]:
            raise InputError(
                f"{folder} was run with mixed.loco: false, and from such tests ldsc finds an h2 "
                "near 0. Run it again with mixed.loco: true, or choose another format."
            )
        store = Store(layout.store, self.run["run_key"])
        rows = store.read(store.traits).to_pylist()
        self.entries = {(entry["trait"], entry["cohort"]): entry for entry in rows}

    @cached_property
    def _gains(self) -> Gains:
        return Gains(self.layout)

    def __call__(self, trait: str) -> dict[str, float]:
        found: dict[str, list[np.ndarray]] = defaultdict(list)
        for shard in self.run["shards"]:
            if entry := self.entries.get((trait, shard["cohort"])):
                found[shard["chrom"]] += [self._of(entry, shard, n) for n in range(shard["parts"])]
        joined = {chrom: np.hstack(parts) for chrom, parts in found.items()}
        known = {chrom: gains[np.isfinite(gains)] for chrom, gains in joined.items()}
        return {chrom: float(np.median(gains)) for chrom, gains in known.items() if len(gains)}

    def _of(self, entry: dict[str, Any], shard: dict[str, Any], part: int) -> np.ndarray:
        store = Store(self.layout.store, shard["key"])
        names = {key: f"{key}_{entry['number']}" for key in BY_TEST}
        names |= {key: f"{key}_{entry['pattern']}" for key in BY_PATTERN}
        tile = store.read(store.tile(shard["name"], part, entry["panel"]), list(names.values()))
        stored = {key: np.asarray(tile[name]) for key, name in names.items()}
        try:
            return self._gains.by_test(entry, shard["chrom"], stored)
        except FileNotFoundError as error:
            raise InputError(
                f"The effective N of '{entry['trait']}' needs its null model, and {error.filename} "
                "is gone. Export from the whole results folder, or choose another format."
            ) from None
