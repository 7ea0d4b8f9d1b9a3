"""The null models of one panel of traits, for each K that its tests need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from manygwas.cohort import reml
from manygwas.cohort.axes import Axes
from manygwas.cohort.pql import FIT_TOLERANCE, Logistic
from manygwas.kernels.relationship import WHOLE, Streamed
from manygwas.kernels.ridge import WholeFit
from manygwas.kernels.solver import Space, Systems

# Of a fit with K streamed. It moves t by about as much, and the variance ratio by ten times more.
RATIO_TOLERANCE = 5e-4
MARKER_TOLERANCE = 1e-2  # which leaves an error of 1e-4, where markers differ by 1e-2


@dataclass(frozen=True)
class Fit:
    """The panel's traits under one K. All are by trait."""

    left_out: int
    scores: Tensor  # P y, with NaN where the trait is missing
    risks: Tensor | None  # of a binary trait, and 0 where it is missing
    values: dict[str, Tensor]


@dataclass(frozen=True)
class Linear:
    space: Space
    traits: Tensor
    shares: Tensor

    def duals(self, systems: Systems, left_out: Sequence[int]) -> tuple[Tensor, Tensor]:
        """P y under each K, and whether it converged."""
        if isinstance(self.space.relationship, Streamed) and WHOLE not in left_out:
            return self._whole.leaving_out(systems)
        return systems.solve(self.traits.nan_to_num().repeat(len(left_out), 1), reml.TOLERANCE)

    @cached_property
    def _whole(self) -> WholeFit:
        systems = reml.linear_systems(self.space, self.traits, self.shares)[0]
        return WholeFit(systems, self.traits.nan_to_num(), RATIO_TOLERANCE)


def linear_fits(
    whole: Linear, left_out: Sequence[int], markers: Tensor, axes: Tensor | None = None
) -> Iterator[Fit]:
    """`markers` are (left_out, some, samples), the variants that give the variance ratio."""
    space, count, chromosomes = whole.space, len(whole.traits), _repeated(left_out, whole.traits)
    traits, shares = whole.traits.repeat(len(left_out), 1), whole.shares.repeat(len(left_out))
    systems, first = reml.linear_systems(space, traits, shares, chromosomes)
    duals, converged = whole.duals(systems, left_out)
    values = {"total": torch.linalg.vecdot(duals, traits.nan_to_num()), "converged": converged}
    if markers.shape[1]:
        # One spectrum serves all traits with the same samples, if it holds for the largest share.
        group = torch.arange(len(traits), device=traits.device) // count
        distinct, place = (group * count + first).unique(return_inverse=True)
        most = shares.new_full(distinct.shape, 0.1).scatter_reduce_(0, place, shares, "amax")
        shared = reml.linear_systems(space, traits[distinct], most, chromosomes[distinct])[0]
        # tr(P) / df, since the fitted variances make y'P P y what the model expects.
        values["errors"] = duals.square().sum(1) / values["total"]
        values |= _marker_variances(shared, markers, group[distinct], place, systems, axes)
    scores = duals.masked_fill_(traits.isnan(), torch.nan)
    return _apart(left_out, scores, None, values)


def logistic_fits(
    space: Space,
    whole: Logistic,
    left_out: Sequence[int],
    markers: Tensor,
    axes: Tensor | None = None,
) -> Iterator[Fit]:
    count, fits = len(whole.cases), whole
    rows = torch.arange(count * len(left_out), device=whole.cases.device)
    if list(left_out) != [WHOLE]:
        fits = whole[rows % count]
        tolerance = RATIO_TOLERANCE if isinstance(space.relationship, Streamed) else FIT_TOLERANCE
        fits = fits.moved(space, fits.variance, _repeated(left_out, whole.cases), tolerance)
    values, missing = {"converged": fits.converged}, fits.cases.isnan()
    systems = fits.systems(space)
    if markers.shape[1]:
        positive = systems.with_variances(systems.noise, systems.genetic.clamp(min=0.01))
        values |= _marker_variances(positive, markers, rows // count, rows, systems, axes)
    scores = fits.scores(systems).masked_fill_(missing, torch.nan)
    return _apart(left_out, scores, fits.logits.sigmoid_().masked_fill_(missing, 0), values)


def _marker_variances(
    solved: Systems,
    markers: Tensor,
    group: Tensor,
    place: Tensor,
    wanted: Systems,
    axes: Tensor | None,
) -> dict[str, Tensor]:
    """g'P g of each marker under each wanted model, and what it would be without K.

    Both leave out the part along the `axes`.
    """
    pairs = torch.arange(len(group) * (count := markers.shape[1]), device=group.device)
    models, numbers = pairs // count, pairs % count

    def rows(run: slice) -> Tensor:
        return markers[group[models[run]], numbers[run]] * solved.roots[models[run]]

    spectra = solved.spectra(models, rows, MARKER_TOLERANCE)[pairs.view(-1, count)[place]]
    nodes, weights = spectra.nodes, spectra.weights
    variance = wanted.noise[:, None, None] + wanted.genetic[:, None, None] * nodes
    mixed, plain = (weights / variance).sum(2), weights.sum(2)
    for model, own in enumerate(Axes.each(axes, solved) if axes is not None else ()):
        squares = (markers[group[model]].double() @ own.rows.T).square_()
        for row in (place == model).nonzero()[:, 0].tolist():
            mixed[row] -= squares @ own.ratios(wanted.noise[row], wanted.genetic[row])
            plain[row] -= squares.sum(1)
    return {"mixed": mixed, "plain": plain}


def _repeated(left_out: Sequence[int], traits: Tensor) -> Tensor:
    return torch.tensor(left_out, device=traits.device).repeat_interleave(len(traits))


def _apart(
    left_out: Sequence[int], scores: Tensor, risks: Tensor | None, values: dict[str, Tensor]
) -> Iterator[Fit]:
    count = len(scores) // len(left_out)
    for place, chromosome in enumerate(left_out):
        rows = slice(place * count, (place + 1) * count)
        own = {name: column[rows] for name, column in values.items()}
        yield Fit(chromosome, scores[rows], None if risks is None else risks[rows], own)
