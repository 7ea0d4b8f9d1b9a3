"""The trait table, and each trait's Manhattan and QQ plots packed within a fixed budget."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.loci.layout import LociLayout
from manygwas.analyses.scan.distributions import QQ_POINTS
from manygwas.figures.axes import KNEE, Bins, Genome
from manygwas.figures.chapter import packed
from manygwas.figures.tables import INTEGER, REAL, TEXT, blocks, plain

MAX_PLOTTED, MAX_VALUES, MAX_BYTES, LEAST_BINS = 30_000, 11_000_000, 14_000_000, 256
PACK_TRAITS = 256
CURVES = ("qq_expected", "qq_observed")
MANHATTAN_STEPS, QQ_STEPS, LOG_STEPS = 20, 100, 500
COLUMNS = {"trait": TEXT, "status": TEXT, "n": INTEGER, "lambda_gc": REAL, "hits": INTEGER}
COLUMNS |= {"cases": REAL, "h2": REAL}  # all missing, unless the run has such models


@dataclass(frozen=True)
class Traits:
    """A row for each row of traits.tsv, and the best test of any trait in each bin."""

    names: list[str]
    table: pa.Table
    best: np.ndarray  # (traits,), NaN if not tested
    best_bin: np.ndarray  # (traits,)
    skyline: np.ndarray  # (bins,)
    skyline_trait: np.ndarray  # (bins,)

    @property
    def written(self) -> pa.Array:
        """The names as TSV files have them."""
        return self.table["trait"].combine_chunks()

    @property
    def strongest(self) -> np.ndarray:
        """The tested traits, by their best test."""
        return np.argsort(-self.best, kind="stable")[: np.count_nonzero(~np.isnan(self.best))]


@dataclass(frozen=True)
class TraitPlots:
    """Each pack holds the codes of PACK_TRAITS of `traits`: Manhattan, QQ expected, QQ observed."""

    traits: np.ndarray
    bins: Bins
    packs: list[str]


def read_traits(layout: LociLayout, genome: Genome) -> Traits:
    table = pa.concat_tables(blocks(layout.traits, COLUMNS))
    names = [plain(name) for name in table["trait"].to_pylist()]
    best, best_bin = np.full(len(names), np.nan), np.zeros(len(names), np.int64)
    width = len(genome.bins.chrom)
    skyline, skyline_trait = np.full(width, -1.0), np.zeros(width, np.int64)
    for batch in _batches(layout):
        numbers = batch["number"].to_numpy()
        for number, name in zip(numbers, batch["trait"].to_pylist(), strict=True):
            names[number] = name
        heights = np.nan_to_num(_matrix(batch["manhattan"]), nan=-1)
        best[numbers], best_bin[numbers] = heights.max(axis=1), heights.argmax(axis=1)
        higher = heights.max(axis=0) > skyline
        skyline[higher] = heights.max(axis=0)[higher]
        skyline_trait[higher] = numbers[heights.argmax(axis=0)][higher]
    best[best < 0], skyline[skyline < 0] = np.nan, np.nan
    return Traits(names, table, best, best_bin, skyline, skyline_trait)


def read_qq(layout: LociLayout, traits: Traits, chosen: np.ndarray) -> np.ndarray:
    """(chosen, 2, points): expected and observed."""
    curves = np.empty((len(chosen), 2, QQ_POINTS))
    for slots, rows in _chosen_rows(layout, traits, chosen, *CURVES):
        curves[slots] = np.stack(rows, axis=1)
    return curves


def read_manhattans(layout: LociLayout, traits: Traits, chosen: np.ndarray) -> np.ndarray:
    """(chosen, bins)"""
    heights = np.empty((len(chosen), len(traits.skyline)))
    for slots, [rows] in _chosen_rows(layout, traits, chosen, "manhattan"):
        heights[slots] = rows
    return heights


def pack_plots(layout: LociLayout, genome: Genome, traits: Traits) -> TraitPlots:
    """Very many traits first get wider bins, and then the weakest lose their plots."""
    chosen, width = traits.strongest[:MAX_PLOTTED], len(genome.bins.chrom)
    factor = min(-(-len(chosen) * width // MAX_VALUES), width // LEAST_BINS)
    bins, first = genome.bins.merged(max(1, factor))
    chosen = chosen[: 2 * MAX_VALUES // len(first)]
    codes = np.empty((len(chosen), len(first) + 2 * QQ_POINTS), np.uint16)
    for slots, (peaks, *curves) in _chosen_rows(layout, traits, chosen, "manhattan", *CURVES):
        heights = np.fmax.reduceat(peaks, first, axis=1)
        codes[slots] = np.hstack(
            [_encode(heights, MANHATTAN_STEPS), _encode(np.hstack(curves), QQ_STEPS)]
        )
    packs, size = [], 0
    for start in range(0, len(codes), PACK_TRAITS):
        pack = codes[start : start + PACK_TRAITS]
        # The high bytes are nearly all zero, so they compress best apart from the low ones.
        text = packed(np.stack([pack & 255, pack >> 8]).astype(np.uint8).tobytes())
        if (size := size + len(text)) > MAX_BYTES:
            break
        packs.append(text)
    return TraitPlots(chosen[: len(packs) * PACK_TRAITS], bins, packs)


def _encode(values: np.ndarray, steps: int) -> np.ndarray:
    """0 for NaN, then even steps up to KNEE and steps of 0.2% from there to float32's largest."""
    values = values.clip(0, 1e38)
    code = steps * np.minimum(values, KNEE) + LOG_STEPS * np.log(np.maximum(values, KNEE) / KNEE)
    return np.nan_to_num(code.round() + 1).astype(np.uint16)


def _batches(layout: LociLayout, *columns: str) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(layout.trait_plots, pre_buffer=False, buffer_size=2**20) as file:
        yield from filter(len, file.iter_batches(1024, columns=list(columns) or None))


def _chosen_rows(
    layout: LociLayout, traits: Traits, chosen: np.ndarray, *columns: str
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """The chosen traits' rows, with their places in `chosen`."""
    slot = np.full(len(traits.names), -1)
    slot[chosen] = np.arange(len(chosen))
    for batch in _batches(layout, "number", *columns):
        slots = slot[batch["number"].to_numpy()]
        yield slots[slots >= 0], [_matrix(batch[name])[slots >= 0] for name in columns]


def _matrix(lists: pa.Array) -> np.ndarray:
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
