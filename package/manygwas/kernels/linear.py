"""Least-squares statistics from exact sums. docs/method.md gives the formulas.

Nothing here depends on a summation order: an operation is either elementwise, or a sum of terms
snapped to a grid so coarse that float64 adds them without rounding.
"""

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.grids import COORDINATE_GRID, CORRELATION_GRID


def snap(values: Tensor, grid: float) -> Tensor:
    """In place, to a grid that is a power of two."""
    return values.mul_(1 / grid).round_().mul_(grid)


def _root_on_cpu(values: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(np.sqrt(values.numpy()))


# A square root that is correctly rounded on every device. On a CPU, torch's own is a bit off for
# one value in 80. As an operator, it can be traced like the rest.
_operators = torch.library.Library("manygwas", "DEF")
_operators.define("root(Tensor values) -> Tensor")
_operators.impl("root", torch.sqrt, "CompositeExplicitAutograd")
_operators.impl("root", _root_on_cpu, "CPU")
root = torch.ops.manygwas.root


def divided(values: Tensor, divisor: int) -> Tensor:
    """Given a plain number, a GPU would multiply by its reciprocal, and round twice."""
    return values if divisor == 1 else values / values.new_full((), divisor)


def weighted_sums(weights: Tensor, terms: Tensor) -> Tensor:
    """weights @ terms, with each row of one and column of the other snapped to about 20 bits."""
    grid = 2.0 ** -((52 - len(terms).bit_length()) // 2)
    left, right = (x.abs().amax(n, True).clamp_(min=1e-100) for x, n in ((weights, 1), (terms, 0)))
    return (snap(weights / left, grid) @ snap(terms / right, grid)).mul_(left).mul_(right)


def moments(total: Tensor, squares: Tensor, called: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and centred sum of squares of the called genotypes; the latter is 0 if all are alike.

    All are (patterns, variants). A missing call takes the mean, so it adds nothing to either.
    """
    divisor = called.clamp(min=1)
    spread = called * squares - total * total  # exact for hard calls
    spread = torch.where(spread > 1e-12 * called * squares, spread, 0.0)
    return total / divisor, spread / divisor


def info(dosage_ss: Tensor, eaf: Tensor, weighted_calls: Tensor) -> Tensor:
    """The dosages' variance over that of sure calls (MaCH's r2).

    A haploid call, counted 0 or 2, has twice the variance, and so counts twice among the calls.
    """
    return dosage_ss / (2 * eaf * (1 - eaf) * weighted_calls)


def centred(called: Tensor, missing: Tensor | None, weight_sums: Tensor, mean: Tensor) -> Tensor:
    """w'(g - mean) from the sums of w over the called plane, the missing plane and all samples.

    It takes the place of `called`.
    """
    return called.sub_(mean * (weight_sums if missing is None else weight_sums - missing))


def covariate_coordinates(correlations: Tensor, whitening: Tensor) -> tuple[Tensor, Tensor]:
    """Unit genotypes in each pattern's orthonormal basis, and the share it leaves unexplained.

    correlations: (patterns, covariates, variants); whitening: (patterns, covariates, covariates).
    Gives (patterns, covariates, variants) and (patterns, variants).
    """
    coordinates = snap(torch.bmm(whitening, snap(correlations, CORRELATION_GRID)), COORDINATE_GRID)
    return coordinates, 1 - (coordinates * coordinates).sum(1)


def covariate_share(leak: Tensor, coordinates: Tensor) -> Tensor:
    """The part of each cross product that is due to rounding having moved a trait off its plane.

    leak: (traits, covariates); coordinates: (1 or traits, covariates, variants).
    """
    if len(coordinates) == 1:
        return leak @ coordinates[0]
    return torch.bmm(leak[:, None, :], coordinates)[:, 0]


def t_statistics(
    cross: Tensor, genotype_ss: Tensor, trait_ss: Tensor, df: Tensor
) -> tuple[Tensor, Tensor]:
    """Student's t and the residual sum of squares, from sums over covariate-free residuals.

    cross: (traits, variants); genotype_ss: (1 or traits, variants); trait_ss, df: (traits, 1)
    """
    along = cross / root(genotype_ss)
    residual_ss = trait_ss - along * along
    return along / root(residual_ss / df), residual_ss
