"""What the partitioned regressions share: each annotation's scores, and their overlaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.cross_trait.annotation_files import read_annotations, read_listed_annotations
from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.genotypes import LdGenotypes
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.ld_files import is_common, read_weights, scored_files
from manygwas.analyses.cross_trait.partitioned import Annotations, Scores, first_collinear
from manygwas.analyses.cross_trait.reference import Reference, scored
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.steps.job import Job
from manygwas.system.files import read_json, write_json
from manygwas.system.progress import Progress

BASE = "base"
ROUNDED = 0.005  # of an annotation's sum: files round frequencies, some of them to 0.05


@dataclass(frozen=True)
class Annotated:
    """A chromosome. Its scores and values have the same columns."""

    names: list[str]
    ids: pa.ChunkedArray  # of the variants with scores
    scores: np.ndarray
    values: np.ndarray  # of all the reference's variants
    common: np.ndarray
    sums: np.ndarray  # over the common ones


def gather_annotations(job: Job[CrossTraitLayout]) -> None:
    settings = job.config.section(CrossTrait)
    for population in range(len(settings.populations)):
        variants = Reference(job.layout, population).table().select(["chrom", "id", "L2"])
        weights = _weights(variants, job.config)
        pieces = _given(job.config) if settings.ld_scores else _computed(job, population)
        path = job.out.annotation_scores(population)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path.with_suffix(".json"), _written(pieces, variants["id"], path))
        totals = np.load(path, mmap_mode="r").sum(axis=1, dtype=np.float64)
        np.savez(path.with_suffix(".npz"), total=totals, weight=weights)


def load(layout: CrossTraitLayout, population: int) -> tuple[Scores, Annotations]:
    path = layout.annotation_scores(population)
    scores = Scores(np.asarray(np.load(path, mmap_mode="r")), **np.load(path.with_suffix(".npz")))
    return scores, read_json(path.with_suffix(".json"), Annotations)


def _written(pieces: Iterator[Annotated], ids: pa.ChunkedArray, path: Path) -> Annotations:
    """Writes the scores of the regression variants, whose IDs come in the pieces' order."""
    done, variants, progress = 0, 0, Progress("variants' annotations", len(ids))
    for number, one in enumerate(pieces):
        if not number:
            names, count = one.names, len(one.names)
            scores = np.lib.format.open_memmap(path, "w+", np.float32, (len(ids), count))
            (every, overlaps), sums = np.zeros((2, count, count)), np.zeros(count)
            is_binary = np.ones(count, bool)
        if one.names != names:
            raise InputError(
                "cross_trait.ld_scores: the chromosomes' files have different columns. Give all "
                "the same ones, in the same order."
            )
        own, common = one.scores[pc.is_in(one.ids, ids).to_numpy()], one.values[one.common]
        scores[done : done + len(own)] = own
        done, variants = done + len(own), variants + len(common)
        every += one.values.T @ one.values
        overlaps += common.T @ common
        sums += one.sums
        is_binary &= ((one.values == 0) | (one.values == 1)).all(axis=0)
        progress.advance(len(own))
    if columns := [names[column] for column in first_collinear(every)]:
        fault = f"follows from {a_few(columns[1:])}" if columns[1:] else "is 0 for every variant"
        raise InputError(
            f"cross_trait.annotations: '{columns[0]}' {fault}, so h2 cannot be partitioned among "
            f"them. Remove it. '{BASE}', which holds every variant, is always among them."
        )
    scores.flush()
    return Annotations(names, is_binary.tolist(), variants, sums.tolist(), overlaps.tolist())


def _computed(job: Job[CrossTraitLayout], population: int) -> Iterator[Annotated]:
    genotypes, config = LdGenotypes.load(job.layout, population), job.config
    pattern, autosomes = str(config.section(CrossTrait).annotations), config.genotypes.autosomes
    for chrom in job.layout.about(population).sizes:
        table = scored(job.layout, f"{population}_{chrom}")
        given = read_annotations(pattern, genotypes.variants(chrom), table, autosomes)
        values = np.column_stack([np.ones(len(table)), *given.values()])
        scores = np.column_stack([table[f"{name}L2"] for name in ("", *given)])
        common = is_common(table["eaf"].to_numpy())
        yield Annotated([BASE, *given], table["id"], scores, values, common, values[common].sum(0))


def _given(config: Config) -> Iterator[Annotated]:
    settings, autosomes = config.section(CrossTrait), config.genotypes.autosomes
    patterns = str(settings.annotations), str(settings.partitioned.frequencies)
    for one in scored_files(Path(str(settings.ld_scores)), autosomes, settings.takes, every=True):
        names = [name.removesuffix("L2") or BASE for name in one.counts]
        given, eaf = read_listed_annotations(*patterns, list(one.shares), autosomes)
        given = {BASE: np.ones(len(eaf))} | given
        if len(given) != len(names):
            raise InputError(
                f"{one.path} has scores for {a_few(names)}, and cross_trait.annotations has "
                f"{a_few(list(given))}. Give the annotations that those scores were made from."
            )
        # ldsc goes by their order, and its own files do not always spell the names alike.
        values = np.column_stack([given[k] for k in (names if set(names) == set(given) else given)])
        common, sums = values[is_common(eaf)], np.array(list(one.counts.values()))
        if (off := np.abs(common.sum(0) - sums) > 2 + ROUNDED * np.abs(common).sum(0)).any():
            column = off.argmax()
            raise InputError(
                f"The .M_5_50 file beside {one.path} counts {sums[column]:,.7g} for "
                f"'{names[column]}', but over the common variants its annotation adds up to "
                f"{common[:, column].sum():,.7g}. Give cross_trait.annotations and "
                "cross_trait.partitioned.frequencies the files that those scores were made from."
            )
        scores = np.column_stack([one.table[name] for name in one.counts])
        yield Annotated(names, one.table["id"], scores, values, is_common(eaf), sums)


def _weights(variants: pa.Table, config: Config) -> np.ndarray:
    if not (folder := config.section(CrossTrait).partitioned.weights):
        return variants["L2"].to_numpy()
    found = read_weights(Path(folder)).reindex(variants["id"].to_numpy()).to_numpy()
    counts = pd.Series(found).groupby(variants["chrom"].to_numpy(), sort=False).count()
    if len(lacking := counts.index[counts == 0]):
        raise InputError(
            f"cross_trait.partitioned.weights: {folder} has no regression variant of chromosome "
            f"{a_few(list(lacking))}. Give weight scores for all, with IDs like "
            f"{a_few(variants['id'][:3].to_pylist())}."
        )
    return found
