"""The job that computes every feature but BSLMM for one shard of windows."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.cis.bslmm import chains
from manygwas.cis.elastic_net import CrossFit, Unit, cross_fit, draw_folds
from manygwas.cis.features import Association, Kinship, ld_metric
from manygwas.cis.folds import read_folds
from manygwas.cis.tables import BEST_LABELS, PLACES, UNITS, WEIGHTS
from manygwas.cis.tasks import NAME, settings_of
from manygwas.cis.windows import Group, Piece, Windows
from manygwas.config import Config
from manygwas.files import atomic
from manygwas.kernels.compiled import library
from manygwas.kernels.net import ALPHAS, compiled_solver
from manygwas.layout import Layout
from manygwas.progress import Progress

logger = logging.getLogger(__name__)

WRITTEN_ROWS, HELD_CELLS, HELD_FITS = 4096, 2**24, 256
Fit = Callable[[list[Unit]], list[CrossFit]]


class Rows:
    """A run of rows of the units, and the weights of their traits."""

    def __init__(self) -> None:
        self.count, self.cells = 0, 0
        self.values: list[tuple[np.ndarray, dict[str, Any]]] = []
        self.fits: list[tuple[int, Piece, int, Unit]] = []  # its row here, and that in its piece

    def put(self, rows: np.ndarray, columns: dict[str, Any]) -> None:
        self.values.append((self.count + rows, columns))

    def tables(self, planned: pa.Table, fit: Fit) -> tuple[pa.Table, pa.Table]:
        weights = [WEIGHTS.empty_table()]
        for (row, piece, own, _), found in zip(
            self.fits, fit([one[3] for one in self.fits]), strict=True
        ):
            self.values.append((np.array([row]), found.features()))
            final, order = found.models[-1], np.argsort(found.models[-1].variants)
            table = piece.variants.take(final.variants[order])  # type: ignore[union-attr]
            name = pa.repeat(piece.units["trait"][own], len(table))
            scaled = final.weights[order] * piece.units["scale"][own]
            weights.append(pa.table([name, *table.columns, scaled], schema=WEIGHTS))
        arrays = {
            one.name: np.full(self.count, None if one.type == pa.string() else np.nan)
            for one in UNITS
        }
        for rows, columns in self.values:
            for name, values in columns.items():
                arrays[name][rows] = values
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
    settings, windows = settings_of(config), Windows(layout, config)
    units, folder, rows, done = (
        windows.units("windows", shard),
        layout.task(NAME, "windows", shard),
        Rows(),
        0,
    )
    progress, path = Progress("traits", len(units)), settings.elastic_net.folds
    given = cache(lambda cohort: read_folds(Path(str(path)), windows.cohort(cohort)))
    with ExitStack() as stack:
        fit = stack.enter_context(_fitter(config, threads, scheduled_gpu))
        writers = [
            stack.enter_context(
                pq.ParquetWriter(stack.enter_context(atomic(folder / name)), schema)
            )
            for name, schema in (("units.parquet", UNITS), ("weights.parquet", WEIGHTS))
        ]
        for piece in windows.pieces(units):
            for group in piece.groups:
                if describe(piece, group, rows, config) and "elastic_net" in settings.features:
                    _queue(
                        piece,
                        group,
                        rows,
                        config,
                        given(piece.units["cohort"][0]) if path else None,
                    )
            known: dict[str, Any] = {
                key: piece.units[key] for key in ("status", "n_variants") if key in piece.units
            }
            known["n"] = np.where(piece.units["n"] > 0, piece.units["n"], np.nan)
            rows.put(np.arange(size := len(piece.units["status"])), known)
            rows.count += size
            is_full = (
                rows.count >= WRITTEN_ROWS or rows.cells > HELD_CELLS or len(rows.fits) >= HELD_FITS
            )
            if is_full or done + rows.count == len(units):
                for writer, table in zip(
                    writers, rows.tables(units[done:][: rows.count], fit), strict=True
                ):
                    writer.write_table(table)
                progress.advance(rows.count)
                done, rows = done + rows.count, Rows()


def describe(piece: Piece, group: Group, rows: Rows, config: Config) -> bool:
    """All that is computed once for a group's traits. False if none of its variants is of use."""
    settings, association = (
        settings_of(config),
        Association(group.centred, group.basis, group.projection.df),
    )
    if not association.testable.any():
        piece.units["status"][group.rows] = "no variant varies among its donors"
        return False
    if {"geometry", "he"} & set(settings.features):
        kinship = Kinship(group.centred)
        if "geometry" in settings.features:
            rows.put(group.rows, {"p_eff": kinship.p_eff, "ld_metric": ld_metric(group.dosages)})
        if "he" in settings.features:
            rows.put(group.rows, kinship.haseman_elston(group.residuals))
    best, test = association.best(group.residuals, piece.units["scale"][group.rows])
    labels = piece.variants.select(BEST_LABELS).take(best)  # type: ignore[union-attr]
    columns = {key: labels[key].to_numpy() for key in BEST_LABELS}
    columns |= {key: test[key] for key in ("beta", "se", "neg_log10_p")}
    columns["eaf"] = group.filled[best].mean(axis=1) / 2
    rows.put(group.rows, {f"best_{key}": values for key, values in columns.items()})
    if settings.permutations:
        p = [
            association.permutation_p(residual, r, settings.permutations, config.seed)
            for residual, r in zip(group.residuals, test["r"], strict=True)
        ]
        rows.put(group.rows, {"permutation_p": p})
    if "bslmm" in settings.features:
        rows.put(group.rows, {"bslmm_digest": [one.digest for one in chains(piece, group, config)]})
    return True


