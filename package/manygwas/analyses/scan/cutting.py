"""Cutting the variants into shards, in the same places for as long as there is work to keep."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.prepare.cohorts import SEX_LINKED, without_sex
from manygwas.analyses.prepare.records import FEW_CONTIGS, Matrices, Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import Shard
from manygwas.analyses.scan.workload import Workload
from manygwas.compute.gpu_needs import expects_gpu
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.genotypes.chromosomes import chromosome_order, is_autosome
from manygwas.genotypes.index import IndexedFile
from manygwas.steps.job import Job
from manygwas.steps.journal import RECORD_FORMAT
from manygwas.store.tiles import PART_VARIANTS
from manygwas.system.files import digest_of, read_json, write_json

# A shard takes about this long on one core: start-up is then a small part, and a retry is cheap.
SHARD_SECONDS = 300
# For a GPU it is about half a minute of work, and still little enough for a CPU to take over.
GPU_SHARD_SECONDS = 3600
# Shards are cut anew if further traits have made them take this many times their due, and hours.
OVERGROWN, HOURS = 20, 4
USUAL_SHARDS, SHARD_LIMIT = 2000, 50_000


class Cuts:
    """The most variants in a shard, and the bins of the Manhattan plot. Once a scan has begun,
    neither another device, further traits nor X change them, or finished work would be lost."""

    def __init__(
        self,
        layout: ScanLayout,
        config: Config,
        index: list[IndexedFile],
        prep: Prepared,
        workload: Callable[[int], Workload],
    ) -> None:
        self._path, self._workload = layout.memory(f"cuts-{prep.cohorts[0].key}"), workload
        has_begun = self._path.exists() and any(layout.root.glob("shards/*/journal"))
        self._chosen = read_json(self._path) if has_begun else {"format_version": RECORD_FORMAT}
        total = sum(
            workload(number).seconds(index[file].chromosomes[chrom], index[file].has_dosages)
            for number, cohort in enumerate(prep.cohorts)
            for file, chrom in cohort.chromosomes
        )
        self._seconds = shard_seconds(config, total)
        bins = self._chosen.setdefault("bins", plot_bins(len(prep.traits)))
        width = bin_width(extents(index).values(), bins)
        if not width / 2 <= self._chosen.get("bin_width", 0) <= 2 * width:
            self._chosen["bin_width"] = width
        self.bin_width: int = self._chosen["bin_width"]

    def size(self, cohort: int, has_dosages: bool, variants: int) -> int:
        """Equal shards, so that none is a sliver."""
        workload, name = self._workload(cohort), f"{cohort}-{has_dosages}"
        fitting = self._seconds / (workload.seconds(1, has_dosages) - workload.factor_seconds)
        if self._chosen.get(name, math.inf) > fitting * max(
            OVERGROWN, 3600 * HOURS / self._seconds
        ):
            self._chosen[name] = max(workload.least, int(fitting))
        return max(workload.least, math.ceil(variants / math.ceil(variants / self._chosen[name])))

    def save(self) -> None:
        write_json(self._path, self._chosen)


def plot_bins(traits: int) -> int:
    return 1400 if traits <= 5000 else 350


def bin_width(ends: Iterable[Sequence[int]], bins: int) -> int:
    return 1 << (sum(last - first + 1 for first, last in ends) // bins).bit_length()


def shard_label(chromosomes: Sequence[str], counts: Counter[str]) -> str:
    """The name of the next shard, which `counts` keeps count of."""
    first = re.sub(r"[^A-Za-z0-9_]", "_", chromosomes[0])[:40]
    label = "contigs" if chromosomes[1:] else f"chr{first}"
    counts[label.lower()] += 1  # some file systems ignore case
    return f"{label}-{counts[label.lower()]:04d}"


def shard_seconds(config: Config, total: float) -> float:
    usual = GPU_SHARD_SECONDS if expects_gpu(config.scan.device) else SHARD_SECONDS
    return max(usual, total / USUAL_SHARDS)


def extents(index: list[IndexedFile]) -> dict[str, tuple[int, int]]:
    """The first and last position on each chromosome, in their order."""
    ends: dict[str, list[int]] = {}
    for file in index:
        for chrom, extent in file.extents.items():
            ends.setdefault(chrom, []).extend(extent)
    return {name: (min(ends[name]), max(ends[name])) for name in sorted(ends, key=chromosome_order)}


@dataclass
class _Piece:
    """The variants of one shard."""

    chromosomes: list[str]
    rows: list[np.ndarray]  # of each
    cohort: int
    left_out: int
    room: int = 0  # for the variants of further contigs


def cut_shards(
    job: Job[ScanLayout],
    prep: Prepared,
    matrices: Matrices,
    selection: VariantSelection,
    cuts: Cuts,
) -> Iterator[Shard]:
    """A key holds only a shard's own file and variants, so that others can change."""
    counts, number = Counter[str](), 0
    job.out.plan.parent.mkdir(parents=True, exist_ok=True)
    for file in job.layout.files():
        numbers = np.full(file.variants, -1, np.int32)
        for piece in _pieces(job.config, file, prep, matrices, selection, cuts):
            if number == SHARD_LIMIT:
                raise InputError(
                    f"{file.file.path} would take the run past the limit of {SHARD_LIMIT:,} "
                    "shards. Raise scan.shard_variants, or leave small scaffolds out with "
                    "variants.exclude."
                )
            (chrom, *further), rows = piece.chromosomes, np.hstack(piece.rows)
            numbers[rows] = number
            variants = hashlib.sha256((file.first_variant + rows).data).hexdigest()
            key = [[*file.digests.values()], piece.cohort, piece.left_out, variants, cuts.bin_width]
            yield Shard(
                name=shard_label(piece.chromosomes, counts),
                key=digest_of([key, file.method]),
                hits_key="",
                chrom=chrom,
                file=file.number,
                cohort=piece.cohort,
                left_out=piece.left_out,
                variants=len(rows),
                number=number,
                first_row=int(rows.min()),
                last_row=int(rows.max()),
                further=further,
            )
            number += 1
        np.save(job.out.shard_numbers(file.number), numbers)


