"""Finding the analysed samples in a genotype file that may list other samples."""

import numpy as np

from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.matching import find_listed, split_joined_ids
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import open_source


def places_in(file: IndexedFile, samples: AlignedSamples) -> np.ndarray:
    """Each sample's place in the file, or -1."""
    genotyped = open_source(file.file).samples()
    if str(genotyped.path) == samples.source:
        return samples.positions
    wanted = AlignedSamples.union([samples])
    return find_listed(split_joined_ids(genotyped, [wanted]), wanted)
