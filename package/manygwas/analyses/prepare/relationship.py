"""The rule that packs the relationship matrix's variants, and decomposes it for a small cohort."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from manygwas.analyses.prepare.cohorts import Cohort, find_cohorts
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.matrix_files import MAX_MISSING, MIN_MAF, matrix_files
from manygwas.analyses.prepare.ratio_markers import MARKERS, ratio_markers
from manygwas.analyses.prepare.records import FEW_CONTIGS, CohortRecord, Matrices, Matrix
from manygwas.analyses.prepare.stored_kinship import StoredKinship
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.cohort import thinning
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.axes import MOST, SPARE, leading_axes
from manygwas.cohort.matrix_formats import write_dense
from manygwas.compute.choice import for_relationship
from manygwas.compute.panel import uniform
from manygwas.errors import InputError, a_few
from manygwas.genotypes.chromosomes import is_autosome
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.packed import pack
from manygwas.kernels.relationship import WHOLE, Dense, Streamed, Workers
from manygwas.steps.job import Job
from manygwas.system.files import digest_of, write_json
from manygwas.system.progress import Progress, size_text
from manygwas.system.threads import in_order, prefetched

logger = logging.getLogger(__name__)

MAX_BYTES = 256e9
# A chromosome is left out only if the others hold this share of the variants.
MIN_REST = 0.05


@contextmanager
def workers(threads: int) -> Iterator[Workers]:
    """Threads that each work alone. Within one operation, their number could change its bits."""
    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield (lambda work, items: in_order(pool, work, items, threads)) if threads > 1 else map


def build_relationship(job: Job[PrepareLayout]) -> None:
    prep, kinship = job.layout.prepared(), job.layout.related().kinship
    files = [] if job.config.mixed.kinship_file else matrix_files(job.layout, job.config)
    matrices, warnings = {}, list(kinship.warnings if kinship else [])
    if job.config.mixed.kind == "given" and job.config.mixed.loco:
        warnings.append(
            f"No chromosome can be left out of {job.config.mixed.kinship}, which costs power if it "
            "holds the tested variants. Set `mixed.loco: false` to accept that, or "
            "`mixed.kinship: dense`."
        )
    for number, cohort in enumerate(find_cohorts(job.layout, job.config)):
        if (record := prep.cohorts[number]).panels:
            with workers(job.threads) as pool:
                matrices[number] = about = Builder(job, number, cohort, pool).run(files, record)
            warnings += _warnings(about, cohort, job.config.mixed.loco and not kinship)
            if not kinship:
                logger.info(
                    f"{about.variants:,} variants on {len(about.chromosomes):,} chromosomes give "
                    "the relationships"
                )
    digests = {path: digest for file in files for path, digest in file.digests.items()}
    write_json(job.out.relationship, Matrices(matrices, list(dict.fromkeys(warnings)), digests))


class Builder:
    """A cohort's matrix, in parts whose keys hold no trait, so that more traits repeat none."""

    def __init__(self, job: Job[PrepareLayout], number: int, cohort: Cohort, pool: Workers) -> None:
        self.job, self.number, self.cohort, self.pool = job, number, cohort, pool
        self.samples, self.stored = cohort.samples, StoredRelationship(job.layout, number)

    def run(self, files: list[IndexedFile], record: CohortRecord) -> Matrix:
        layout, settings = self.job.layout, self.job.config.mixed
        inputs = [[file.identity for file in files], self.samples.keys]
        if kinship := layout.related().kinship:
            rows = StoredKinship(layout).rows(self.samples).tolist()
            digest = digest_of([kinship.digest, kinship.scale, rows])
            about = Matrix(kinship.variants, {}, digest, kind=settings.kind, scale=kinship.scale)
            self._part([about, record.exact], partial(self._take, about, record.exact))
        else:
            about = self._part(inputs, partial(_pack, files, self.samples), Matrix)
        fits = _fits(about, [chrom for _, chrom in self.cohort.chromosomes], settings.loco)
        # Without the tested chromosomes, so that adding X repeats no decomposition.
        whole, about = [about, record.key], replace(about, fits=fits, exact=record.exact)
        if form := settings.write_kinship:
            self._part([inputs, form], partial(self._write, about, form))
        if about.exact:
            linear = any(panel.kind == "linear" for panel in record.panels.values())
            decompose = partial(self._decompose, about, linear)
            self._part([whole, sorted(about.fitted), linear], decompose)
            return about
        if about.kind != "sparse":
            self._part(whole, partial(self._save_axes, about))
        markers = partial(_save_markers, index := layout.files(), self.cohort, about)
        inputs = [about, record.key, [file.identity for file in index]]
        return replace(about, digest=self._part(inputs, markers))

    def _part(self, inputs: Any, work: Callable[[StoredRelationship], Any], kind: Any = Any) -> Any:
        def write(out: PrepareLayout) -> Any:
            (own := StoredRelationship(out, self.number)).folder.mkdir(parents=True)
            return work(own)

        return self.job.part(self.job.step.key(self.job.config, self.number, inputs), write, kind)

    def _calls(self) -> Streamed:
        return streamed(self.stored, len(self.samples.ids), torch.device("cpu"), self.pool)

    def _frame(self) -> torch.Tensor:
        return torch.from_numpy(self.job.layout.cohort(self.number).covariates().frame)

    def _take(self, about: Matrix, exact: bool, out: StoredRelationship) -> None:
        """Its rows of a matrix that is already there. Exact tests hold a sparse one dense."""
        kinship = StoredKinship(self.job.layout)
        if about.kind == "given":
            np.save(out.matrix(WHOLE), kinship.dense(self.samples))
        elif exact:
            np.save(out.matrix(WHOLE), kinship.sparse(self.samples).dense())
        else:
            kinship.sparse(self.samples).save(out.sparse)
            np.save(out.axes, np.empty((0, len(self.samples.ids))))

    def _write(self, about: Matrix, form: str, out: StoredRelationship) -> None:
        stem = StoredKinship(out.layout).folder / out.folder.name
        matrix = Dense.of(self._calls()).matrix(WHOLE).numpy()
        write_dense(stem, form, matrix, self.samples.listed, about.variants)

    def _save_axes(self, about: Matrix, out: StoredRelationship) -> None:
        positions, size = self.samples.positions, int(self.samples.positions.max()) + 1
        start = np.array([uniform(0, row, size)[positions] - 0.5 for row in range(MOST + SPARE)])
        held = Dense(lambda _: torch.from_numpy(np.load(self.stored.matrix(WHOLE))), self.pool)
        matrix = self._calls() if about.kind == "dense" else held
        variants = about.variants or len(positions)
        axes = leading_axes(matrix, self._frame(), variants, torch.from_numpy(start))
        np.save(out.axes, axes.numpy())

    def _decompose(self, about: Matrix, linear: bool, out: StoredRelationship) -> None:
        numbers, holder, frame = sorted({WHOLE, *about.fitted}), self.stored, self._frame().float()
        if about.kind == "dense":
            dense, holder = Dense.of(self._calls()), out
            for number in numbers:
                np.save(out.matrix(number), dense.matrix(number).numpy())
            del dense

        def decompose(number: int) -> None:
            matrix = torch.from_numpy(np.load(holder.matrix(number)))
            matrix -= frame.T @ (frame @ matrix)
            # The covariates get an eigenvalue of -1, which sets them apart from any of 0.
            matrix -= (matrix @ frame.T + frame.T) @ frame
            values, vectors = torch.linalg.eigh(matrix)
            values_path, vectors_path = out.eigenpairs(number)
            np.save(values_path, values[len(frame) :].clamp(min=0).numpy())
            np.save(vectors_path, vectors.T[len(frame) :].contiguous().numpy())

        progress = Progress("matrices decomposed", len(numbers))
        for _ in self.pool(decompose, numbers if linear else []):
            progress.advance(1)


