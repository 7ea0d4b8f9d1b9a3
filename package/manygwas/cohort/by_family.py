"""Quantitative traits under a sparse K, fitted directly along each family's eigenvectors."""

import numpy as np
import torch
from torch import Tensor

from manygwas.cohort.rotated import Rotated
from manygwas.compute.residuals import patterns
from manygwas.kernels.families import Families
from manygwas.kernels.solver import ABSENT

ERROR = 1e-4  # of the likelihood. It moves t far less than the variance ratio does.


def family_fits(
    families: Families, frame: Tensor, traits: Tensor, markers: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """P y, and by trait its share of K, whether that is sound, and what its tests need.

    All have the samples on their last axis, and `traits` NaN where missing.
    """
    order, scores = families.order, torch.empty_like(traits)
    frame, markers = (x[:, order].T.contiguous() for x in (frame, markers))
    squares = markers[: families.alone].square()
    found: dict[str, list[Tensor]] = {}
    for rows in (groups := patterns((~traits.isnan()).cpu().numpy())):
        own = traits[rows].index_select(1, order).T.contiguous()
        duals, values = _fitted(families, frame, own, markers, squares)
        scores[rows] = torch.empty_like(duals).index_copy_(0, order, duals).T
        for name, column in values.items():
            found.setdefault(name, []).append(column)
    back = np.argsort(np.hstack(groups))
    values = {name: torch.cat(columns)[back] for name, columns in found.items()}
    values["converged"] = torch.ones_like(values["sound"])
    return scores.masked_fill_(traits.isnan(), torch.nan), values


def _fitted(
    families: Families, frame: Tensor, traits: Tensor, markers: Tensor, squares: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """P y and the rest, of traits with the same samples. These have the samples in rows."""
    present, alone = ~traits[:, :1].isnan(), families.alone
    rotation, frame = families.on(present[:, 0]), frame * present
    sizes, directions = torch.linalg.eigh(frame.T @ frame)
    kept = sizes > ABSENT * sizes[-1]
    design = rotation.along((frame @ (directions[:, kept] / sizes[kept].sqrt())).float())
    y, df = rotation.along(traits.nan_to_num()), int(present.sum()) - design.shape[1]
    rotated = Rotated(rotation.values, y.T, design.T.contiguous(), df, ERROR)
    related = rotation.along(markers[alone:] * present[alone:])
    related_squares, duals, mixed = related.square(), [], []

    def forms(weights: Tensor, weighted: Tensor, factor: Tensor) -> Tensor:
        """g'P g of each marker."""
        along = weighted[:, :alone] @ markers[:alone] + weighted[:, alone:] @ related
        along = torch.linalg.solve_triangular(factor, along.double(), upper=False)
        whole = (weights[:alone] * present[:alone, 0]).float() @ squares
        return whole + weights[alone:].float() @ related_squares - along.square().sum(0)

    for trait, share in zip(y.T, rotated.shares.tolist(), strict=True):
        weights, weighted, factor = rotated.weighted(share)
        effects = torch.cholesky_solve((weighted @ trait.float()).double()[:, None], factor)[:, 0]
        duals.append(weights * trait - effects.float() @ weighted)
        mixed.append(forms(weights, weighted, factor))
    dual = torch.stack(duals, 1)
    values = {
        "genetic": rotated.shares,
        "sound": ~rotated.demand_the_bound(),
        "total": (total := (dual * y).sum(0)),
        "errors": dual.square().sum(0) / total,
        "mixed": torch.stack(mixed),
        "plain": forms(*rotated.weighted(0)).expand(len(mixed), -1),
    }
    return rotation.back(dual), values
