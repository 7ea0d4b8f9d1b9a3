"""The job that computes every feature but BSLMM for one shard of windows."""

import logging
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.bslmm import chains
from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Shard
from manygwas.analyses.cis.features import Kinship, ld_metric
from manygwas.analyses.cis.fitting import Trait, fit
from manygwas.analyses.cis.heritability import Background, haseman_elston
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.tables import BEST_LABELS, OK, PLACES, UNITS, WEIGHTS
from manygwas.analyses.cis.windows import Group, Piece, Windows
from manygwas.config import Config
from manygwas.steps.job import Job
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)


class Rows:
    """A part's rows of the units."""

    def __init__(self, planned: pa.Table) -> None:
        self.planned, self.first = planned, 0  # the first row of the piece in hand
        self.columns = {
            one.name: np.full(len(planned), None if one.type == pa.string() else np.nan)
            for one in UNITS
        }

    def put(self, rows: np.ndarray | int, columns: dict[str, Any]) -> None:
        for name, values in columns.items():
            self.columns[name][self.first + rows] = values

    def table(self) -> pa.Table:
        columns = {
            name: pa.array(values, UNITS.field(name).type, from_pandas=True)
            for name, values in self.columns.items()
        }
        return pa.table(columns | {name: self.planned[name] for name in PLACES}, schema=UNITS)


def window_features(job: Job[CisLayout]) -> list[str]:
    """Gives the keys of its parts, in order."""
    parts = {f"{job.key}-{rows[0]}": rows for rows in pairwise(job.spec(Shard).edges)}
    pending = {key: rows for key, rows in parts.items() if not job.finished(key)}
    if done := len(parts) - len(pending):
        logger.info(f"{done:,} of {len(parts):,} parts were already done")
    progress = Progress("traits", sum(last - first for first, last in pending.values()))
    with Windows(job.layout, job.config) as windows:

        def write(key: str, out: CisLayout) -> None:
            units = windows.units(*pending[key])
            for name, table in _tables(job, windows, units).items():
                (path := out.part_table(job.name, key, name)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                pq.write_table(table, path)
            progress.advance(len(units))

        for key in pending:
            job.make(key, partial(write, key))
    return list(parts)


def _tables(job: Job[CisLayout], windows: Windows, planned: pa.Table) -> dict[str, pa.Table]:
    """The units, and their weights in the same order."""
    rows, waiting = Rows(planned), dict[int, Trait]()
    for piece in windows.pieces(planned):
        for group in piece.groups():
            describe(piece, group, rows, job.config)
        units = piece.units
        if "elastic_net" in windows.settings.features:
            usable = np.flatnonzero(units["status"] == OK).tolist()
            waiting |= {rows.first + row: (piece, row) for row in usable}
        known = {name: units[name] for name in units.keys() & {"status", "n_variants"}}
        known["n"] = np.where(units["n"], units["n"], np.nan)
        rows.put(np.arange(len(units["n"])), known)
        rows.first += len(units["n"])
    weights, rows.first = [WEIGHTS.empty_table()], 0
    for row, found in zip(waiting, fit(job, [*waiting.values()]), strict=True):
        rows.put(row, found.features())
        (piece, own), final = waiting[row], found.models[-1]
        labels = piece.variants.take(final.variants)
        name = pa.repeat(piece.units["trait"][own], len(labels))
        scaled = final.weights * piece.units["scale"][own]
        weights.append(pa.table([name, *labels.columns, scaled], schema=WEIGHTS))
    return {"units": rows.table(), "weights": pa.concat_tables(weights)}


def describe(piece: Piece, group: Group, rows: Rows, config: Config) -> None:
    """All but the elastic net, for the traits of a window that have the same donors."""
    features = config.section(Cis).features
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
    scale, permutations = piece.units["scale"][group.rows], config.section(Cis).permutations
    best, test = association.test(group.residuals, scale, permutations, config.seed)
    labels = piece.variants.select(BEST_LABELS).take(best)
    columns = {key: labels[key].to_numpy() for key in BEST_LABELS}
    columns |= {key: test[key] for key in ("beta", "se", "neg_log10_p")}
    plain = "mixed-exact" if piece.relatedness else "least-squares"
    columns["method"] = np.where(test["corrected"], "saddlepoint", plain)
    columns["eaf"] = group.filled[best].mean(axis=1) / 2
    rows.put(group.rows, {f"best_{key}": values for key, values in columns.items()})
    rows.put(group.rows, {"permutation_p": test["permutation_p"]})
