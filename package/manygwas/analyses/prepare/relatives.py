"""The rule about relatives: who is dropped or projected, and a sparse or a given matrix."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.call_rates import poorly_called
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Kinship, Relatives
from manygwas.analyses.prepare.steps import COMPARE, makes_sparse, projects
from manygwas.analyses.prepare.stored_kinship import StoredKinship, given_matrix
from manygwas.cohort.matching import find_listed, nothing_in_common, split_joined_ids
from manygwas.cohort.matrix_formats import write_sparse
from manygwas.cohort.sparse_matrix import SparseMatrix, require_small_families
from manygwas.cohort.unrelated import read_pairs, samples_to_drop
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.genotypes.source import open_source
from manygwas.steps.job import Job
from manygwas.system.files import file_digest, write_json
from manygwas.tables.ids import SampleIds
from manygwas.tables.tsv import write_tsv

if TYPE_CHECKING:  # most runs need no torch here
    from manygwas.analyses.prepare.pair_search import Pairs

logger = logging.getLogger(__name__)

# Among millions of pairs, noise alone reaches about 5 standard errors.
NOISE_MARGIN = 6
# The share of the samples that may be dropped for pairs that could be noise.
MAX_DOUBTFUL = 0.05


def find_relatives(job: Job[PrepareLayout]) -> None:
    config = job.config
    found = Relatives({"method": "modelled" if config.is_mixed else "kept"})
    pairs: Pairs = []
    if COMPARE.when(config):
        from manygwas.analyses.prepare.pair_search import found_pairs

        pairs, compared = found_pairs(job)
    everyone = job.layout.everyone()
    poor = poorly_called(job, everyone)  # they go first, so that no relative goes for their sake
    between = [(one, own[~(poor[own["first"]] | poor[own["second"]])]) for one, own in pairs]
    if isinstance(setting := config.samples.unrelated, str):
        found = _listed(job, everyone, poor, Path(setting))
    elif setting:
        found = _unrelated(job, everyone, between)
    elif projects(config):
        found = _projected(config, everyone, between, found)
    found = replace(found, poorly_called=_keys(everyone, np.flatnonzero(poor)))
    if makes_sparse(config):
        found = replace(found, kinship=_sparse(job, everyone, pairs, compared))
    elif config.is_mixed and config.mixed.kinship_file:
        kinship = given_matrix(job, everyone)
        found = replace(found, digests=found.digests | job.digests, kinship=kinship)
    write_json(job.out.relatives, found)


def _keys(everyone: SampleIds, numbers: Iterable[int]) -> list[tuple[str, str]]:
    return [(everyone.families[number], everyone.ids[number]) for number in sorted(numbers)]


def _listed(
    job: Job[PrepareLayout], everyone: SampleIds, poor: np.ndarray, path: Path
) -> Relatives:
    layout, sides = job.layout, read_pairs(path, job.config.samples.kinship)
    first, second = (find_listed(everyone, side) for side in sides)
    if sides[0].ids and max(first.max(), second.max()) < 0 and not _is_genotyped(layout, sides):
        raise InputError(
            f"samples.unrelated: {nothing_in_common(everyone, sides[0])} If it rightly names "
            "nobody here, set `samples.unrelated: false`."
        )
    counts = (np.minimum(first, second) >= 0) & ~poor[first] & ~poor[second]
    pairs = list(zip(first[counts].tolist(), second[counts].tolist(), strict=True))
    drop = _keys(everyone, samples_to_drop(pairs))
    summary = {"method": "listed pairs", "pairs": len(pairs)}
    return Relatives(summary, drop, {str(path): file_digest(path)})


def _is_genotyped(layout: PrepareLayout, sides: tuple[SampleIds, SampleIds]) -> bool:
    """Whether the list is this study's after all, and its people are just not analysed."""
    genotyped = split_joined_ids(open_source(layout.files()[0].file).samples(), sides)
    return any(not set(genotyped.ids).isdisjoint(side.ids) for side in sides)


