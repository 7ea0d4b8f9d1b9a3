"""The stop for ancestry and relatives, before any test is made."""

import hashlib
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.traits import TESTED
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.files import read_json, write_json
from manygwas.genotypes.chromosomes import is_autosome
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.inflation.estimate import Estimates, Traits, estimate
from manygwas.inflation.markers import read_markers
from manygwas.layout import Layout
from manygwas.results.tsv import write_tsv
from manygwas.scan.prepared import PreparedCohort

logger = logging.getLogger(__name__)

MIN_DF, SHOWN_TRAITS = 20, 5
# A long scan affords more markers, which show fainter structure, for about 1% of its time.
USUAL_MARKERS, MOST_MARKERS, TESTS_A_MARKER, MOST_CALLS = 4096, 16_384, 2**17, 2**30


def check_inflation(layout: Layout, config: Config) -> None:
    """Writes each trait's estimate and a summary, or stops if one is past `scan.max_inflation`."""
    limit = config.scan.max_inflation
    if config.is_mixed:
        write_json(layout.inflation, {"method": "modelled"})
        return
    prep, index = read_json(layout.prep), read_index(layout)
    checked = [
        found
        for number in range(len(prep["cohorts"]))
        if (found := _of_cohort(layout, config, prep, index, number))
    ]
    if not checked:
        write_json(
            layout.inflation, {"method": "not checked: too few samples or independent variants"}
        )
        return
    # Where sample lists differ, a trait is described on the list that inflates it most.
    numbers = np.hstack([numbers for numbers, _ in checked])
    columns = {
        name: np.hstack([getattr(found, name) for _, found in checked])
        for name in ("inflation", "se", "from_relatives", "is_past")
    }
    order = np.lexsort((-columns["inflation"], ~columns["is_past"]))
    order = order[np.sort(np.unique(numbers[order], return_index=True)[1])]
    past = int(columns.pop("is_past")[order].sum())
    table = pa.table(
        {"trait": pa.array(prep["traits"], pa.string()).take(numbers[order])}
        | {name: values[order].astype(float).round(4) for name, values in columns.items()}
    )
    listed = layout.inflation.with_name("traits.tsv")
    write_tsv(listed, [table])
    worst = table.slice(0, min(SHOWN_TRAITS, max(1, past))).to_pylist()
    if past:
        raise InputError(_refusal(config, worst, past, len(table), listed))
    median = round(float(np.median(table["inflation"])), 4)
    summary = {"method": "estimated", "limit": limit, "median": median, "largest": worst[0]}
    write_json(layout.inflation, summary)
    logger.info(f"Ancestry and relatives inflate the median trait's tests {median:.3f} times")


def _of_cohort(
    layout: Layout, config: Config, prep: dict[str, Any], index: list[IndexedFile], number: int
) -> tuple[np.ndarray, Estimates] | None:
    """The numbers of its tested traits, and their estimates."""
    about, prepared = prep["cohorts"][number], PreparedCohort(layout.cohort(number))
    has_autosomes = any(file.autosomes for file in index)
    chromosomes: dict[int, list[str]] = {}
    for file, chrom in about["chromosomes"]:
        if is_autosome(chrom) or (chrom == "X" and not has_autosomes):
            chromosomes.setdefault(file, []).append(chrom)
    numbers, frame = (
        np.flatnonzero(np.array(about["status"]) == TESTED),
        prepared.covariates().frame,
    )
    if not len(numbers) or frame.shape[1] - len(frame) < MIN_DF:
        return None
    sources = [(index[file], names) for file, names in chromosomes.items()]
    draws = _draws(prepared.folder / "samples.tsv", config.seed)
    scanned = sum(file.variants for file in index) // len(prep["cohorts"]) * config.scans
    wanted = min(scanned * len(numbers) // TESTS_A_MARKER, MOST_MARKERS, MOST_CALLS // len(draws))
    wanted = max(USUAL_MARKERS, wanted)
    if not (markers := read_markers(layout, sources, prepared.positions(), frame.T, draws, wanted)):
        return None
    traits = Traits(prepared.read_residuals, numbers)
    limit = config.scan.max_inflation or math.inf
    return numbers, estimate(markers, traits, draws, limit, config.seed, scanned)


def _draws(samples: Path, seed: int) -> np.ndarray:
    """A uniform number for each sample that follows from its ID, so that order does not matter."""
    rows = samples.read_bytes().splitlines()[1:]
    words = (hashlib.blake2b(b"%d %s" % (seed, row), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(words), "<u8") / 2.0**64


def _refusal(
    config: Config, worst: list[dict[str, Any]], past: int, traits: int, listed: Path
) -> str:
    figures = ", ".join(f"'{row['trait']}' {row['inflation']:.2f} times" for row in worst)
    largest, related, scan = worst[0]["inflation"], worst[0]["from_relatives"], config.scan
    cause = "close relatives" if 2 * related > largest - 1 else "ancestry or distant relatives"
    choices = [
        "for ancestry, add principal components of the genotypes, or more of them, as covariates "
        "(`covariates.path: FILE`, such as the .eigenvec of plink2 --pca)",
        "model both with `scan.model: mixed`"
        + ", without the interaction or joint test" * bool(scan.interaction or scan.multivariate),
        *["drop close relatives with `samples.unrelated: true`"]
        * (config.samples.unrelated is not True),
        f"or accept inflated tests with `scan.max_inflation: {math.ceil(20 * largest) / 20:g}`, "
        "or `scan.max_inflation: null` for any",
    ]
    return (
        f"Ancestry and relatives would inflate the tests of {past:,} of {traits:,} trait(s) past "
        f"scan.max_inflation ({scan.max_inflation:g}), and give false hits. The inflation "
        f"of chi-square after the covariates: {figures}{', ...' * (past > len(worst))}; {listed} "
        f"has all. The first comes mostly from {cause}. The choices: {'; '.join(choices)}."
    )
