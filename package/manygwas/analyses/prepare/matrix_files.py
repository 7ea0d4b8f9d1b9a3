"""Which genotype files the relationship matrix comes from."""

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.cohort.aligned import AlignedSamples
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.genotypes.source import open_source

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
