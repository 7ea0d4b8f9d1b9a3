"""The rule about relatives: drop them when asked to, and otherwise look for them quickly."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.aligned import AlignedSamples, read_lists
from manygwas.cohort.matching import find_listed, nothing_in_common
from manygwas.cohort.unrelated import KINSHIP_CUTOFF, read_pairs, samples_to_drop
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.files import file_digest, read_json, write_json
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.layout import Layout
from manygwas.results.tsv import write_tsv

logger = logging.getLogger(__name__)

KINSHIP_VARIANTS, MIN_VARIANTS = 20_000, 200
QUICK_VARIANTS, QUICK_SAMPLES, QUICK_RUNS = 6000, 2000, 20
# Among millions of pairs, noise alone reaches about 5 standard errors.
NOISE_MARGIN = 6


def find_relatives(layout: Layout, config: Config) -> None:
    lists, setting = read_lists(layout), config.samples.unrelated
    list_of_file = read_json(layout.aligned)["list_of_file"]
    files: list[list[IndexedFile]] = [[] for _ in lists]
    for file in read_index(layout):
        files[list_of_file[file.number]].append(file)
    # Kinship comes from the sample list that has the most autosomal variants.
    best = np.argmax([sum(sum(file.autosomes.values()) for file in found) for found in files])
    report: dict[str, Any] = {"warnings": [], "drop": [], "digests": {}}
    if isinstance(setting, str):
        _drop_listed(Path(setting), lists, report)
    elif setting:
        _drop_estimated(layout, lists[best], files[best], report)
        if others := len(AlignedSamples.union(lists).ids) - len(lists[best].ids):
            report["warnings"].append(
                f"samples.unrelated: {others:,} samples are not in {lists[best].source}, so "
                "their kinship is unknown. They were kept."
            )
    elif config.is_mixed:
        report["summary"] = {"method": "modelled"}
    else:
        _check_quickly(layout, lists[best], files[best], report)
    write_json(layout.relatives, report)


def _drop_listed(path: Path, lists: list[AlignedSamples], report: dict[str, Any]) -> None:
    everyone = AlignedSamples.union(lists)
    sides = read_pairs(path)
    first, second = (find_listed(everyone, side) for side in sides)
    if sides[0].ids and (first < 0).all() and (second < 0).all():
        report["warnings"].append(str(nothing_in_common(everyone, sides[0])))
    pairs = [(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True) if min(a, b) >= 0]
    report["drop"] = [
        [everyone.families[n], everyone.ids[n]] for n in sorted(samples_to_drop(pairs))
    ]
    report["digests"][str(path)] = file_digest(path)
    report["summary"] = {"method": "listed pairs", "pairs": len(pairs)}


def _drop_estimated(
    layout: Layout, samples: AlignedSamples, files: list[IndexedFile], report: dict[str, Any]
) -> None:
    from manygwas.cohort.kinship import KinshipEstimator, thinned_calls

    calls = thinned_calls(layout, files, samples.positions, KINSHIP_VARIANTS)
    if calls.shape[1] < MIN_VARIANTS:
        raise InputError(
            f"samples.unrelated needs at least {MIN_VARIANTS} common, well-called autosomal "
            f"variants, and {files[0].file.path} has {calls.shape[1]}. Give it a list of related "
            "pairs in place of `true`, such as the output of plink2 --make-king-table."
        )
    estimator = KinshipEstimator(calls)
    pairs, noise = estimator.pairs(KINSHIP_CUTOFF), estimator.noise()
    if NOISE_MARGIN * noise > KINSHIP_CUTOFF:
        report["warnings"].append(
            f"samples.unrelated: with {calls.shape[1]:,} variants, kinship has a standard error of "
            f"{noise:.3f}, so some unrelated samples may have been dropped. Use genome-wide "
            "genotypes, or give a list of related pairs."
        )
    dropped = samples_to_drop((first, second) for first, second, _ in pairs)
    report["drop"] = [samples.keys[number] for number in sorted(dropped)]
    report["summary"] = {"method": "KING-robust", "variants": calls.shape[1], "pairs": len(pairs)}
    names = ("FID1", "IID1", "FID2", "IID2", "KINSHIP")
    rows = [(*samples.keys[first], *samples.keys[second], value) for first, second, value in pairs]
    columns = {name: [row[column] for row in rows] for column, name in enumerate(names)}
    write_tsv(layout.relatives.with_name("pairs.tsv"), [pa.table(columns)])
    logger.info(f"{len(pairs):,} related pairs; {len(dropped):,} samples are dropped")


def _check_quickly(
    layout: Layout, samples: AlignedSamples, files: list[IndexedFile], report: dict[str, Any]
) -> None:
    report["summary"] = {"method": "not checked: too few variants"}
    if sum(sum(file.autosomes.values()) for file in files) < MIN_VARIANTS:
        return
    from manygwas.cohort.kinship import KinshipEstimator, thinned_calls

    # Runs of neighbours, since relatives are often listed together.
    runs = np.array_split(np.arange(len(samples.positions)), QUICK_RUNS)
    chosen = np.concatenate([run[: QUICK_SAMPLES // QUICK_RUNS] for run in runs])
    calls = thinned_calls(layout, files, samples.positions[chosen], QUICK_VARIANTS)
    if calls.shape[1] < MIN_VARIANTS:
        return
    estimator = KinshipEstimator(calls)
    pairs = estimator.pairs(max(KINSHIP_CUTOFF, NOISE_MARGIN * estimator.noise()))
    report["summary"] = {"method": "quick check", "samples": len(chosen), "pairs": len(pairs)}
    if pairs:
        first, second, value = max(pairs, key=lambda pair: pair[2])
        report["warnings"].append(
            f"The cohort holds relatives: {len(pairs):,} close pairs among {len(chosen):,} samples "
            f"checked, such as '{samples.ids[chosen[first]]}' and '{samples.ids[chosen[second]]}' "
            f"(kinship {value:.2f}). That inflates the statistics. Set scan.model: mixed, or "
            "samples.unrelated: true."
        )