def _fits(about: Matrix, tested: list[str], loco: bool) -> dict[str, int]:
    groups, fits, number = about.groups, {}, WHOLE
    for chrom in tested:
        if chrom in groups:
            rest = about.variants - about.chromosomes[chrom]
            number = groups[chrom] if loco and rest >= MIN_REST * about.variants else WHOLE
        elif len(groups) <= FEW_CONTIGS or not is_autosome(chrom):
            number = WHOLE  # among many, one that the matrix lacks goes with its neighbour
        fits[chrom] = number
    return fits


def streamed(
    stored: StoredRelationship, samples: int, device: torch.device, pool: Workers
) -> Streamed:
    """The calls go to a GPU if they leave it room, and otherwise a tile at a time."""
    with np.load(stored.variants) as saved:
        frequency, chromosome = (torch.from_numpy(saved[n]).to(device) for n in saved.files)
    calls = torch.from_numpy(np.memmap(stored.calls, np.uint8, "c").reshape(len(frequency), -1))
    if device.type == "cuda" and calls.nbytes + 2**33 < torch.cuda.mem_get_info(device)[0]:
        calls = calls.to(device)
    return for_relationship(Streamed(calls, samples, frequency, chromosome, pool))


def _warnings(about: Matrix, cohort: Cohort, loco: bool) -> Iterator[str]:
    counts = about.chromosomes
    advice = "Name genome-wide genotypes in mixed.genotypes."
    whole = [chrom for chrom, number in about.fits.items() if loco and number == WHOLE]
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
    if lacking := cohort.account.dropped["not_in_relationship_matrix"]:
        yield (
            f"{lacking:,} samples of {cohort.samples.source} were dropped, since the relationship "
            "matrix, or the genotypes that give it, lack them."
        )


