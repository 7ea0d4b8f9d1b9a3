"""Variants to condition on, read as covariates."""

from collections.abc import Sequence

import numpy as np
import pyarrow.parquet as pq

from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.covariates import Covariate
from manygwas.cohort.thinning import in_places, read_runs
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile


def conditioning_variants(
    index: Sequence[IndexedFile], names: Sequence[str], samples: AlignedSamples
) -> list[Covariate]:
    """Their dosages, with NaN for a missing call or a sample that their file lacks."""
    found: dict[str, Covariate] = {}
    for file in index if names else ():
        variants = pq.read_table(file.table, filters=[("id", "in", names)])
        if not len(variants):
            continue
        places = samples.places_in(file)
        positions = np.unique(places.clip(0))
        [(_, block)] = read_runs(file, positions, [variants])
        dosages = in_places(block.dosages(np.arange(len(variants))), positions, places, np.nan)
        for name, values in zip(variants["id"].to_pylist(), dosages, strict=True):
            if name in found:
                raise InputError(
                    f"scan.condition: more than one variant in {file.file.path} is named '{name}'. "
                    "Give them distinct IDs, as with plink2 --set-all-var-ids."
                )
            found[name] = Covariate(name, file.file.path, values, None)
    if absent := [name for name in names if name not in found]:
        raise InputError(f"scan.condition: no variant is named {a_few(absent, 20)}. Check the ID.")
    return [found[name] for name in dict.fromkeys(names)]
