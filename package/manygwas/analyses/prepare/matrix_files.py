"""Which genotype files relationships come from."""

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.matching import find_listed, split_joined_ids
from manygwas.cohort.thinning import autosomes_of, count_variants
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.genotypes.source import open_source
from manygwas.tables.ids import SampleIds

MIN_MAF, MAX_MISSING = 0.01, 0.15


def matrix_files(layout: PrepareLayout, config: Config) -> list[IndexedFile]:
    """Those with autosomes."""
    index = read_index(layout.matrix_index) if config.mixed.genotypes else layout.files()
    if not (files := [file for file in index if file.autosomes]):
        raise InputError(
            f"scan.model: mixed needs autosomal variants for its relationship matrix, and "
            f"{a_few([entry.file.path for entry in index])} has none. Name genome-wide "
            "genotypes in mixed.genotypes."
        )
    for file in files if config.mixed.genotypes else ():
        if open_source(file.file).samples().by_position:
            raise InputError(
                f"mixed.genotypes: {file.file.path} has no sample IDs, so its rows cannot be "
                "matched. Put its .sample or .samples.txt beside it."
            )
    return files


def genotypes_of(
    layout: PrepareLayout, config: Config, everyone: SampleIds, from_matrix: bool
) -> list[tuple[list[IndexedFile], np.ndarray]]:
    """Files with the same samples, and everyone's place in them or -1. The largest come first.

    `from_matrix` takes those of `mixed.genotypes`, if the run has any.
    """
    found: dict[object, tuple[list[IndexedFile], np.ndarray]] = {}
    if from_matrix and config.is_mixed and config.mixed.genotypes:
        for file in matrix_files(layout, config):
            genotyped = split_joined_ids(open_source(file.file).samples(), [everyone])
            places = find_listed(genotyped, everyone)
            found.setdefault(places.tobytes(), ([], places))[0].append(file)
    else:
        files, list_of_file = layout.files(), layout.alignment().list_of_file
        for number, samples in enumerate(layout.lists()):
            places = np.full(len(everyone.ids), -1)
            places[samples.numbers_among(everyone)] = samples.positions
            found[number] = [file for file in files if list_of_file[file.number] == number], places
    return sorted(found.values(), key=lambda one: -count_variants(autosomes_of(one[0])))


def in_any(files: list[IndexedFile], samples: AlignedSamples) -> np.ndarray:
    """Which samples are in any of the files."""
    held = np.zeros(len(samples.ids), bool)
    for file in files:
        if not held.all():
            held |= samples.places_in(file) >= 0
    if not held.any():
        raise InputError(
            f"{files[0].file.path} holds none of the analysed samples of "
            f"{samples.source}, such as {a_few(samples.ids.tolist())}. Check mixed.genotypes."
        )
    return held
