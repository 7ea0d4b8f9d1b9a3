"""The rule about relatives: which samples `samples.unrelated` drops."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.aligned import AlignedSamples, read_lists
from manygwas.cohort.matching import find_listed, nothing_in_common, split_joined_ids
from manygwas.cohort.unrelated import KINSHIP_CUTOFF, read_pairs, samples_to_drop
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.files import file_digest, read_json, write_json
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.genotypes.source import open_source
from manygwas.layout import Layout
from manygwas.results.tsv import write_tsv
from manygwas.tables.ids import SampleIds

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


def find_relatives(layout: Layout, config: Config) -> None:
    report: dict[str, Any] = {"drop": [], "digests": {}}
    if isinstance(setting := config.samples.unrelated, str):
        _drop_listed(layout, Path(setting), report)
    elif setting:
        _drop_estimated(layout, report)
    else:
        report["summary"] = {"method": "modelled" if config.is_mixed else "kept"}
    write_json(layout.relatives, report)


def _drop_listed(layout: Layout, path: Path, report: dict[str, Any]) -> None:
    everyone, sides = AlignedSamples.union(read_lists(layout)), read_pairs(path)
    first, second = (find_listed(everyone, side) for side in sides)
    if sides[0].ids and max(first.max(), second.max()) < 0 and not _is_genotyped(layout, sides):
        raise InputError(
            f"samples.unrelated: {nothing_in_common(everyone, sides[0])} If it rightly names "
            "nobody here, set `samples.unrelated: false`."
        )
    pairs = [(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True) if min(a, b) >= 0]
    report["drop"] = [
        [everyone.families[n], everyone.ids[n]] for n in sorted(samples_to_drop(pairs))
    ]
    report["digests"][str(path)] = file_digest(path)
    report["summary"] = {"method": "listed pairs", "pairs": len(pairs)}


def _is_genotyped(layout: Layout, sides: tuple[SampleIds, SampleIds]) -> bool:
    """Whether the list is this study's after all, and its people are just not analysed."""
    genotyped = split_joined_ids(open_source(read_index(layout)[0].file).samples(), sides)
    return any(not set(genotyped.ids).isdisjoint(side.ids) for side in sides)


def _drop_estimated(layout: Layout, report: dict[str, Any]) -> None:
    """Each pair is judged on the sample list that has both people and the most variants."""
    lists, list_of_file = read_lists(layout), read_json(layout.aligned)["list_of_file"]
    files: list[list[IndexedFile]] = [[] for _ in lists]
    for file in read_index(layout):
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
        found, about = _estimate(layout, lists[number], files[number], unknown)
        pairs += [
            (people[first], people[second], value)
            for first, second, value in found
            if not any({people[first], people[second]} <= known for known in judged)
        ]
        judged.append(set(people))
        report.setdefault("summary", {"method": "KING-robust"} | about)
    dropped = samples_to_drop((first, second) for first, second, _ in pairs)
    report["drop"] = [keys[number] for number in sorted(dropped)]
    report["summary"]["pairs"] = len(pairs)
    names = ("FID1", "IID1", "FID2", "IID2", "KINSHIP")
    rows = [(*keys[first], *keys[second], value) for first, second, value in pairs]
    columns = {name: [row[column] for row in rows] for column, name in enumerate(names)}
    write_tsv(layout.relatives.with_name("pairs.tsv"), [pa.table(columns)], for_programs=True)
    logger.info(f"{len(pairs):,} related pairs; {len(dropped):,} samples are dropped")


def _estimate(
    layout: Layout, samples: AlignedSamples, files: list[IndexedFile], unknown: list[str]
) -> tuple[list[tuple[int, int, float]], dict[str, float]]:
    """One list's related pairs. `unknown` are its samples that the main list lacks."""
    from manygwas.cohort.kinship import KinshipEstimator, thinned_calls

    calls, path = (
        thinned_calls(layout, files, samples.positions, KINSHIP_VARIANTS),
        files[0].file.path,
    )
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
    pairs, noise = estimator.pairs(KINSHIP_CUTOFF), estimator.noise()
    sure = [pair[:2] for pair in pairs if pair[2] > NOISE_MARGIN * noise]
    doubtful = len(samples_to_drop(pair[:2] for pair in pairs)) - len(samples_to_drop(sure))
    if doubtful > MAX_DOUBTFUL * len(calls):
        raise InputError(
            f"samples.unrelated: with {calls.shape[1]:,} variants of {path}, kinship has a "
            f"standard error of {noise:.3f}, so {doubtful:,} of {len(calls):,} samples would be "
            f"dropped for what may be noise. {choices}"
        )
    return pairs, {"variants": calls.shape[1], "se": round(noise, 4)}
