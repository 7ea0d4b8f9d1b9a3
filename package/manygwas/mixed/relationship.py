"""The rule that packs the relationship matrix's variants, and decomposes it for a small cohort."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.places import places_in
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.files import read_json, write_json
from manygwas.genotypes.chromosomes import is_autosome
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.genotypes.packed import pack
from manygwas.kernels.relationship import WHOLE, Dense, Streamed, Workers
from manygwas.layout import Layout
from manygwas.mixed.axes import MOST, SPARE, leading_axes
from manygwas.mixed.markers import MARKERS, ratio_markers
from manygwas.mixed.sources import MAX_MISSING, MIN_MAF, Sources
from manygwas.mixed.stored import StoredRelationship
from manygwas.pipeline import in_order, prefetched
from manygwas.progress import Progress, size_text
from manygwas.scan.cohorts import Cohort, find_cohorts
from manygwas.scan.panel import uniform
from manygwas.scan.prepared import PreparedCohort

logger = logging.getLogger(__name__)

MAX_BYTES = 256e9
# A chromosome is left out only if the others hold this share of the variants.
MIN_REST = 0.05


@dataclass(frozen=True)
class Packed:
    calls: np.ndarray
    frequency: np.ndarray
    chromosomes: list[str]


@contextmanager
def workers(threads: int) -> Iterator[Workers]:
    """Threads that each work alone. Within one operation, their number could change its bits."""
    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield (lambda work, items: in_order(pool, work, items, threads)) if threads > 1 else map


def build_relationship(layout: Layout, config: Config, threads: int) -> None:
    sources, prep = Sources.of(layout, config), read_json(layout.prep)
    cohorts: list[dict[str, Any] | None] = []
    warnings, index = list[str](), read_index(layout)
    for number, cohort in enumerate(find_cohorts(layout, config)):
        panels, stored = prep["cohorts"][number]["panels"], StoredRelationship(layout, number)
        if not panels:
            cohorts.append(None)
            continue
        about = _pack(sources, cohort.samples, stored)
        total, counts = about["variants"], about["chromosomes"]
        numbers = {
            name: place
            for place, (name, count) in enumerate(counts.items())
            if config.mixed.loco and total - count >= MIN_REST * total
        }
        about["fits"] = {chrom: numbers.get(chrom, WHOLE) for _, chrom in cohort.chromosomes}
        about["left_out"] = [chrom for chrom in about["fits"] if chrom in numbers]
        about["exact"] = len(cohort.samples.ids) <= config.mixed.exact_samples
        warnings += _warnings(about, cohort, config.mixed.loco)
        if about["exact"]:
            with workers(threads) as pool:
                linear = any(panel["kind"] == "linear" for panel in panels)
                _decompose(layout, number, about, linear, pool)
        else:
            about["digest"] = _save_markers(layout, index, cohort, about, stored)
            with workers(threads) as pool:
                _save_axes(stored, cohort, total, pool)
        cohorts.append(about)
        logger.info(f"{total:,} variants on {len(counts):,} chromosomes give the relationships")
    digests = {path: digest for file in sources.files for path, digest in file.digests.items()}
    content = {"cohorts": cohorts, "warnings": list(dict.fromkeys(warnings)), "digests": digests}
    write_json(layout.relationship, content)


def streamed(
    stored: StoredRelationship, samples: int, device: torch.device, pool: Workers
) -> Streamed:
    """The calls go to a GPU if they leave it room, and otherwise a tile at a time."""
    with np.load(stored.variants) as saved:
        frequency, chromosome = (torch.from_numpy(saved[n]).to(device) for n in saved.files)
    calls = torch.from_numpy(np.memmap(stored.calls, np.uint8, "c").reshape(len(frequency), -1))
    if device.type == "cuda" and calls.nbytes + 2**33 < torch.cuda.mem_get_info(device)[0]:
        calls = calls.to(device)
    return Streamed(calls, samples, frequency, chromosome, pool)


def _warnings(about: dict[str, Any], cohort: Cohort, loco: bool) -> Iterator[str]:
    counts = about["chromosomes"]
    advice = "Name genome-wide genotypes in mixed.genotypes."
    whole = [chrom for chrom, number in about["fits"].items() if loco and number == WHOLE]
    for chrom in (chrom for chrom in whole if chrom in counts):
        yield (
            f"Chromosome {chrom} holds {'all' if len(counts) == 1 else 'nearly all'} the variants "
            "of the relationship matrix, so it was not left out for its own tests, which costs "
            f"power. {advice}"
        )
    if others := [chrom for chrom in whole if chrom not in counts and is_autosome(chrom)]:
        yield (
            f"The relationship matrix has no usable variant on chromosome {a_few(others)}, whose "
            "tests therefore leave nothing out. If it holds them under another chromosome's "
            "name, that costs power."
        )
    if lacking := cohort.report["dropped"]["not_in_relationship_matrix"]:
        yield (
            f"{lacking:,} samples of {cohort.samples.source} were dropped, since the genotypes of "
            "the relationship matrix lack them."
        )


def _save_markers(
    layout: Layout,
    index: list[IndexedFile],
    cohort: Cohort,
    about: dict[str, Any],
    stored: StoredRelationship,
) -> str:
    """Gives the digest of K and of them. The chromosomes that are left out share one quota."""
    digest = hashlib.sha256(about["digest"].encode())
    for number in sorted(set(about["fits"].values())):
        own = [(index[file], c) for file, c in cohort.chromosomes if about["fits"][c] == number]
        count = MARKERS if number == WHOLE else -(-MARKERS // len(about["left_out"]))
        markers = ratio_markers(layout, own, cohort.samples.positions, count)
        np.save(stored.markers(number), markers)
        digest.update(markers.data)
    return digest.hexdigest()[:16]


def _save_axes(stored: StoredRelationship, cohort: Cohort, variants: int, pool: Workers) -> None:
    prepared, positions = (
        PreparedCohort(stored.layout.cohort(stored.cohort)),
        cohort.samples.positions,
    )
    frame, size = torch.from_numpy(prepared.covariates().frame), int(positions.max()) + 1
    start = np.array([uniform(0, row, size)[positions] - 0.5 for row in range(MOST + SPARE)])
    matrix = streamed(stored, len(positions), frame.device, pool)
    np.save(stored.axes, leading_axes(matrix, frame, variants, torch.from_numpy(start)).numpy())


def _pack(sources: Sources, samples: AlignedSamples, stored: StoredRelationship) -> dict[str, Any]:
    total = sum(sum(file.autosomes.values()) for file in sources.files)
    paths = a_few([entry.file.path for entry in sources.files])
    if (size := total * len(samples.ids) / 4) > MAX_BYTES:
        raise InputError(
            f"A relationship matrix from the {total:,} variants of {paths} would take up to "
            f"{size_text(size)}. Name a smaller set, such as an array's, in mixed.genotypes."
        )
    stored.folder.mkdir(parents=True, exist_ok=True)
    digest, frequencies, names = hashlib.sha256(), [], []
    with stored.calls.open("wb") as stream:
        for block in prefetched(_common_variants(sources, samples, total)):
            stream.write(block.calls.data)
            digest.update(block.calls.data)
            frequencies.append(block.frequency)
            names += block.chromosomes
    if not (counts := Counter(names)):
        raise InputError(
            f"{paths} has no autosomal variant with a minor allele frequency of {MIN_MAF:.0%} and "
            f"at most {MAX_MISSING:.0%} of calls missing, which the relationship matrix needs. "
            "Name other genotypes in mixed.genotypes."
        )
    number = {name: place for place, name in enumerate(counts)}
    chromosome = np.array([number[name] for name in names])
    digest.update(chromosome.data)
    np.savez(stored.variants, frequency=np.hstack(frequencies), chromosome=chromosome)
    return {"variants": len(names), "chromosomes": dict(counts), "digest": digest.hexdigest()[:16]}


def _common_variants(sources: Sources, samples: AlignedSamples, total: int) -> Iterator[Packed]:
    progress, height = Progress("variants packed", total), max(1, 2**22 // len(samples.ids))
    for file in sources.files:
        places = places_in(file, samples)
        positions = np.unique(places.clip(0))
        table = pq.read_table(
            sources.layout.variants(file.number), columns=["chrom", "record", "allele"]
        )
        table = table.filter(pc.is_in(table["chrom"], pc.cast(list(file.autosomes), "string")))
        with closing(file.reader(sources.layout, positions)) as reader:
            for start in range(0, len(table), height):
                rows = table[start : start + height]
                block = reader.read(rows["record"].to_numpy(), rows["allele"].to_numpy())
                calls = block.codes
                if block.unit > 1:
                    calls = np.where(calls < 0, -1, np.rint(calls / np.float32(block.unit)))
                if not np.array_equal(places, positions):
                    calls = np.where(places < 0, -1, calls[:, np.searchsorted(positions, places)])
                calls = calls.astype(np.int8, copy=False).clip(-1)
                missing = np.count_nonzero(calls < 0, axis=1)
                copies, alleles = calls.sum(axis=1) + missing, 2 * (len(places) - missing)
                common = np.minimum(copies, alleles - copies) / alleles.clip(1) >= MIN_MAF
                kept = common & (missing <= MAX_MISSING * len(places))
                frequency = (copies[kept] / alleles[kept]).astype(np.float32)
                yield Packed(pack(calls[kept]), frequency, rows["chrom"].filter(kept).to_pylist())
                progress.advance(len(rows))


def _decompose(
    layout: Layout, cohort: int, about: dict[str, Any], linear: bool, pool: Workers
) -> None:
    stored = StoredRelationship(layout, cohort)
    frame = torch.from_numpy(PreparedCohort(layout.cohort(cohort)).covariates().frame).float()
    dense = Dense.of(streamed(stored, frame.shape[1], frame.device, pool))
    numbers = sorted({WHOLE, *about["fits"].values()})
    for number in numbers:
        np.save(stored.matrix(number), dense.matrix(number).numpy())
    del dense

    def decompose(number: int) -> None:
        matrix = torch.from_numpy(np.load(stored.matrix(number)))
        matrix -= frame.T @ (frame @ matrix)
        # The covariates get an eigenvalue of -1, which sets them apart from any of 0.
        matrix -= (matrix @ frame.T + frame.T) @ frame
        values, vectors = torch.linalg.eigh(matrix)
        np.save(stored.eigenvalues(number), values[len(frame) :].clamp(min=0).numpy())
        np.save(stored.eigenvectors(number), vectors.T[len(frame) :].contiguous().numpy())

    progress = Progress("matrices decomposed", len(numbers))
    for _ in pool(decompose, numbers if linear else []):
        progress.advance(1)
