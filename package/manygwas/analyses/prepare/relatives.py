"""The rule about relatives: which samples `samples.unrelated` drops."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.records import Relatives
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.matching import find_listed, nothing_in_common, split_joined_ids
from manygwas.cohort.unrelated import KINSHIP_CUTOFF, read_pairs, samples_to_drop
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import open_source
from manygwas.steps.job import Job
from manygwas.system.files import digest_of, file_digest, write_json
from manygwas.system.progress import Progress
from manygwas.tables.ids import SampleIds
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

KINSHIP_VARIANTS, MIN_VARIANTS = 20_000, 200
# Among millions of pairs, noise alone reaches about 5 standard errors.
NOISE_MARGIN = 6
# The share of the samples that may be dropped for pairs that could be noise.
MAX_DOUBTFUL = 0.05
LIST_CHOICE = (
    "give a list of related pairs, such as the output of plink2 --make-king-table on genome-wide "
    "genotypes, as `samples.unrelated: FILE`"
)


def find_relatives(job: Job[PrepareLayout]) -> None:
    found = Relatives({"method": "modelled" if job.config.is_mixed else "kept"})
    if isinstance(setting := job.config.samples.unrelated, str):
        found = _listed(job.layout, Path(setting))
    elif setting:
        found = _estimated(job)
    if job.config.is_mixed and job.config.mixed.kinship_file:
        from manygwas.analyses.prepare.given import given_matrix

        found = replace(found, digests=found.digests | job.digests, kinship=given_matrix(job))
    write_json(job.out.relatives, found)


def _listed(layout: PrepareLayout, path: Path) -> Relatives:
    everyone, sides = AlignedSamples.union(layout.lists()), read_pairs(path)
    first, second = (find_listed(everyone, side) for side in sides)
    if sides[0].ids and max(first.max(), second.max()) < 0 and not _is_genotyped(layout, sides):
        raise InputError(
            f"samples.unrelated: {nothing_in_common(everyone, sides[0])} If it rightly names "
            "nobody here, set `samples.unrelated: false`."
        )
    pairs = [(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True) if min(a, b) >= 0]
    drop = [(everyone.families[n], everyone.ids[n]) for n in sorted(samples_to_drop(pairs))]
    summary = {"method": "listed pairs", "pairs": len(pairs)}
    return Relatives(summary, drop, {str(path): file_digest(path)})


def _is_genotyped(layout: PrepareLayout, sides: tuple[SampleIds, SampleIds]) -> bool:
    """Whether the list is this study's after all, and its people are just not analysed."""
    genotyped = split_joined_ids(open_source(layout.files()[0].file).samples(), sides)
    return any(not set(genotyped.ids).isdisjoint(side.ids) for side in sides)


def _estimated(job: Job[PrepareLayout]) -> Relatives:
    """Each pair is judged on the sample list that has both people and the most variants."""
    layout, summary = job.layout, dict[str, Any]()
    lists, list_of_file = layout.lists(), layout.alignment().list_of_file
    files: list[list[IndexedFile]] = [[] for _ in lists]
    for file in layout.files():
        files[list_of_file[file.number]].append(file)
    sizes = [sum(sum(file.autosomes.values()) for file in found) for found in files]
    everyone = AlignedSamples.union(lists)
    keys = list(zip(everyone.families, everyone.ids, strict=True))
    judged: list[set[int]] = []
    pairs: list[tuple[int, int, float]] = []
    for number in np.argsort(np.negative(sizes), kind="stable").tolist():
        people = find_listed(everyone, AlignedSamples.union([lists[number]])).tolist()
        if any(known.issuperset(people) for known in judged):
            continue
        unknown = [everyone.ids[n] for n in people if judged and n not in judged[0]]
        inputs = [file.identity for file in files[number]]
        key = digest_of([job.step.version, inputs, lists[number].positions.tolist()])
        work = partial(_estimate, job, key, lists[number], files[number], unknown)
        found, about = job.part(key, work)
        pairs += [
            (people[first], people[second], value)
            for first, second, value in found
            if not any({people[first], people[second]} <= known for known in judged)
        ]
        judged.append(set(people))
        summary = summary or {"method": "KING-robust"} | about
    dropped = samples_to_drop((first, second) for first, second, _ in pairs)
    names = ("FID1", "IID1", "FID2", "IID2", "KINSHIP")
    rows = [(*keys[first], *keys[second], value) for first, second, value in pairs]
    columns = {name: [row[column] for row in rows] for column, name in enumerate(names)}
    write_tsv(job.out.relatives.with_name("pairs.tsv"), [pa.table(columns)], for_programs=True)
    logger.info(f"{len(pairs):,} related pairs; {len(dropped):,} samples are dropped")
    return Relatives(summary | {"pairs": len(pairs)}, [keys[number] for number in sorted(dropped)])


def _estimate(
    job: Job,
    key: str,
    samples: AlignedSamples,
    files: list[IndexedFile],
    unknown: list[str],
    _: Any,
) -> tuple[list[tuple[int, int, float]], dict[str, float]]:
    """One list's related pairs, with a part for each row of tiles.

    `unknown` are its samples that the main list lacks.
    """
    from manygwas.cohort.kinship import KinshipEstimator, thinned_calls

    calls, path = thinned_calls(files, samples.positions, KINSHIP_VARIANTS), files[0].file.path
    choices = f"Instead, {LIST_CHOICE}; or keep relatives with `samples.unrelated: false`."
    if unknown:
        choices = (
            f"That leaves unknown the kinship of {len(unknown):,} samples that the other genotypes "
            f"lack ({a_few(unknown)}). Leave them out with `samples.remove: FILE`, or "
            f"{LIST_CHOICE}."
        )
    if calls.shape[1] < MIN_VARIANTS:
        raise InputError(
            f"samples.unrelated needs at least {MIN_VARIANTS} common, well-called autosomal "
            f"variants, and {path} has {calls.shape[1]}. {choices}"
        )
    estimator = KinshipEstimator(calls)
    rows = [f"{key}-{top}-of-{len(estimator.tiles)}" for top in range(len(estimator.tiles))]
    tiles = sum(len(rows) - top for top, row in enumerate(rows) if not job.finished(row))
    pairs, noise, progress = [], estimator.noise(), Progress("tiles of kinship computed", tiles)

    def row_of_tiles(top: int, _: Any) -> list[tuple[int, int, float]]:
        return estimator.pairs(top, KINSHIP_CUTOFF, progress)

    for top, row in enumerate(rows):
        pairs += job.part(row, partial(row_of_tiles, top))
    sure = [pair[:2] for pair in pairs if pair[2] > NOISE_MARGIN * noise]
    doubtful = len(samples_to_drop(pair[:2] for pair in pairs)) - len(samples_to_drop(sure))
    if doubtful > MAX_DOUBTFUL * len(calls):
        raise InputError(
            f"samples.unrelated: with {calls.shape[1]:,} variants of {path}, kinship has a "
            f"standard error of {noise:.3f}, so {doubtful:,} of {len(calls):,} samples would be "
            f"dropped for what may be noise. {choices}"
        )
    return pairs, {"variants": calls.shape[1], "se": round(noise, 4)}