def _unrelated(job: Job[PrepareLayout], everyone: SampleIds, found: Pairs) -> Relatives:
    cutoff, pairs = job.config.samples.kinship, []
    for calls, own in found:
        pairs += (close := own[own["value"] > cutoff].tolist())
        sure = [pair[:2] for pair in close if pair[2] > NOISE_MARGIN * calls.noise]
        doubtful = len(samples_to_drop(pair[:2] for pair in close)) - len(samples_to_drop(sure))
        if doubtful > MAX_DOUBTFUL * calls.samples:
            raise InputError(
                f"samples.unrelated: with {calls.variants:,} variants of {calls.path}, kinship "
                f"has a standard error of {calls.noise:.3f}, so {doubtful:,} of "
                f"{calls.samples:,} samples would be dropped for what may be noise. "
                + calls.choices
            )
    keys = list(zip(everyone.families, everyone.ids, strict=True))
    dropped = samples_to_drop((first, second) for first, second, _ in pairs)
    names = ("FID1", "IID1", "FID2", "IID2", "KINSHIP")
    rows = [(*keys[first], *keys[second], value) for first, second, value in pairs]
    columns = {name: [row[column] for row in rows] for column, name in enumerate(names)}
    write_tsv(job.out.relatives.with_name("pairs.tsv"), [pa.table(columns)], for_programs=True)
    logger.info(f"{len(pairs):,} related pairs; {len(dropped):,} samples are dropped")
    main = found[0][0]
    summary = {"method": "KING-robust", "variants": main.variants, "se": round(main.noise, 4)}
    return Relatives(summary | {"kinship": cutoff, "pairs": len(pairs)}, _keys(everyone, dropped))


def _projected(config: Config, everyone: SampleIds, found: Pairs, kept: Relatives) -> Relatives:
    """Who is left out, so that the genotypes' components are fitted on no related pair."""
    cutoffs = [calls.projected_cutoff(config) for calls, _ in found]
    close = np.hstack([own[own["value"] > x] for (_, own), x in zip(found, cutoffs, strict=True)])
    projected = _keys(everyone, samples_to_drop(close[["first", "second"]].tolist()))
    summary = kept.summary | {"kinship": round(cutoffs[0], 4), "pairs": len(close)}
    return replace(kept, summary=summary, projected=projected)


def _sparse(
    job: Job[PrepareLayout], everyone: SampleIds, found: Pairs, held: np.ndarray
) -> Kinship:
    """Twice each kinship, with 1 on the diagonal. A cutoff can leave that indefinite."""
    config = job.config
    cutoffs, main = [calls.sparse_cutoff(config) for calls, _ in found], found[0][0]
    pairs = np.hstack([own[own["value"] > x] for (_, own), x in zip(found, cutoffs, strict=True)])
    pairs["value"] *= 2
    matrix = SparseMatrix(pairs, np.ones(len(everyone.ids))).on(held)
    require_small_families(matrix, main.path, "Raise `mixed.min_relationship`")
    matrix, rows = matrix.made_positive()[0], np.full(len(everyone.ids), -1)
    rows[held] = np.arange(len(held))
    (stored := StoredKinship(job.out)).save(rows, matrix)
    families, ids = ([names[n] for n in held] for names in (everyone.families, everyone.ids))
    write_sparse(stored.folder / "relatives", matrix, replace(everyone, families=families, ids=ids))
    logger.info(f"{len(pairs):,} pairs have a relationship over {2 * cutoffs[0]:.3f}")
    note = (
        f"The sparse matrix holds relationships over {2 * cutoffs[0]:.3f}, since {main.variants:,} "
        f"variants cannot tell less from noise, and mixed.min_relationship is "
        f"{config.mixed.min_relationship:g}."
    )
    is_raised = 2 * cutoffs[0] > config.mixed.min_relationship
    return Kinship(matrix.digest, 1, [note] * is_raised, main.variants)
