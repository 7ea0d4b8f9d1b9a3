"""The inflation that a sparse matrix leaves: that of ancestry, and of the pairs that it lacks.

Estimated from the traits themselves it is too high, since the model also takes out some of what
the members of a family share. So a trait that is over the limit is fitted, and judged again by its
scores P y. Their variance under the model is y'P K P y, which is what their length is measured by.
"""

import numpy as np
import torch

from manygwas.analyses.prepare.inflation.estimate import Estimates, Structure, estimates_under
from manygwas.analyses.prepare.inflation.traits import Traits
from manygwas.cohort.by_family import family_fits
from manygwas.cohort.sparse_matrix import SparseMatrix
from manygwas.kernels.families import Families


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
    columns = np.array([rough.inflation, rough.se, rough.from_relatives, 0 * rough.se])
    waiting, order = rough.inflation > limit, np.argsort(-rough.inflation, kind="stable")
    order, fitted = order[waiting[order]], [columns[:, :0]]
    worst = traits.some(order).under(structure.pairs.first, structure.pairs.second)
    for numbers in worst.runs("families", len(frame), fitted):
        scores = _scores(families, frame, traits.read(numbers))
        found = estimates_under(structure, scores, draws, len(numbers), limit)
        fitted.append(np.array([found.inflation, found.se, found.from_relatives, found.is_past]))
        if found.is_past.any():
            break
    rows = order[: sum(one.shape[1] for one in fitted)]
    columns[:, rows], waiting[rows] = np.hstack(fitted), False
    inflation, se, from_relatives, is_past = columns[:, ~waiting]
    return Estimates(rough.numbers[~waiting], inflation, se, from_relatives, is_past > 0)


def _scores(families: Families, frame: np.ndarray, residuals: np.ndarray) -> Traits:
    values = torch.from_numpy(residuals)
    scores = family_fits(families, torch.from_numpy(frame.T), values, values[:0].float())[0].numpy()

    def squares(rows: np.ndarray) -> np.ndarray:
        own = torch.from_numpy(rows).double()
        return (families.times(own) * own).sum(1).numpy()

    return Traits(scores.__getitem__, np.arange(len(scores)), squares)
