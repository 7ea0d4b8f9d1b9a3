"""The job that computes every feature but BSLMM for one shard of windows."""

from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.bslmm import chains
from manygwas.analyses.cis.features import Kinship, ld_metric
from manygwas.analyses.cis.fitting import Fit, Trait, fitter
from manygwas.analyses.cis.heritability import Background, haseman_elston
from manygwas.analyses.cis.plan import OK
from manygwas.analyses.cis.tables import BEST_LABELS, PLACES, UNITS, WEIGHTS
from manygwas.analyses.cis.tasks import NAME, settings_of
from manygwas.analyses.cis.windows import Group, Piece, Windows
from manygwas.config import Config
from manygwas.layout import Layout
from manygwas.system.files import atomic
from manygwas.system.progress import Progress

HELD_ROWS, HELD_CELLS, HELD_FITS = 4096, 2**24, 256


class Rows:
    """A run of rows of the units, with the traits that still wait for their elastic net."""

    def __init__(self) -> None:
        self.count, self.cells = 0, 0
        self.values: list[tuple[np.ndarray, dict[str, Any]]] = []
        self.waiting: dict[int, Trait] = {}

    @property
    def is_full(self) -> bool:
        return self.count >= HELD_ROWS or self.cells > HELD_CELLS or len(self.waiting) >= HELD_FITS

    def put(self, rows: np.ndarray, columns: dict[str, Any]) -> None:
        self.values.append((self.count + rows, columns))

    def add(self, piece: Piece, config: Config) -> None:
        units, waiting = piece.units, len(self.waiting)
        for group in piece.groups():
            describe(piece, group, self, config)
        if "elastic_net" in settings_of(config).features:
            usable = np.flatnonzero(units["status"] == OK).tolist()
            self.waiting |= {self.count + row: (piece, row) for row in usable}
        known = {name: units[name] for name in units.keys() & {"status", "n_variants"}}
        self.put(
            np.arange(len(units["n"])), known | {"n": np.where(units["n"], units["n"], np.nan)}
        )
        self.count += len(units["n"])
        self.cells += piece.dosages.size * (len(self.waiting) > waiting)

    def tables(self, planned: pa.Table, fit: Fit) -> tuple[pa.Table, pa.Table]:
        """The units, and their weights in the same order."""
        weights, rows = [WEIGHTS.empty_table()], sorted(self.waiting)
        for row, found in zip(rows, fit([self.waiting[row] for row in rows]), strict=True):
            self.values.append((np.array([row]), found.features()))
            (piece, own), final = self.waiting[row], found.models[-1]
            labels = piece.variants.take(final.variants)
            name = pa.repeat(piece.units["trait"][own], len(labels))
            scaled = final.weights * piece.units["scale"][own]
            weights.append(pa.table([name, *labels.columns, scaled], schema=WEIGHTS))
        arrays = {
            one.name: np.full(self.count, None if one.type == pa.string() else np.nan)
            for one in UNITS
        }
        for places, columns in self.values:
            for key, values in columns.items():
                arrays[key][places] = values
        whole = [
            planned[one.name]
            if one.name in PLACES
            else pa.array(arrays[one.name], one.type, from_pandas=True)
            for one in UNITS
        ]
        return pa.table(whole, schema=UNITS), pa.concat_tables(weights)


def window_features(
    layout: Layout, config: Config, shard: str, threads: int = 1, scheduled_gpu: bool = False
) -> None:
    windows, folder = Windows(layout, config), layout.task(NAME, "windows", shard)
    units, rows, done, writers = windows.units("windows", shard), Rows(), 0, []
    progress = Progress("traits", len(units))
    with ExitStack() as stack:
        fit = stack.enter_context(fitter(windows, config, threads, scheduled_gpu))
        for name, schema in (("units", UNITS), ("weights", WEIGHTS)):
            private = stack.enter_context(atomic(folder / f"{name}.parquet"))
            writers.append(stack.enter_context(pq.ParquetWriter(private, schema)))
        for piece in windows.pieces(units):
            rows.add(piece, config)
            if rows.is_full or done + rows.count == len(units):
                tables = rows.tables(units[done : done + rows.count], fit)
                for writer, table in zip(writers, tables, strict=True):
                    writer.write_table(table, 2**26)  # as one row group, which splits no trait
                progress.advance(rows.count)
                done, rows = done + rows.count, Rows()


def describe(piece: Piece, group: Group, rows: Rows, config: Config) -> None:
    """All but the elastic net, for the traits of a window that have the same donors."""
    features = settings_of(config).features
    kinship = Kinship(group.centred) if {"geometry", "he"} & set(features) else None
    geometry = cache(lambda one: {"p_eff": one.p_eff, "ld_metric": ld_metric(group.dosages)})
    for part in piece.independent(group):
        association = Association(part.centred, part.basis, part.projection.df)
        if not association.testable.any():
            piece.units["status"][part.rows] = "no variant varies among its donors"
            continue
        if kinship and "geometry" in features:
            rows.put(part.rows, geometry(kinship))
        if kinship and "he" in features:
            background, residuals = None, (part.before or part).residuals
            if piece.relatedness:
                matrix = piece.relatedness.matrix(group.projection.present)
                background = Background(matrix, part.share)
            rows.put(part.rows, haseman_elston(kinship, group.basis, residuals, background))
        if "bslmm" in features:
            digests = [one.digest for one in chains(piece, part, config)]
            rows.put(part.rows, {"bslmm_digest": digests})
        rows.put(part.rows, {"background_share": part.share})
        _test(piece, part, association, rows, config)


def _test(piece: Piece, group: Group, association: Association, rows: Rows, config: Config) -> None:
    scale, permutations = piece.units["scale"][group.rows], settings_of(config).permutations
    best, test = association.test(group.residuals, scale, permutations, config.seed)
    labels = piece.variants.select(BEST_LABELS).take(best)
    columns = {key: labels[key].to_numpy() for key in BEST_LABELS}
    columns |= {key: test[key] for key in ("beta", "se", "neg_log10_p")}
    plain = "mixed-exact" if piece.relatedness else "least-squares"
    columns["method"] = np.where(test["corrected"], "saddlepoint", plain)
    columns["eaf"] = group.filled[best].mean(axis=1) / 2
    rows.put(group.rows, {f"best_{key}": values for key, values in columns.items()})
    rows.put(group.rows, {"permutation_p": test["permutation_p"]})
