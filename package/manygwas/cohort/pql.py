"""Binary traits: logistic models by penalised quasi-likelihood, with AI-REML for the variance."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manygwas.kernels.relationship import WHOLE
from manygwas.kernels.solver import Space, Systems

# A genetic variance that falls to the first is 0. PQL can run away with very few cases.
MIN_VARIANCE, MAX_VARIANCE = 1e-4, 10.0
MAX_ROUNDS, MAX_STEPS = 20, 80
# Each of Newton's steps corrects the last, so its solve may be rough.
STEP_TOLERANCE, FIT_TOLERANCE = 1e-2, 1e-6


@dataclass(frozen=True)
class Logistic:
    """A row for each model. Its log odds are fixed + random, with random = variance x K dual."""

    cases: Tensor  # (models, samples): 1, 0, or NaN where missing
    fixed: Tensor
    random: Tensor
    dual: Tensor  # cases less risks, once fitted
    variance: Tensor  # (models,)
    left_out: Tensor
    converged: Tensor

    @staticmethod
    def plain(frame: Tensor, cases: Tensor, start: Tensor | None = None) -> "Logistic":
        """Ordinary logistic regression, perhaps from log odds that are already near."""
        if start is None:
            start = cases.nanmean(1, keepdim=True).logit().expand_as(cases)
        zeros, none = torch.zeros_like(cases), cases.new_zeros(len(cases))
        fits = Logistic(cases, start, zeros, zeros, none, none.long() + WHOLE, none == 0)
        return fits.settled(Space(frame, None, len(cases)))

    def __getitem__(self, models: Tensor) -> "Logistic":
        return Logistic(*(rows[models] for rows in vars(self).values()))

    def updated(self, models: Tensor, new: "Logistic") -> "Logistic":
        pairs = zip(vars(self).values(), vars(new).values(), strict=True)
        return Logistic(*(old.index_copy(0, models, rows) for old, rows in pairs))

    @property
    def logits(self) -> Tensor:
        return (self.fixed + self.random).clamp_(-35, 35)

    @property
    def residuals(self) -> Tensor:
        sign = 2 * self.cases - 1
        return (-sign * self.logits).sigmoid_().mul_(sign).nan_to_num_()

    def systems(self, space: Space) -> Systems:
        distance = self.residuals.abs_()
        noise = torch.ones_like(self.variance)
        return space.systems(distance * (1 - distance), noise, self.variance, self.left_out)

    def scores(self, systems: Systems) -> Tensor:
        """Residuals whose product with a variant is its adjusted score, even short of a fit."""
        scaled = torch.where(systems.roots > 0, self.residuals / systems.roots, 0)
        return systems.project(scaled).mul_(systems.roots)

    def moved(
        self, space: Space, variance: Tensor, left_out: Tensor, tolerance: float = FIT_TOLERANCE
    ) -> "Logistic":
        """Fitted again, from here, with another variance or another K."""
        # Shrinking the dual keeps a larger variance from throwing the random effects far out.
        dual = self.dual * (self.variance / variance).nan_to_num_(1.0).clamp_(max=1)[:, None]
        fits = replace(self, dual=dual, variance=variance, left_out=left_out)
        random = fits.systems(space).related(dual) * variance[:, None]
        return replace(fits, random=random).settled(space, tolerance)

    def settled(self, space: Space, tolerance: float = FIT_TOLERANCE) -> "Logistic":
        fits, going = self, torch.arange(len(self.cases), device=self.cases.device)
        for _ in range(MAX_STEPS):
            some = fits[going]
            systems = some.systems(space)
            gap = torch.where(systems.roots > 0, (some.residuals - some.dual) / systems.roots, 0)
            far = gap.square().sum(1) > tolerance**2 * systems.rank
            if not len(going := going[far]):
                break
            fits = fits.updated(going, some[far]._stepped(systems[far], gap[far]))
        return replace(fits, converged=fits.converged.index_fill(0, going, False))

    def _stepped(self, systems: Systems, gap: Tensor) -> "Logistic":
        dual = systems.solve(gap, STEP_TOLERANCE)[0] * systems.roots
        random = systems.related(dual) * self.variance[:, None]
        fixed = systems.fitted(gap - random * systems.roots)
        # No sample's log odds move by more than 3, unless its outcome is all but certain.
        sign = (2 * self.cases - 1).nan_to_num_()
        certainty, gain = sign * (self.fixed + self.random), sign * (fixed + random)
        room = torch.where((certainty > 8) & (gain > 0), torch.inf, (certainty - 5).clamp(min=3))
        length = (room / gain.abs()).amin(1, keepdim=True).clamp_(max=1)
        return replace(
            self,
            fixed=self.fixed + length * fixed,
            random=self.random + length * random,
            dual=self.dual + length * dual,
        )


@dataclass(frozen=True)
class Search:
    """For each model's variance: where the REML score is 0. All but `fits` are by model."""

    fits: Logistic
    low: Tensor  # the score is positive here, or this is 0
    high: Tensor  # and negative here, or this is infinite
    last: Tensor  # the variance before this one, and its score
    last_score: Tensor
    going: Tensor

    @staticmethod
    def start(space: Space, plain: Logistic) -> "Search":
        zero = torch.zeros_like(plain.variance)
        fits, unknown = plain.moved(space, zero + 0.3, plain.left_out), zero + torch.nan
        return Search(fits, zero, zero + torch.inf, unknown, unknown, zero == 0)

    def advanced(self, space: Space, probes: Tensor, tolerance: float = 2e-3) -> "Search":
        rows = self.going.nonzero()[:, 0]
        fits = self.fits[rows]
        now, (score, information) = fits.variance, _score(space, fits, probes)
        # Average information ignores how the weights follow the variance, and a secant does not.
        secant = (self.last_score[rows] - score) / (now - self.last[rows])
        step = score / torch.where(secant > 0, secant, information)
        low, high = now.where(score > 0, self.low[rows]), self.high[rows].where(score > 0, now)
        new = (now + step).clamp(MIN_VARIANCE, MAX_VARIANCE)
        new = new.where(((new > low) & (new < high)) | (new == now), (low + high) / 2)
        going = (new - now).abs() > tolerance * (new + 0.1)
        new = new.where(going | (new > MIN_VARIANCE), 0)
        values = low, high, now, score, going
        old = self.low, self.high, self.last, self.last_score, self.going
        return Search(
            self.fits.updated(rows, fits.moved(space, new, fits.left_out)),
            *(x.index_copy(0, rows, value) for x, value in zip(old, values, strict=True)),
        )


def _score(space: Space, fits: Logistic, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Twice the REML score for the variance, and twice the average information."""
    systems, variance = fits.systems(space), fits.variance[:, None]
    related, every = fits.random / variance, torch.arange(len(variance), device=variance.device)
    form, whole = systems.forms_and_traces(related * systems.roots, probes, every)
    trace = whole.total(lambda nodes: nodes / (1 + variance * nodes))
    information = form.total(lambda nodes: 1 / (1 + variance * nodes))
    return torch.linalg.vecdot(fits.dual, related) - trace, information
