"""Restricted maximum likelihood with no probes, for traits along the eigenvectors of K."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from manygwas.cohort.reml import INSIDE, MAX_GAIN, MAX_SHARE, lowest_share
from manygwas.compute.projection import Projection

# The interpolated likelihood is off by about this share of its range.
ERROR = 1e-6
# A trait that gains less than this from K, in twice its log likelihood, says nothing of its share.
NO_GAIN = 1e-7


def design_of(projection: Projection) -> np.ndarray:
    """The intercept and the covariates as rows of full rank, with 0 for an absent sample."""
    present = projection.present
    return np.vstack([present, projection.whitening @ projection.basis * present])


def restricted(matrix: Tensor, design: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors (rows) of a matrix, beyond the rows of a design."""
    rest = torch.linalg.qr(design.T, "complete")[0][:, len(design) :].to(matrix.dtype)
    values, vectors = torch.linalg.eigh(rest.T @ matrix @ rest)
    return values.clamp(min=0).double(), vectors.T @ rest.T


@dataclass(frozen=True)
class Rotated:
    """Traits that have the same samples. The last axes go by eigenvector."""

    values: Tensor
    traits: Tensor
    design: Tensor  # the covariates that the eigenvectors are not free of, if any
    df: int  # the samples less all covariates
    error: float = ERROR

    @cached_property
    def shares(self) -> Tensor:
        """The likelihood is smooth in a share's log odds, so a few values give all the others."""
        margin = 1 / max(1.0, float(self.values.max()))  # it has no pole above minus this

        def odds(shares: np.ndarray) -> np.ndarray:
            return np.log((shares + margin) / (1 - shares))

        low, high = odds(np.array([0, MAX_SHARE]))
        count = math.ceil(-math.log(self.error) / math.asinh(2 * math.pi / (high - low)))
        nodes = chebyshev.chebpts2(count + 1)
        ratios = np.exp(low + (high - low) * (nodes + 1) / 2)
        losses = np.array([self.loss(share) for share in (ratios - margin) / (1 + ratios)])

        def best(series: np.ndarray) -> float:
            def loss(shares: np.ndarray) -> np.ndarray:
                return chebyshev.chebval(2 * (odds(shares) - low) / (high - low) - 1, series)

            share = lowest_share(loss, MAX_SHARE)
            return share if loss(np.array(share)) < -NO_GAIN else 0.0

        series = chebyshev.chebfit(nodes, losses - losses[0], count)
        return self.values.new_tensor([*map(best, series.T)])

    def demand_the_bound(self) -> Tensor:
        """As `reml.demand_the_bound`."""
        if not (at_bound := self.shares == MAX_SHARE).any():
            return at_bound
        return at_bound & ~(
            at_bound.new_tensor(self.loss(INSIDE) - self.loss(MAX_SHARE) <= MAX_GAIN)
        )

    def weighted(self, share: float) -> tuple[Tensor, Tensor, Tensor]:
        """The inverse variances W, the design X times them, and Cholesky's factor of X'W X."""
        weights = (self.values - 1).mul_(share).add_(1).reciprocal_()
        weighted = self.design * weights.to(self.design.dtype)
        return weights, weighted, torch.linalg.cholesky((weighted @ self.design.T).double())

    def loss(self, share: float) -> np.ndarray:
        """By trait: minus twice the restricted log likelihood, up to a constant."""
        weights, weighted, factor = self.weighted(share)
        along = (weighted @ self.traits.T.to(weighted.dtype)).double()
        along = torch.linalg.solve_triangular(factor, along, upper=False)
        total = self.traits.square() @ weights - along.square().sum(0)
        volume = 2 * factor.diagonal().log().sum() - weights.log().sum()
        return (self.df * total.log() + volume).cpu().numpy()
