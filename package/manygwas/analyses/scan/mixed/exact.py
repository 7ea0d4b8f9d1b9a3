"""Quantitative traits in a cohort with exact tests: their shares of K, from its eigenvectors."""

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.cohort.rotated import Rotated, design_of, restricted
from manygwas.compute.backend import Backend
from manygwas.compute.projection import Covariates
from manygwas.compute.residuals import patterns
from manygwas.kernels.relationship import WHOLE


def exact_shares(
    matrices: StoredRelationship, covariates: Covariates, traits: Tensor, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Also gives whether each demands the upper bound. `traits` has NaN where missing."""
    values, vectors = (backend.tensor(np.load(x)).double() for x in matrices.eigenpairs(WHOLE))
    shares, present = traits.new_empty(len(traits)), backend.host(~traits.isnan())
    demands = torch.empty_like(shares, dtype=torch.bool)
    for rows in patterns(present):
        projection, some = covariates.on(has := present[rows[0]]), traits[rows].nan_to_num_()
        if projection.shared:
            absent = vectors[:, backend.tensor(~has)].T  # each acts as a covariate of its own
            if lost := len(covariates.basis) - len(projection.whitening):  # as a whole level is
                absent = torch.linalg.eigh(absent @ absent.T)[1][:, lost:].T @ absent
            rotated = Rotated(values, some @ vectors.T, absent, projection.df + 1)
        else:  # it has lost half the samples, or nearly all of a covariate
            matrix = backend.tensor(np.load(matrices.matrix(WHOLE), "r")[np.ix_(has, has)])
            own, turn = restricted(matrix, backend.tensor(design_of(projection)[:, has]))
            along = some[:, backend.tensor(has)] @ turn.double().T
            rotated = Rotated(own, along, along[:0], len(own))
        shares[rows], demands[rows] = rotated.shares, rotated.demand_the_bound()
    return shares, demands
