"""The inflation that a sparse matrix leaves: that of ancestry, and of the pairs that it lacks.

Estimated from the traits themselves it is too high, since the model also takes out some of what
the members of a family share. So a trait that is over the limit is fitted, and judged again by its
scores P y. Their variance under the model is y'P K P y, which is what their length is measured by.
"""

from dataclasses import replace

import numpy as np
import torch

from manygwas.analyses.prepare.inflation.estimate import (
    Estimates,
    Structure,
    Traits,
    estimates_under,
)
from manygwas.cohort.by_family import family_fits
from manygwas.cohort.sparse_matrix import SparseMatrix
from manygwas.kernels.families import Families

FITTED_VALUES = 2**22  # at a time


def beyond_families(
    matrix: SparseMatrix,
    frame: np.ndarray,
    structure: Structure,
    traits: Traits,
    rough: Estimates,
    draws: np.ndarray,
    limit: float,
) -> Estimates:
    """The worst come first. Once one is past the limit, those still to be fitted are left out."""
    torch.set_num_threads(1)
    families = Families.of((torch.tensor(who), torch.tensor(k)) for who, k in matrix.families())
    columns = {name: getattr(rough, name).copy() for name in ("inflation", "se", "from_relatives")}
    is_past, waiting = np.zeros_like(rough.is_past), rough.inflation > limit
    order = np.argsort(-rough.inflation, kind="stable")
    order, height = order[waiting[order]], max(8, FITTED_VALUES // len(frame))
    for rows in np.split(order, range(height, len(order), height)):
        scores = _scores(families, frame, traits.some(rows))
        found = estimates_under(structure, scores, draws, len(rows), limit)
        for name, column in columns.items():
            column[rows] = getattr(found, name)
        is_past[rows], waiting[rows] = found.is_past, False
        if is_past.any():
            break
    columns |= {"numbers": rough.numbers, "is_past": is_past}
    return replace(rough, **{name: column[~waiting] for name, column in columns.items()})


def _scores(families: Families, frame: np.ndarray, traits: Traits) -> Traits:
    values = torch.from_numpy(traits.read(traits.numbers))
    scores = family_fits(families, torch.from_numpy(frame.T), values, values[:0].float())[0].numpy()

    def squares(rows: np.ndarray) -> np.ndarray:
        own = torch.from_numpy(rows).double()
        return (families.times(own) * own).sum(1).numpy()

    return Traits(scores.__getitem__, np.arange(len(scores)), squares)
