"""The dense store: Parquet tiles of variants by traits. docs/results.md gives the format."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.compute.filters import METHODS, SADDLEPOINT
from manygwas.compute.statistics import NORMAL, effects, neg_log10_p, neg_log10_p_of_f
from manygwas.errors import InputError
from manygwas.genotypes.source import LABELS
from manygwas.store import combined
from manygwas.store.pages import plain_cells
from manygwas.system.files import atomic

STORE_FORMAT = 4
PART_VARIANTS = 2**14
MANY_TRAITS = 64  # from which a look-up gains by passing over every column of a tile
COLUMNS: tuple[str, ...] = (*LABELS, "eaf", "n", "beta", "se", "t", "neg_log10_p", "info", "method")
COLUMNS += ("beta_int", "se_int", "t_int", "neg_log10_p_int", "neg_log10_p_joint")
COLUMNS += ("lrt", "neg_log10_p_lrt", *combined.COLUMNS)
BY_TEST = ("t", "se", "method", "t_int", "se_int", "f_joint", "lrt")
BY_PATTERN = ("genotype_ss", "eaf", "info")
TRAIT_SCHEMA = pa.schema(
    [
        ("trait", pa.string()),
        ("number", pa.int32()),  # which it keeps when other traits come and go
        ("place", pa.int32()),  # in the user's tables
        ("key", pa.string()),  # of its panel
        ("cohort", pa.int32()),
        ("panel", pa.int32()),
        ("pattern", pa.int32()),
        ("n", pa.int64()),
        ("df", pa.int64()),
        ("scale", pa.float64()),
    ]
)
PLOT_SCHEMA = pa.schema(
    [("trait", pa.string()), ("number", pa.int32())]
    + [(name, pa.list_(pa.float32())) for name in ("manhattan", "qq_expected", "qq_observed")]
)


@dataclass(frozen=True)
class Store:
    folder: Path
    key: str  # of the run or of a shard. Every file carries it, so that runs cannot be mixed.

    @property
    def traits(self) -> Path:
        return self.folder / "traits.parquet"

    @property
    def index(self) -> Path:
        """Named by its key, so that a finished run keeps its own until it is replaced."""
        return self.folder / f"index-{self.key}.parquet"

    def of_panel(self, key: str | None) -> "Store":
        """A shard's, for the tiles of one panel. Before format 3, panels had no keys."""
        return Store(self.folder, f"{self.key}-{key}") if key else self

    def variants(self, shard: str, part: int) -> Path:
        return self.folder / shard / f"part{part}.variants.parquet"

    def tile(self, shard: str, part: int, panel: int) -> Path:
        return self.folder / shard / f"part{part}.panel{panel}.parquet"

    def hits(self, shard: str, part: int) -> Path:
        return self.folder / shard / f"part{part}.hits.parquet"

    def write_tile(
        self,
        path: Path,
        variants: pa.ChunkedArray,
        cohort: int,
        traits: np.ndarray,
        by_test: Mapping[str, np.ndarray],
        by_pattern: Mapping[str, np.ndarray],
        compact: bool,
    ) -> None:
        """The arrays are (traits, variants) and (patterns, variants), in 32 bits."""
        fields = [("variant", str(variants.type)), ("cohort", "int32")]
        columns = [variants, pa.array(np.full(len(variants), cohort, np.int32))]
        sparse, has_se = False, "method" in by_test or "genotype_ss" not in by_pattern
        for name, rows in (*by_test.items(), *by_pattern.items()):
            keys = traits.tolist() if name in by_test else range(len(rows))
            kinds: Iterable[str] = repeat(rows.dtype.name)
            if name == "se" and not has_se:
                # Only a corrected test has one. A null takes no room, and no column none at all.
                absent = np.isnan(rows)
                some = np.flatnonzero(~absent.all(1))
                keys, sparse = traits[some].tolist(), True
                columns += [pa.array(rows[row], mask=absent[row]) for row in some]
            elif compact and name in ("t", "se", "q_het"):
                narrowed = [_half_precision(row, name) for row in rows]
                columns += map(pa.array, narrowed)
                kinds = [f"float{8 * row.itemsize}" for row in narrowed]
            else:
                flat = pa.array(rows.ravel())
                columns += [
                    flat.slice(row * len(variants), len(variants)) for row in range(len(rows))
                ]
            fields += [(f"{name}_{key}", kind) for key, kind in zip(keys, kinds, strict=False)]
        schema, repeating = _tile_schema(tuple(fields), sparse)
        contents = {
            "statistic": "t-and-se" if has_se else "least-squares-t",
            "by_test": list(by_test),
            "by_pattern": list(by_pattern),
            "by_variant": ["variant", "cohort"],
            "by_trait": [name for name in ("n", "df", "scale") if name not in by_test],
        }
        with self._open(
            path,
            schema,
            contents,
            # Floats neither repeat nor compress, and trying costs more than the product does.
            compression="none",
            use_dictionary=repeating,
            column_encoding={"variant": "DELTA_BINARY_PACKED"},
            write_statistics=["variant"],
        ) as writer:
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))

    def read_tile(
        self,
        path: Path,
        traits: Sequence[int],
        patterns: Sequence[int],
        rows: np.ndarray | slice = slice(None),
        more: Sequence[str] = (),
    ) -> dict[str, np.ndarray]:
        """Each array that it has, as (traits, rows) or (patterns, rows). `more` names the
        further arrays that this store has by test."""
        keys = dict.fromkeys(BY_PATTERN, patterns) | dict.fromkeys((*BY_TEST, *more), traits)
        headings = {name: [f"{name}_{key}" for key in each] for name, each in keys.items()}
        wanted, held = dict.fromkeys(chain(*headings.values())), dict[str, np.ndarray]()
        with self._opened(path) as file:
            if isinstance(rows, np.ndarray) and len(traits) >= MANY_TRAITS:
                held = plain_cells(path, file.metadata, wanted, rows)
            table = file.read([name for name in wanted if name not in held], use_threads=False)
            nothing = np.full(file.metadata.num_rows, np.nan, np.float32)[rows]
        columns = (column.to_numpy()[rows] for column in table.columns)
        held |= zip(table.column_names, columns, strict=True)
        return {
            name: np.array([held.get(heading, nothing) for heading in each])
            for name, each in headings.items()
            if held.keys() & each
        }

    def write(self, path: Path, table: pa.Table) -> None:
        with self.writer(path, table.schema) as write:
            write(table)

    @contextmanager
    def writer(
        self, path: Path, schema: pa.Schema, **options: object
    ) -> Iterator[Callable[[pa.Table], None]]:
        schema = pa.schema([field.with_nullable(False) for field in schema])
        with self._open(path, schema, {}, **options) as writer:
            yield lambda table: writer.write_table(pa.table(table.columns, schema=schema))

    @contextmanager
    def _open(
        self, path: Path, schema: pa.Schema, contents: Mapping[str, object], **options: object
    ) -> Iterator[pq.ParquetWriter]:
        options = {"compression": "zstd", "write_page_checksum": True, **options}
        about = {"format_version": STORE_FORMAT, "run_key": self.key, **contents}
        with (
            atomic(path) as private,
            pq.ParquetWriter(private, schema, store_schema=False, **options) as writer,
        ):
            yield writer
            writer.add_key_value_metadata({"manygwas": json.dumps(about)})

    def read(
        self,
        path: Path,
        columns: Sequence[str] | None = None,
        groups: Callable[[pq.FileMetaData], Iterable[int]] = lambda file: range(
            file.num_row_groups
        ),
    ) -> pa.Table:
        """Those of the columns that the file has, in the row groups that `groups` chooses."""
        with self._opened(path) as file:
            return file.read_row_groups(groups(file.metadata), columns, use_threads=False)

    @contextmanager
    def _opened(self, path: Path) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                if json.loads(file.metadata.metadata[b"manygwas"])["run_key"] == self.key:
                    yield file
                    return
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            problem = f"is damaged ({error})" if path.exists() else "is missing"
        else:
            problem = "belongs to another run"
        raise InputError(f"{path} {problem}. Restore it, or run the workflow again to rebuild it.")


