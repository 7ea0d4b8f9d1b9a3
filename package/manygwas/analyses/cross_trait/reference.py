"""A population's regression variants, with their LD scores, as every later step reads them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.config import CrossTrait, reference_build
from manygwas.analyses.cross_trait.genotypes import LdGenotypes, require_listed
from manygwas.analyses.cross_trait.layout import About, CrossTraitLayout
from manygwas.analyses.cross_trait.ld_files import (
    Totals,
    read_scores,
    read_variant_list,
    write_scores,
)
from manygwas.analyses.cross_trait.steps import LD
from manygwas.analyses.cross_trait.tables import write_table
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.steps.job import Job
from manygwas.sumstats.liftover import Builds, Chain
from manygwas.sumstats.matching import Matcher, orientations
from manygwas.system.files import from_json, write_json

ALLELES = ["effect_allele", "other_allele"]
KEPT = ["chrom", "pos", "id", *ALLELES, "record", "allele", "eaf", "missing", "L2", "tagging"]


class Reference:
    def __init__(self, layout: CrossTraitLayout, population: int) -> None:
        self.path, self.about = layout.scores(population), layout.about(population)

    def table(self, chrom: str | None = None) -> pa.Table:
        return pq.read_table(self.path, filters=[("chrom", "=", chrom)] if chrom else None)

    def column(self, name: str) -> np.ndarray:
        return pq.ParquetFile(self.path).read([name])[name].to_numpy()


def matcher_of(job: Job[CrossTraitLayout], population: int) -> Matcher:
    shared = job.worker.shared
    if population not in shared:
        variants = Reference(job.layout, population).table()
        shared[population] = Matcher(variants, job.config.genotypes.autosomes)
    return shared[population]


def builds_of(job: Job[CrossTraitLayout]) -> Builds:
    shared, path = job.worker.shared, job.config.section(CrossTrait).chain
    build = reference_build(job.config)
    if path and path not in shared:
        shared[path] = Chain(Path(path), str(build), job.config.genotypes.autosomes)
    return Builds(build, shared.get(path))


def gather_scores(job: Job[CrossTraitLayout]) -> None:
    settings, out = job.config.section(CrossTrait), job.out
    totals = {name: from_json(Totals, record.result) for name, record in job.gather(LD).items()}
    path = settings.regression_variants
    listed = read_variant_list(Path(path)).drop_duplicates("id") if path else None
    for population, name in enumerate(settings.populations):
        if settings.ld_scores:
            variants, about = _given(Path(settings.ld_scores), listed, job.config)
        else:
            folder = out.ld_scores / name if settings.populations[1:] else out.ld_scores
            variants, about = _computed(job.layout, population, totals, listed, folder)
        if not len(variants):
            examples = a_few([] if listed is None else listed["id"][:5].tolist())
            raise InputError(
                f"cross_trait.regression_variants: no ID in {path} is in the reference. Its IDs "
                f"look like {examples}. Give the reference such IDs, or remove that key."
            )
        if not about.M > 0:
            raise InputError("The reference has no variant with a MAF above 0.05. Give another.")
        if settings.uses("sumher") and not about.Q > 0:
            raise InputError(
                f"cross_trait.sumher.thin: no ID in {settings.sumher.thin} is in the reference. "
                "Give a list of its variants, or true."
            )
        about = replace(
            about,
            inputs=about.inputs | job.digests,
            chromosomes=len(about.sizes),
            listed_in_vain=0 if listed is None else max(0, len(listed) - len(variants)),
            variants=len(variants),
            digest=_digest(variants),
            has_alleles=ALLELES[0] in variants.column_names,
        )
        variants = variants.append_column("slot", [np.arange(len(variants))])
        write_table(out.scores(population), variants)
        write_json(out.scores(population).with_suffix(".json"), about)
    if settings.uses("popcorn"):
        _gather_popcorn(job, {name: one for name, one in totals.items() if "both" in name})


def _given(folder: Path, listed: pd.DataFrame | None, config: Config) -> tuple[pa.Table, About]:
    settings = config.section(CrossTrait)
    every, sizes = read_scores(folder, config.genotypes.autosomes, settings.takes)
    require_listed(sizes, settings, "cross_trait.ld_scores")
    variants = _listed(every, listed)
    if listed is not None and ALLELES[0] in listed:
        rows = pd.Index(listed["id"]).get_indexer(variants["id"].to_pylist())
        for name in ALLELES:
            variants = variants.append_column(name, pa.array(listed[name], pa.string()).take(rows))
    return variants, About(sum(sizes.values()), sizes, len(every) - len(variants), {})


def _computed(
    layout: CrossTraitLayout,
    population: int,
    totals: dict[str, Totals],
    listed: pd.DataFrame | None,
    folder: Path,
) -> tuple[pa.Table, About]:
    genotypes, tables, sizes = LdGenotypes.load(layout, population), [], dict[str, float]()
    names = {chrom: f"{population}_{chrom}" for chrom in genotypes.chromosomes}
    own = {chrom: totals[name] for chrom, name in names.items() if name in totals}
    for chrom, one in own.items():
        if list(one.M) != list(own[first := next(iter(own))].M):
            raise InputError(
                f"cross_trait.annotations: chromosome {chrom} has other columns than chromosome "
                f"{first}. Give all the same ones, in the same order."
            )
        write_scores(folder, chrom, table := _listed(scored(layout, names[chrom]), listed), one)
        tables.append(table.select([name for name in KEPT if name in table.column_names]))
        sizes[chrom] = genotypes.file(chrom).chromosomes[chrom]
    return pa.concat_tables(tables), About(
        M=sum(one.M_5_50["L2"] for one in own.values()),
        sizes=sizes,
        unlisted=int(sum(sizes.values())) - sum(map(len, tables)),
        inputs={path: digest for file in genotypes.files for path, digest in file.digests.items()},
        Q=sum(one.Q for one in own.values()),
        samples=max(one.samples for one in own.values()),
    )


def _gather_popcorn(job: Job[CrossTraitLayout], totals: dict[str, Totals]) -> None:
    frame = pa.concat_tables(scored(job.layout, name) for name in totals).to_pandas()
    means = np.sum([list(one.M.values()) for one in totals.values()], axis=0) / len(frame)
    scores = frame[["score0", "score1", "cross"]].to_numpy() / [*means, means.prod() ** 0.5]
    slots = np.stack([_slots(Reference(job.out, number), frame, number) for number in (0, 1)])
    both = (slots >= 0).all(axis=0)
    np.savez(job.out.popcorn_scores, slots=slots[:, both], scores=scores[both].T, M=len(frame))


def _slots(reference: Reference, frame: pd.DataFrame, number: int) -> np.ndarray:
    keys = [reference.column(name) for name in ("chrom", "record", "allele")]
    wanted: Sequence = [frame[name] for name in ("chrom", f"record{number}", f"allele{number}")]
    return pd.MultiIndex.from_arrays(keys).get_indexer(pd.MultiIndex.from_arrays(wanted))


def scored(layout: CrossTraitLayout, task: str) -> pa.Table:
    return pq.read_table(LD.home(layout, task) / "variants.parquet")


def _listed(variants: pa.Table, listed: pd.DataFrame | None) -> pa.Table:
    if listed is None:
        return variants
    return variants.filter(pc.is_in(variants["id"], pa.array(listed["id"], pa.string())))


def _digest(variants: pa.Table) -> str:
    """Of what harmonising depends on, so that new LD scores leave a catalogue as it is."""
    digest = hashlib.sha256(variants["pos"].to_numpy().tobytes())
    for name in ("chrom", "id"):
        digest.update("\n".join(variants[name].to_pylist()).encode())
    if ALLELES[0] in variants.column_names:
        digest.update(np.abs(orientations(variants)).tobytes())
    return digest.hexdigest()[:16]