def _queue(
    piece: Piece, group: Group, rows: Rows, config: Config, given: np.ndarray | None
) -> None:
    """Residuals stand in for the trait: freeing either of the covariates on the training donors
    leaves the same values."""
    rows.cells += group.dosages.size
    for row, y in zip(group.rows.tolist(), group.residuals, strict=True):
        folds = draw_folds(config.seed, piece.units["trait"][row], len(y))
        if given is not None:
            folds = np.vstack([given[:, group.projection.present], folds[-1]])
        unit = Unit(group.dosages, y, group.basis, folds, settings_of(config).elastic_net.screen)
        rows.fits.append((rows.count + row, piece, row, unit))


@contextmanager
def _fitter(config: Config, threads: int, scheduled_gpu: bool) -> Iterator[Fit]:
    settings = settings_of(config)
    device = settings.elastic_net.device if "elastic_net" in settings.features else None
    if device is None:
        yield lambda units: []
    elif device == "cpu" and (compiled := library.for_net()):
        solve = compiled_solver(compiled)
        with ThreadPoolExecutor(threads) as pool:
            yield lambda units: list(pool.map(lambda unit: cross_fit([unit], solve)[0], units))
    else:
        if device == "cpu":
            logger.warning("Without the compiled kernels the elastic net is many times slower.")
        import torch

        from manygwas.kernels.net_batched import batched_solver
        from manygwas.scan.backend import choose_backend, claim_device

        with claim_device(device, scheduled_gpu) as name:
            backend = choose_backend(name)
            room = (
                min(torch.cuda.mem_get_info(backend.device)[0] // 2, 2**30) if backend.is_gpu else 0
            )

            def fit(units: list[Unit]) -> list[CrossFit]:
                """A split holds its genotypes a few times, and its weights at every step."""
                donors = max((len(unit.y) for unit in units), default=1)
                variants = max((min(len(unit.dosages), unit.screen) for unit in units), default=1)
                size = 8 * variants * (4 * donors + 250 * len(ALPHAS))
                return cross_fit(units, batched_solver(backend.device), max(1, room // size))

            yield fit