def _save_markers(
    index: list[IndexedFile], cohort: Cohort, about: Matrix, out: StoredRelationship
) -> str:
    """Gives the digest of K and of them. The chromosomes that are left out share one quota."""
    digest = hashlib.sha256(about.digest.encode())
    for number in sorted(set(about.fits.values())):
        pairs = [pair for pair in cohort.chromosomes if about.fits[pair[1]] == number]
        count = MARKERS if number == WHOLE else -(-MARKERS // len(about.fitted))
        markers = ratio_markers(thinning.by_file(index, pairs), cohort.samples.positions, count)
        np.save(out.markers(number), markers)
        if number != WHOLE or not about.fitted:  # or adding X would rescan the autosomes
            digest.update(markers.data)
    return digest.hexdigest()[:16]


def _pack(files: list[IndexedFile], samples: AlignedSamples, stored: StoredRelationship) -> Matrix:
    total = thinning.count_variants(thinning.autosomes_of(files))
    paths = a_few([entry.file.path for entry in files])
    if (size := total * len(samples.ids) / 4) > MAX_BYTES:
        raise InputError(
            f"A relationship matrix from the {total:,} variants of {paths} would take up to "
            f"{size_text(size)}. Name a smaller set, such as an array's, in mixed.genotypes."
        )
    digest, by_run, names = hashlib.sha256(), [], []
    with stored.calls.open("wb") as stream:
        for packed, frequency, chromosomes in prefetched(_common_variants(files, samples, total)):
            stream.write(packed.data)
            digest.update(packed.data)
            by_run.append(frequency)
            names += chromosomes
    if not (counts := Counter(names)):
        raise InputError(
            f"{paths} has no autosomal variant with a minor allele frequency of {MIN_MAF:.0%} and "
            f"at most {MAX_MISSING:.0%} of calls missing, which the relationship matrix needs. "
            "Name other genotypes in mixed.genotypes."
        )
    groups = Matrix(len(names), counts, "").groups
    chromosome = np.array([groups[name] for name in names])
    digest.update(chromosome.data)
    np.savez(stored.variants, frequency=np.hstack(by_run), chromosome=chromosome)
    return Matrix(len(names), dict(counts), digest.hexdigest()[:16])


def _common_variants(
    files: list[IndexedFile], samples: AlignedSamples, total: int
) -> Iterator[tuple[np.ndarray, np.ndarray, list[str]]]:
    progress, height = Progress("variants packed", total), max(1, 2**22 // len(samples.ids))
    for file in files:
        places = samples.places_in(file)
        positions = np.unique(places.clip(0))
        runs = thinning.variants_on(file, file.autosomes).to_batches(height)
        for run, block in thinning.read_runs(file, positions, runs):
            calls = thinning.in_places(thinning.whole_calls(block).clip(-1), positions, places)
            kept, frequency = thinning.frequencies(calls, MIN_MAF, MAX_MISSING)
            chromosomes = run["chrom"].filter(kept).to_pylist()
            yield pack(calls[kept]), frequency[kept].astype(np.float32), chromosomes
            progress.advance(len(run))
