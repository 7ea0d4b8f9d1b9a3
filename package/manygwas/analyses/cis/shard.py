"""The job that computes every feature but BSLMM for one shard of windows."""

import logging
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.bslmm import chains
from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Shard
from manygwas.analyses.cis.features import Columns, Kinship, ld_metric
from manygwas.analyses.cis.fitting import Trait, fit
from manygwas.analyses.cis.heritability import Background, haseman_elston
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.tables import BEST_LABELS, OK, UNITS, WEIGHTS
from manygwas.analyses.cis.windows import Group, Piece, Windows
from manygwas.config import Config
from manygwas.steps.job import Job
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)


def window_features(job: Job[CisLayout]) -> list[str]:
    """Gives the keys of its parts, in order."""
    parts = {f"{job.key}-{rows[0]}": rows for rows in pairwise(job.spec(Shard).edges)}
    pending = {key: rows for key, rows in parts.items() if not job.finished(key)}
    if done := len(parts) - len(pending):
        logger.info(f"{done:,} of {len(parts):,} parts were already done")
    progress = Progress("traits", sum(last - first for first, last in pending.values()))
    with Windows(job.layout, job.config) as windows:
        for key, (first, last) in pending.items():
            job.make(key, partial(_write_part, job, windows, windows.units(first, last), key))
            progress.advance(last - first)
    return list(parts)


def _write_part(
    job: Job[CisLayout], windows: Windows, units: Columns, key: str, out: CisLayout
) -> None:
    """The units, and their weights in the same order."""
    waiting, weights = list[Trait](), [WEIGHTS.empty_table()]
    for piece in windows.pieces(units):
        for group in piece.groups():
            _describe(piece, group, job.config)
            del group  # and its copies of the window, before the next are made
        if "elastic_net" in windows.settings.features:
            usable = np.flatnonzero(piece.units["status"] == OK).tolist()
            waiting += [(piece, row) for row in usable]
    for (piece, row), found in zip(waiting, fit(job, waiting), strict=True):
        piece.put(row, found.features())
        labels = piece.variants.take(found.models[-1].variants)
        name = pa.repeat(piece.units["trait"][row], len(labels))
        scaled = found.models[-1].weights * piece.units["scale"][row]
        weights.append(pa.table([name, *labels.columns, scaled], schema=WEIGHTS))
    columns = [pa.array(units[one.name], one.type, from_pandas=True) for one in UNITS]
    (path := out.part_table(job.name, key, "units")).parent.mkdir(parents=True)
    pq.write_table(pa.table(columns, schema=UNITS), path)
    pq.write_table(pa.concat_tables(weights), out.part_table(job.name, key, "weights"))


def _describe(piece: Piece, group: Group, config: Config) -> None:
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
            piece.put(part.rows, geometry(kinship))
        if kinship and "he" in features:
            background, residuals = None, (part.before or part).residuals
            if piece.relatedness:
                matrix = piece.relatedness.matrix(group.projection.present)
                background = Background(matrix, part.share)
            piece.put(part.rows, haseman_elston(kinship, group.basis, residuals, background))
        if "bslmm" in features:
            digests = [one.digest for one in chains(piece, part, config)]
            piece.put(part.rows, {"bslmm_digest": digests})
        piece.put(part.rows, {"background_share": part.share})
        _test(piece, part, association, config)


def _test(piece: Piece, group: Group, association: Association, config: Config) -> None:
    scale, permutations = piece.units["scale"][group.rows], config.section(Cis).permutations
    best, test = association.test(group.residuals, scale, permutations, config.seed)
    labels = piece.variants.select(BEST_LABELS).take(best)
    columns = {key: labels[key].to_numpy() for key in BEST_LABELS}
    columns |= {key: test[key] for key in ("beta", "se", "neg_log10_p")}
    plain = "mixed-exact" if piece.relatedness else "least-squares"
    columns["method"] = np.where(test["corrected"], "saddlepoint", plain)
    columns["eaf"] = group.filled[best].mean(axis=1) / 2
    piece.put(group.rows, {f"best_{key}": values for key, values in columns.items()})
    piece.put(group.rows, {"permutation_p": test["permutation_p"]})
