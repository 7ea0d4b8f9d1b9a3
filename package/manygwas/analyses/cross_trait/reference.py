"""A population's regression variants, with their LD scores, as every later step reads them."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.ld_files import read_scores, read_variant_list, write_scores
from manygwas.analyses.cross_trait.panel import Panel, require_listed
from manygwas.analyses.cross_trait.tasks import NAME, score_files, settings_of
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.layout import Layout
from manygwas.sumstats.matching import orientations
from manygwas.system.files import atomic, file_digest, read_json, write_json

ALLELES = ["effect_allele", "other_allele"]
KEPT = ["chrom", "pos", "id", *ALLELES, "record", "allele", "eaf", "missing", "L2", "tagging"]


class Reference:
    def __init__(self, layout: Layout, population: int) -> None:
        self.path = layout.task(NAME, "scores") / f"population{population}.parquet"

    @cached_property
    def about(self) -> dict[str, Any]:
        """The number of `variants`, their `digest`, `M`, chromosomes' `sizes`, and SumHer's `Q`."""
        return read_json(self.path.with_suffix(".json"))

    def table(self, chrom: str | None = None) -> pa.Table:
        return pq.read_table(self.path, filters=[("chrom", "=", chrom)] if chrom else None)

    def column(self, name: str) -> np.ndarray:
        return pq.read_table(self.path, columns=[name])[name].to_numpy()


def gather_scores(layout: Layout, config: Config) -> None:
    settings = settings_of(config)
    path = settings.regression_variants
    listed = read_variant_list(Path(path)).drop_duplicates("id") if path else None
    for population, name in enumerate(settings.populations):
        if settings.ld_scores:
            variants, about = _given(Path(settings.ld_scores), listed, config)
        else:
            folder = layout.ld_scores / name if settings.populations[1:] else layout.ld_scores
            variants, about = _computed(layout, population, listed, folder, settings)
        if not len(variants):
            examples = a_few([] if listed is None else listed["id"][:5].tolist())
            raise InputError(
                f"cross_trait.regression_variants: no ID in {path} is in the reference. Its IDs "
                f"look like {examples}. Give the reference such IDs, or remove that key."
            )
        if not about["M"] > 0:
            raise InputError("The reference has no variant with a MAF above 0.05. Give another.")
        if settings.uses("sumher") and not about["Q"] > 0:
            raise InputError(
                f"cross_trait.sumher.thin: no ID in {settings.sumher.thin} is in the reference. "
                "Give a list of its variants, or true."
            )
        about["chromosomes"] = len(about["sizes"])
        about["listed_in_vain"] = 0 if listed is None else max(0, len(listed) - len(variants))
        about["inputs"] |= {path: file_digest(Path(path))} if path else {}
        about |= {"variants": len(variants), "digest": _digest(variants)}
        about["has_alleles"] = ALLELES[0] in variants.column_names
        reference = Reference(layout, population)
        with atomic(reference.path) as private:
            pq.write_table(variants.append_column("slot", [np.arange(len(variants))]), private)
        write_json(reference.path.with_suffix(".json"), about)
    if settings.uses("popcorn"):
        _gather_popcorn(layout)


def popcorn_scores(layout: Layout) -> Path:
    return layout.task(NAME, "scores") / "popcorn.npz"


def _given(folder: Path, listed: pd.DataFrame | None, config: Config) -> tuple[pa.Table, dict]:
    settings = settings_of(config)
    scored, sizes = read_scores(folder, config.genotypes.autosomes, settings.takes)
    require_listed(sizes, settings, "cross_trait.ld_scores")
    variants = _listed(scored, listed)
    if listed is not None and ALLELES[0] in listed:
        rows = pd.Index(listed["id"]).get_indexer(variants["id"].to_pylist())
        for name in ALLELES:
            variants = variants.append_column(name, pa.array(listed[name], pa.string()).take(rows))
    inputs = {str(path): file_digest(path) for path in score_files(folder)}
    about = {"M": sum(sizes.values()), "sizes": sizes, "unlisted": len(scored) - len(variants)}
    return variants, about | {"inputs": inputs}


def _computed(
    layout: Layout, population: int, listed: pd.DataFrame | None, folder: Path, settings: CrossTrait
) -> tuple[pa.Table, dict]:
    panel, tables, totals = Panel(layout, population), [], []
    sizes = {chrom: size for chrom, size in panel.sizes.items() if settings.takes(chrom)}
    for chrom in sizes:
        table, own = _shard(layout, f"{population}_{chrom}")
        totals.append(own)
        if list(own["M"]) != list(totals[0]["M"]):
            raise InputError(
                f"cross_trait.annotations: chromosome {chrom} has other columns than chromosome "
                f"{next(iter(sizes))}. Give all the same ones, in the same order."
            )
        write_scores(folder, chrom, table := _listed(table, listed), own)
        tables.append(table.select([name for name in KEPT if name in table.column_names]))
    return pa.concat_tables(tables), {
        "M": sum(one["M_5_50"]["L2"] for one in totals),
        "sizes": sizes,
        "unlisted": sum(sizes.values()) - sum(map(len, tables)),
        "Q": sum(one.get("Q", 0) for one in totals),
        "samples": max(one["samples"] for one in totals),
        "inputs": {path: digest for file in panel.files for path, digest in file.digests.items()},
    }


def _gather_popcorn(layout: Layout) -> None:
    shards = [
        name for name in read_json(layout.task(NAME, "index") / "jobs.json") if "both" in name
    ]
    parts = [_shard(layout, name) for name in shards]
    frame = pa.concat_tables(table for table, _ in parts).to_pandas()
    count = sum(totals["M"] for _, totals in parts)
    means = np.sum([totals["variances"] for _, totals in parts], axis=0) / count
    scores = frame[["score0", "score1", "cross"]].to_numpy() / [*means, means.prod() ** 0.5]
    slots = np.stack([_slots(Reference(layout, number), frame, number) for number in (0, 1)])
    both = (slots >= 0).all(axis=0)
    np.savez(popcorn_scores(layout), slots=slots[:, both], scores=scores[both].T, M=count)


def _slots(reference: Reference, frame: pd.DataFrame, number: int) -> np.ndarray:
    keys = [reference.column(name) for name in ("chrom", "record", "allele")]
    wanted: Sequence = [frame[name] for name in ("chrom", f"record{number}", f"allele{number}")]
    return pd.MultiIndex.from_arrays(keys).get_indexer(pd.MultiIndex.from_arrays(wanted))


def _shard(layout: Layout, name: str) -> tuple[pa.Table, dict]:
    folder = layout.task(NAME, "ld", name)
    return pq.read_table(folder / "variants.parquet"), read_json(folder / "totals.json")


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
