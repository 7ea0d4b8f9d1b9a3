"""Reading a finished results folder."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError, suggestion
from manygwas.files import read_json
from manygwas.layout import FORMAT_VERSION, Layout
from manygwas.results.store import BY_PATTERN, Store, result_table


class Results:
    """Needs only `run.json` and `store/`, wherever the folder has been moved."""

    def __init__(self, folder: Path) -> None:
        layout = Layout(folder)
        if not layout.run.is_file():
            raise InputError(
                f"{folder} holds no finished run: it has no run.json. Check the path; if a run "
                "failed or is under way there, let the same command finish it."
            )
        self._run = read_json(layout.run)
        if self._run["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in format {self._run['format_version']}, and this manygwas reads up "
                f"to {FORMAT_VERSION}. Upgrade manygwas."
            )
        self._store = Store(layout.store, self._run["run_key"])
        self._traits = self._store.read(self._store.traits)

    @property
    def traits(self) -> list[str]:
        """The names of the tested traits."""
        return pc.unique(self._traits.sort_by("number")["trait"]).to_pylist()

    def trait(self, name: str) -> pd.DataFrame:
        """A row for each variant that was tested against this trait, in file order."""
        entries = self._traits.filter(pc.equal(self._traits["trait"], str(name))).to_pylist()
        if not entries:
            raise InputError(
                f"'{name}' is not a tested trait of this run.{suggestion(str(name), self.traits)} "
                "traits.tsv gives each trait's status."
            )
        tables, numbers = [], []
        for entry in entries:
            t_column = f"t_{entry['number']}"
            columns = {f"{kind}_{entry['pattern']}": kind for kind in BY_PATTERN}
            for shard in self._run["shards"]:
                store = Store(self._store.folder, shard["key"])
                for part in range(shard["parts"] if shard["cohort"] == entry["cohort"] else 0):
                    tile = store.tile(shard["name"], part, entry["panel"])
                    stored = store.read(tile, [t_column, *columns])
                    t = stored[t_column].to_numpy()
                    tested = ~np.isnan(t)
                    labels = store.read(store.variants(shard["name"], part))
                    labels = labels.filter(tested)
                    by_pattern = {
                        kind: stored[column].to_numpy()[tested]
                        for column, kind in columns.items()
                        if column in stored.column_names
                    }
                    tables.append(result_table(labels, t[tested], by_pattern, entry))
                    numbers.append(labels["variant"].to_numpy())
        table = pa.concat_tables(tables, promote_options="default")
        return table.take(np.argsort(np.concatenate(numbers), kind="stable")).to_pandas()


def open_results(folder: str | os.PathLike[str]) -> Results:
    """Open the results of a finished run."""
    return Results(Path(folder).absolute())
