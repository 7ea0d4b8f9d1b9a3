"""Quantitative traits: restricted maximum likelihood, as a search in one dimension.

The variance is proportional to share x K + (1 - share) x I. Given the spectrum of K from a trait
and from the probes, the likelihood of any share takes no further product.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.residuals import patterns
from manygwas.kernels.solver import Space, Spectrum, Systems

# A spectrum takes more steps the larger the share it must hold for, so most traits stop early.
CEILINGS = (0.7, 0.93, 0.99)
MAX_SHARE = CEILINGS[-1]
TOLERANCE = 1e-5
AT_CEILING = 3e-3  # of a spectrum, whose forms are then off by 1e-5, and by far less below it
# A fit at the bound is sound if chance took it there: the data allow this share too, at p = 0.01.
INSIDE, MAX_GAIN = 0.9, 6.6


def genetic_shares(space: Space, traits: Tensor, probes: Tensor) -> Tensor:
    """For (traits, samples) with NaN where missing. Those with the same samples share probes."""
    shares = traits.new_full((len(traits),), torch.inf)
    for floor, ceiling in zip((0, *CEILINGS), CEILINGS, strict=False):
        if len(rows := (shares >= floor).nonzero()[:, 0]):
            spectra = _spectra(space, traits[rows], probes, ceiling)
            shares[rows] = torch.stack([_best_share(*pair, ceiling) for pair in spectra])
    return shares


def exact_shares(values: Tensor, vectors: Tensor, traits: Tensor) -> Tensor:
    """For complete traits, from the eigenvalues and eigenvectors (rows) of K less covariates."""
    whole = Spectrum(values, torch.ones_like(values))
    squares = (traits @ vectors.T).square()
    return torch.stack([_best_share(Spectrum(values, row), whole, MAX_SHARE) for row in squares])


def demand_the_bound(space: Space, traits: Tensor, probes: Tensor) -> Tensor:
    """Whether each trait is far likelier at the largest share than just inside it."""
    shares = traits.new_tensor([INSIDE, MAX_SHARE])
    losses = torch.stack(
        [_loss(*pair, shares) for pair in _spectra(space, traits, probes, MAX_SHARE)]
    )
    return ~(losses[:, 0] - losses[:, 1] <= MAX_GAIN)


def linear_systems(
    space: Space, traits: Tensor, shares: Tensor, left_out: Tensor | None = None
) -> tuple[Systems, Tensor]:
    """Also gives, for each trait, the first one that has its samples and lacks its chromosome."""
    present = ~traits.isnan()
    first = np.empty(len(traits), np.int64)
    for rows in patterns(present.cpu().numpy()):
        first[rows] = rows[0]
    distinct, place = torch.from_numpy(first).to(traits.device).unique(return_inverse=True)
    systems = space.systems(present[distinct].double(), shares[distinct], shares[distinct])[place]
    chromosome = systems.left_out if left_out is None else left_out
    systems = Systems(space, systems.roots, systems.whitening, 1 - shares, shares, chromosome)
    return systems, distinct[place]


def lowest_share(loss: Callable[[np.ndarray], np.ndarray | Tensor], ceiling: float) -> float:
    """On ever finer grids, which find the best of several minima and land exactly on a bound."""
    low, high = 0.0, ceiling
    for _ in range(7):
        grid = np.linspace(low, high, 17)
        best = int(loss(grid).argmin())
        low, high = grid[max(0, best - 1)], grid[min(16, best + 1)]
    return float(grid[best])


def _spectra(
    space: Space, traits: Tensor, probes: Tensor, ceiling: float
) -> list[tuple[Spectrum, Spectrum]]:
    """Of K, as each trait sees it and as the probes do."""
    systems, first = linear_systems(space, traits, traits.new_full((len(traits),), ceiling))
    distinct, place = first.unique(return_inverse=True)
    own, whole = systems.forms_and_traces(traits.nan_to_num(), probes, distinct, AT_CEILING)
    return [(own[row], whole[pattern]) for row, pattern in enumerate(place.tolist())]


def _best_share(own: Spectrum, whole: Spectrum, ceiling: float) -> Tensor:
    def tensor(shares: np.ndarray | float) -> Tensor:
        return torch.tensor(shares, dtype=torch.float64, device=own.nodes.device)

    return tensor(lowest_share(lambda shares: _loss(own, whole, tensor(shares)), ceiling))


def _loss(own: Spectrum, whole: Spectrum, shares: Tensor) -> Tensor:
    """Minus twice the restricted log likelihood of each share, up to a constant."""

    def variance(nodes: Tensor) -> Tensor:
        return shares[:, None] * (nodes - 1) + 1

    loss = whole.weights.sum() * own.total(lambda nodes: 1 / variance(nodes)).log()
    return loss + whole.total(lambda nodes: variance(nodes).log())
