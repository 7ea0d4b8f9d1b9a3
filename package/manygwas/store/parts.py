"""The parts of a finished store, which every reader goes through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from manygwas.store.tiles import Store


@dataclass(frozen=True)
class Part:
    shard: str
    part: int
    key: str  # the shard's
    cohort: int

    def read(self, folder: Path, columns: Sequence[str]) -> pa.Table:
        """Of its variants. `folder` is the store's."""
        store = Store(folder, self.key)
        return store.read(store.variants(self.shard, self.part), columns)

    def tile(self, folder: Path, entry: Mapping[str, Any]) -> tuple[Store, Path]:
        """That of a trait, by its row in the store's table."""
        store = Store(folder, self.key).of_panel(entry.get("key"))
        return store, store.tile(self.shard, self.part, entry["panel"])


def parts_of(shards: Sequence[Mapping[str, Any]]) -> list[Part]:
    """`shards` are run.json's."""
    return [
        Part(shard["name"], part, shard["key"], shard["cohort"])
        for shard in shards
        for part in range(shard["parts"])
    ]
