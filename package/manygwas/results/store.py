"""The dense store: Parquet tiles of variants by traits. docs/results.md gives the format."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.errors import InputError
from manygwas.files import atomic
from manygwas.genotypes.source import LABELS
from manygwas.layout import FORMAT_VERSION
from manygwas.results.statistics import effects

PART_VARIANTS = 2**14
BY_PATTERN = ("genotype_ss", "eaf", "info")
STATISTIC = "least-squares-t"
TRAIT_SCHEMA = pa.schema(
    [
        ("trait", pa.string()),
        ("number", pa.int32()),
        ("cohort", pa.int32()),
        ("panel", pa.int32()),
        ("pattern", pa.int32()),
        ("n", pa.int64()),
        ("df", pa.int64()),
        ("scale", pa.float64()),
    ]
)


@dataclass(frozen=True)
class Store:
    folder: Path
    key: str  # of the run or of a shard. Every file carries it, so that runs cannot be mixed.

    @property
    def traits(self) -> Path:
        return self.folder / "traits.parquet"

    def variants(self, shard: str, part: int) -> Path:
        return self.folder / shard / f"part{part}.variants.parquet"

    def tile(self, shard: str, part: int, panel: int) -> Path:
        return self.folder / shard / f"part{part}.panel{panel}.parquet"

    def write_tile(
        self,
        path: Path,
        variants: np.ndarray,
        cohort: int,
        traits: np.ndarray,
        t: np.ndarray,
        by_pattern: Mapping[str, np.ndarray],
    ) -> None:
        """t is (traits, variants); the others are (patterns, variants)."""
        columns = {"variant": variants, "cohort": np.full(len(variants), cohort, np.int32)}
        columns |= {f"t_{trait}": row for trait, row in zip(traits, t, strict=True)}
        for name, rows in by_pattern.items():
            columns |= {f"{name}_{pattern}": row for pattern, row in enumerate(rows)}
        contents = {
            "statistic": STATISTIC,
            "by_test": ["t"],
            "by_pattern": list(by_pattern),
            "by_variant": ["variant", "cohort"],
            "by_trait": ["n", "df", "scale"],
        }
        self.write(
            path,
            pa.table(columns),
            contents,
            # Floats neither repeat nor compress, and trying costs more than the product does.
            compression="none",
            use_dictionary=["cohort"],
            column_encoding={"variant": "DELTA_BINARY_PACKED"},
            write_statistics=["variant"],
        )

    def read_tile(
        self, path: Path, traits: np.ndarray, patterns: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        table = self.read(path)

        def rows(name: str, numbers: Iterable[int]) -> np.ndarray:
            return np.stack([table[f"{name}_{number}"].to_numpy() for number in numbers])

        held = [name for name in BY_PATTERN if f"{name}_0" in table.column_names]
        return rows("t", traits), {name: rows(name, range(patterns)) for name in held}

    def write(
        self, path: Path, table: pa.Table, contents: Mapping[str, object] = {}, **options: object
    ) -> None:
        schema = pa.schema([field.with_nullable(False) for field in table.schema])
        options = {"compression": "zstd", "write_page_checksum": True, **options}
        about = {"format_version": FORMAT_VERSION, "run_key": self.key, **contents}
        with (
            atomic(path) as private,
            pq.ParquetWriter(private, schema, store_schema=False, **options) as writer,
        ):
            writer.write_table(pa.table(table.columns, schema=schema))
            writer.add_key_value_metadata({"manygwas": json.dumps(about)})

    def read(self, path: Path, columns: Sequence[str] | None = None) -> pa.Table:
        """Those of the columns that the file has."""
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                key = json.loads(file.metadata.metadata[b"manygwas"])["run_key"]
                table = file.read(columns, use_threads=False)
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            problem = f"is damaged ({error})" if path.exists() else "is missing"
        else:
            if key == self.key:
                return table
            problem = "belongs to another run"
        raise InputError(f"{path} {problem}. Restore it, or run the workflow again to rebuild it.")


def result_table(
    labels: pa.Table,
    t: np.ndarray,
    by_pattern: Mapping[str, np.ndarray],
    by_trait: Mapping[str, np.ndarray],
) -> pa.Table:
    """The columns users see, from stored values that line up row by row or are scalars."""
    columns = {name: labels[name] for name in LABELS}
    columns["eaf"] = by_pattern["eaf"].astype(np.float64)
    columns["n"] = np.broadcast_to(by_trait["n"], t.shape).astype(np.int64)
    columns |= effects(t, by_pattern["genotype_ss"], by_trait["scale"], by_trait["df"])
    if "info" in by_pattern:
        columns["info"] = by_pattern["info"].astype(np.float64)
    return pa.table(columns)