def _pieces(
    config: Config,
    file: IndexedFile,
    prep: Prepared,
    matrices: Matrices,
    selection: VariantSelection,
    cuts: Cuts,
) -> list[_Piece]:
    """A shared shard is a single part, so that its hits can be put in order of their contigs."""
    cohort_of = {pair: n for n, cohort in enumerate(prep.cohorts) for pair in cohort.chromosomes}
    given, autosomes = config.scan.shard_variants, config.genotypes.autosomes
    pieces: list[_Piece] = []
    for chrom, rows in selection.by_chromosome(file):
        cohort = cohort_of.get((file.number, chrom))
        if cohort is None and chrom in SEX_LINKED:
            raise without_sex(config, file.file.samples or file.file.path)
        if cohort is None or not prep.cohorts[cohort].panels:
            selection.dropped["no_testable_trait"] += len(rows)
            continue
        left_out = matrices.cohorts[cohort].fits[chrom] if cohort in matrices.cohorts else -1
        # Among many contigs, small ones share shards, unless they are ordinary chromosomes.
        is_numbered = chrom.isdecimal() and 0 < int(chrom) <= autosomes <= FEW_CONTIGS
        shares = len(file.chromosomes) > FEW_CONTIGS and is_autosome(chrom) and not is_numbered
        last = pieces[-1] if pieces and shares else None
        if last and len(rows) <= last.room and (last.cohort, last.left_out) == (cohort, left_out):
            last.chromosomes.append(chrom)
            last.rows.append(rows)
            last.room -= len(rows)
            continue
        size = given or cuts.size(cohort, file.has_dosages, len(rows))
        for some in np.split(rows, range(size, len(rows), size)):
            pieces.append(_Piece([chrom], [some], cohort, left_out))
        if shares and len(rows) <= size:
            most = given or cuts.size(cohort, file.has_dosages, PART_VARIANTS)
            pieces[-1].room = min(most, PART_VARIANTS) - len(rows)
    return pieces