@lru_cache(maxsize=64)
def _tile_schema(fields: tuple[tuple[str, str], ...], sparse: bool) -> tuple[pa.Schema, list[str]]:
    """Also the columns whose values repeat. Python's work on each column of each tile would hold
    its lock for about as long as a GPU takes to fill the tile."""
    schema = pa.schema(
        [
            pa.field(
                name, pa.type_for_alias(kind), sparse and name[:3] == "se_" and name[3].isdigit()
            )
            for name, kind in fields
        ]
    )
    repeating = ("cohort", "method", "n_", "signs")
    return schema, [name for name, _ in fields if name.startswith(repeating)]


def _half_precision(values: np.ndarray, name: str) -> np.ndarray:
    """float16, unless some value is beyond it; the others are rounded alike either way."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float16)
    beyond = np.isinf(rounded) | ((values < 2**-14) & (name == "se"))
    return np.where(beyond, values, rounded) if beyond.any() else rounded


def with_effects(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """beta, se, t and neg_log10_p. A test with no `se` of its own is one of least squares."""
    t, scale, df = stored["t"].astype(np.float64), stored["scale"], stored["df"]
    with np.errstate(invalid="ignore", divide="ignore"):  # a binary trait's df is 0
        found = effects(t, stored.get("genotype_ss", np.array(np.nan)), scale, df)
    if "se" in stored:
        se = np.where(np.isnan(stored["se"]), found["se"], stored["se"].astype(np.float64) * scale)
        found |= {"beta": t * se, "se": se}
    return found


def method_numbers(stored: Mapping[str, np.ndarray]) -> np.ndarray:
    if "method" in stored:
        return stored["method"]
    return SADDLEPOINT * (
        ~np.isnan(stored["se"]) if "se" in stored else np.zeros(stored["t"].shape, int)
    )


def result_table(
    labels: pa.Table, stored: Mapping[str, np.ndarray], methods: bool = False, studies: int = 0
) -> pa.Table:
    """The columns users see, from stored values by test, pattern and trait that line up by row."""
    values = {name: array.astype(np.float64) for name, array in stored.items()}
    columns = {name: labels[name] for name in LABELS} | {"eaf": values["eaf"], "n": stored["n"]}
    columns |= with_effects(values)
    if methods or "method" in stored:
        columns["method"] = pa.array(METHODS).take(method_numbers(stored))
    if "info" in values:
        columns["info"] = values["info"]
    if "t_int" in values:
        t, se, df = values["t_int"], values["se_int"] * values["scale"], (values["df"] - 1).clip(1)
        columns |= {"beta_int": t * se, "se_int": se, "t_int": t}
        columns["neg_log10_p_int"] = neg_log10_p(t, df)
        columns["neg_log10_p_joint"] = neg_log10_p_of_f(values["f_joint"], 2, df)
    if "lrt" in values:
        # It assumes normal residuals, as Student's p does, and is no smaller where that failed.
        own = neg_log10_p(np.sqrt(values["lrt"]), NORMAL)
        most = np.where(stored["method"] == SADDLEPOINT, columns["neg_log10_p"], np.inf)
        columns |= {"lrt": values["lrt"], "neg_log10_p_lrt": np.minimum(own, most)}
    return pa.table(columns | (combined.combined_columns(stored, studies) if studies else {}))


def joint_column(tier: int) -> str:
    """Of a part's variants: the share of each that a tier, from 1, of the joint test explains."""
    return "joint_r2" if tier == 1 else f"joint_r2_{tier}"


def in_column_order(table: pa.Table) -> pa.Table:
    return table.select([name for name in COLUMNS if name in table.column_names])


def is_reported(hits: pa.Table, last_p: np.ndarray, last_variant: np.ndarray) -> np.ndarray:
    """Which rows are hits, or rank no lower than the last of their trait's top_k."""
    p, variants = hits["neg_log10_p"].to_numpy(), hits["variant"].to_numpy()
    return hits["hit"].to_numpy() | (p > last_p) | ((p == last_p) & (variants <= last_variant))
