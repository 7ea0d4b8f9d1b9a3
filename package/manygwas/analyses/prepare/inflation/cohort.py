"""The checks of one cohort, each on the variants that it needs."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from manygwas.analyses.prepare.cohorts import find_cohorts
from manygwas.analyses.prepare.inflation import ploidy
from manygwas.analyses.prepare.inflation.estimate import Estimates, Structure, estimate
from manygwas.analyses.prepare.inflation.leftover import Given, can_fit, leftover
from manygwas.analyses.prepare.inflation.markers import FEWEST, Markers, Thinned
from manygwas.analyses.prepare.inflation.plain import plain_ancestry
from manygwas.analyses.prepare.inflation.region import without_ld
from manygwas.analyses.prepare.inflation.traits import Traits
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.matrix_files import MIN_MAF, matrix_files
from manygwas.analyses.prepare.records import Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.prepare.stored_kinship import StoredKinship
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.thinning import Chromosomes, autosomes_of, by_file, count_variants
from manygwas.compute.residuals import TESTED
from manygwas.genotypes.chromosomes import is_autosome
from manygwas.genotypes.index import IndexedFile
from manygwas.steps.job import Job

MIN_DF = 20
# A long scan affords more markers, which show fainter structure, for about 1% of its time.
USUAL_MARKERS, MOST_MARKERS, TESTS_A_MARKER, MOST_CALLS = 4096, 16_384, 2**17, 2**30


class CohortCheck:
    def __init__(
        self, job: Job[PrepareLayout], prep: Prepared, index: list[IndexedFile], number: int
    ) -> None:
        layout, config = job.layout, job.config
        self.layout, self.config, self.index, self.number = layout, config, index, number
        self.about, prepared = prep.cohorts[number], layout.cohort(number)
        numbers = np.flatnonzero(np.array(self.about.status) == TESTED)
        self.traits = Traits(prepared.read_residuals, numbers, job=job, key=str(number))
        self.frame, self.positions = prepared.covariates().frame.T, prepared.positions()
        self.draws = _draws(prepared.samples, config.seed)
        self.scanned = sum(file.variants for file in index) // len(prep.cohorts) * config.scans
        self.limit = config.scan.max_inflation or math.inf
        self.is_testable = len(numbers) > 0 and len(self.frame) - self.frame.shape[1] >= MIN_DF
        self.is_estimated, self.kind = False, config.mixed.kind if config.is_mixed else None

    def structure(self) -> list[Estimates]:
        """From ancestry and relatives."""
        has_autosomes = any(file.autosomes for file in self.index)
        files = self._files(is_autosome if has_autosomes else "X".__eq__)
        if not files:
            return []
        if self.kind == "given":
            return self._after_a_given_matrix(files)
        if self.kind == "dense":
            return self._after_the_mixed_model(files)
        found = self._read(files)
        estimates = []
        if found.is_scant and (plain := plain_ancestry(found, self.frame, self.traits, self.limit)):
            estimates.append(plain)
        if whole := self._estimate(found, found.in_halves(self.frame, self.draws)):
            fixed, self.is_estimated = whole[0], True
            if len(found.unlinked) < FEWEST:  # among so few, weak LD could pass for ancestry
                fixed = fixed.for_relatives_only()
            estimates.append(fixed)
        return estimates

    def on_x(self) -> Estimates | None:
        """From a variance that differs by sex, which a binary trait's own model allows for."""
        files = self._files("X".__eq__) if self.config.scans else []
        traits = self.traits.some(np.array([not self.about.coding[n] for n in self.traits.numbers]))
        if not files or not len(traits.numbers):
            return None
        selection = VariantSelection(self.layout, self.config.variants, [])
        if not any("X" in dict(selection.by_chromosome(file)) for file, _ in files):
            return None
        found = Thinned.read(files, self.positions, self.draws, ploidy.VARIANTS)
        if not found.places:
            return None
        markers = Markers.of(found.codes, 0, self.frame)
        return ploidy.unequal_variances(markers, traits, self.limit)

    def _after_the_mixed_model(self, scanned: Chromosomes) -> list[Estimates]:
        if self.limit == math.inf or not (matrix := self._matrix(scanned)):
            return []
        found = self._read(scanned)
        markers = found.in_halves(self.frame, self.draws)
        if not markers or len(markers.scale) < len(matrix.unlinked) / 2:
            found = replace(matrix, codes=matrix.codes.copy())
            markers = found.in_halves(self.frame, self.draws)
        if not (whole := self._estimate(found, markers)) or not whole[0].is_past.any():
            return []
        fixed, structure = whole
        return [leftover(matrix, structure, self.traits, fixed, self.limit)]

    def _after_a_given_matrix(self, scanned: Chromosomes) -> list[Estimates]:
        if self.limit == math.inf or not can_fit(len(self.frame), len(self.frame)):
            return []
        found = self._read(scanned)
        tested = Markers.of(found.codes.copy(), 0, self.frame)
        whole = self._estimate(found, found.in_halves(self.frame, self.draws))
        if not whole or not whole[0].is_past.any():
            return []
        matrix = Given(StoredKinship(self.layout).dense(self._samples), tested, found.unlinked)
        return [leftover(matrix, whole[1], self.traits, whole[0], self.limit)]

    @property
    def _samples(self) -> AlignedSamples:
        return find_cohorts(self.layout, self.config)[self.number].samples

    def _matrix(self, files: Chromosomes) -> Thinned | None:
        """The relationship matrix's variants, if they are few enough to leave any inflation."""
        own = matrix_files(self.layout, self.config)
        places, settings = self.positions, self.config.mixed
        is_scanned = {f.file.path for f, _ in files} <= {f.file.path for f in own}
        chromosomes = {chrom for file in own for chrom in file.autosomes}
        if is_scanned and (not settings.loco or len(chromosomes) == 1):
            return None  # the fit itself brings the mean chi-square of its own variants to 1
        total = count_variants(autosomes_of(own))
        if not can_fit(len(places), wanted := min(total, MOST_MARKERS)):
            return None
        if settings.genotypes:
            samples = self._samples
            places = samples.places_in(own[0])
            files = autosomes_of(
                one for one in own if np.array_equal(samples.places_in(one), places)
            )
        matrix = Thinned.read(files, places, self.draws, wanted, [MIN_MAF])
        # These stand for the whole matrix if the rest are too rare, or would only repeat them.
        is_whole = total == wanted or 2 * len(matrix.unlinked) < wanted
        is_few = (self.limit - 1) * len(matrix.unlinked) <= len(places)
        return matrix if is_whole and is_few and matrix.places else None

    def _files(self, wanted: Callable[[str], bool]) -> Chromosomes:
        return by_file(self.index, (pair for pair in self.about.chromosomes if wanted(pair[1])))

    def _read(self, files: Chromosomes) -> Thinned:
        afforded = self.scanned * len(self.traits.numbers) // TESTS_A_MARKER
        wanted = max(USUAL_MARKERS, min(afforded, MOST_MARKERS, MOST_CALLS // len(self.draws)))
        return Thinned.read(files, self.positions, self.draws, wanted)

    def _estimate(
        self, found: Thinned, markers: Markers | None
    ) -> tuple[Estimates, Structure] | None:
        """None if the variants cannot tell."""
        if not markers:
            return None
        seed = self.config.seed
        known = StoredKinship(self.layout).sparse(self._samples) if self.kind == "sparse" else None
        fixed, structure = estimate(
            markers, self.traits, self.draws, self.limit, seed, self.scanned, known
        )
        if known and (fixed.inflation > self.limit).any():
            from manygwas.analyses.prepare.inflation.beyond_families import beyond_families  # torch

            rest = structure, self.traits, fixed, self.draws, self.limit
            fixed = beyond_families(known, self.frame, *rest)
        if found.is_region and fixed.is_past.any():
            return without_ld(found, fixed, structure)
        return fixed, structure


def _draws(samples: Path, seed: int) -> np.ndarray:
    """A uniform number for each sample that follows from its ID, so that order does not matter."""
    rows = samples.read_bytes().splitlines()[1:]
    words = (hashlib.blake2b(b"%d %s" % (seed, row), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(words), "<u8") / 2.0**64
