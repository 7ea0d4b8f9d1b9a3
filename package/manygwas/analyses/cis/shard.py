"""The job that computes every feature but BSLMM for one shard of windows."""

from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.bslmm import chains
from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Shard
from manygwas.analyses.cis.features import Kinship, ld_metric
from manygwas.analyses.cis.fitting import Trait, fit
from manygwas.analyses.cis.heritability import Background, haseman_elston
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.parts import in_parts, table_of
from manygwas.analyses.cis.signals import Signal, association_of, best_signals, strongest
from manygwas.analyses.cis.tables import OK, PART_UNITS, TOO_FEW_VARIANTS, WEIGHTS
from manygwas.analyses.cis.windows import Pattern, Piece, Windows
from manygwas.config import Config
from manygwas.steps.job import Job


def window_features(job: Job[CisLayout]) -> list[str]:
    with Windows(job.layout, job.config) as windows:
        write = partial(_write_part, job, windows)
        return list(in_parts(job, job.spec(Shard).edges, "traits", write))


def _write_part(job: Job[CisLayout], windows: Windows, first: int, last: int, stem: Path) -> None:
    """The units, and their weights in the same order."""
    units, waiting, weights = windows.units(first, last), list[Trait](), [WEIGHTS.empty_table()]
    for piece in windows.pieces(units):
        signals = []
        for pattern in piece.patterns():
            signals += _describe(piece, pattern, job.config)
            del pattern  # and its copies of the window, before the next are made
        _put_tests(piece, signals)
        if not piece.has_features:
            piece.units["status"][piece.units["status"] == OK] = TOO_FEW_VARIANTS
        if "elastic_net" in windows.settings.features:
            usable = np.flatnonzero(piece.units["status"] == OK).tolist()
            waiting += [(piece, row) for row in usable]
    for (piece, row), found in zip(waiting, fit(job, waiting), strict=True):
        piece.put(row, found.features())
        labels = piece.variants.take(found.models[-1].variants)
        name = pa.repeat(piece.units["trait"][row], len(labels))
        scaled = found.models[-1].weights * piece.units["scale"][row]
        weights.append(pa.table([name, *labels.columns, scaled], schema=WEIGHTS))
    columns = [pa.array(units[one.name], one.type, from_pandas=True) for one in PART_UNITS]
    pq.write_table(pa.table(columns, schema=PART_UNITS), table_of(stem, "units"))
    pq.write_table(pa.concat_tables(weights), table_of(stem, "weights"))


def _describe(piece: Piece, pattern: Pattern, config: Config) -> list[Signal]:
    """All but the elastic net, for the traits of a window that have the same donors."""
    features, signals = config.section(Cis).features * piece.has_features, list[Signal]()
    kinship = Kinship(pattern.centred) if {"geometry", "he"} & set(features) else None
    geometry = cache(lambda one: {"p_eff": one.p_eff, "ld_metric": ld_metric(pattern.dosages)})
    for own in piece.independent(pattern):
        association = association_of(own)
        if not association.testable.any():
            piece.units["status"][own.rows] = "no variant varies among its donors"
            continue
        if kinship and "geometry" in features:
            piece.put(own.rows, geometry(kinship))
        if kinship and "he" in features:
            background, residuals = None, (own.before or own).residuals
            if piece.relatedness:
                matrix = piece.relatedness.matrix(pattern.projection.present)
                background = Background(matrix, own.share)
            piece.put(own.rows, haseman_elston(kinship, pattern.basis, residuals, background))
        if "bslmm" in features:
            digests = [one.digest for one in chains(piece, own, config)]
            piece.put(own.rows, {"bslmm_digest": digests})
        piece.put(own.rows, {"background_share": own.share})
        signals += best_signals(piece, own, association, config)
    return signals


def _put_tests(piece: Piece, signals: list[Signal]) -> None:
    sizes = Counter(piece.units["cluster"][signal.row] for signal in signals)
    for signal in signals:
        best = {f"best_{key}": value for key, value in signal.test.items()}
        piece.put(signal.row, {key: best[key] for key in best.keys() & piece.units.keys()})
        piece.put(signal.row, {"df": signal.test["df"]})
        if piece.units["group"][signal.row] is not None:
            piece.put(signal.row, {"group_size": sizes[piece.units["cluster"][signal.row]]})
    for signal, permuted in strongest(piece, signals):
        piece.put(signal.row, permuted.columns() | {"curve": permuted.curve().astype(np.float32)})
