"""A mixed model's score as its null distribution is, with each sample's own outcome held out.

A fitted risk has followed its sample's outcome. So carriers who are cases seem to have been at
risk, and the residuals vary less than g'P g says. Both make p too large (docs/mixed.md).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from manygwas.analyses.prepare.stored_matrix import RARE

STEPS = 6  # of Newton's, for two equations that are nearly straight
# The shortfall comes in between these, so that t makes no jump where the score test ends.
FIRST_Z, FULL_Z = 2, 2.5


@dataclass(frozen=True)
class HeldOut:
    """All but `risks` are by trait. The ratios are to g'W g."""

    risks: Tensor  # (traits, samples), and 0 where the trait is missing
    weight: Tensor  # the sum of their weights
    skew: Tensor  # their third cumulants over that
    growth: Tensor  # that sum over the fitted risks'
    unrelated: Tensor  # the variance ratio of a variant that runs in no family
    shortfall: Tensor  # and how far its score's variance falls short of that
    noise: Tensor  # what K's chance resemblances take from the ratio of a variant in K
    inherited: Tensor  # the most that the other resemblances are known to take

    @staticmethod
    def of(
        risks: Tensor, cases: Tensor, plain: Tensor, variants: int, ratios: Tensor | None = None
    ) -> "HeldOut":
        """`plain` has the log odds without a random effect. `variants` counts K's, and is 0 if
        K has no chance resemblances, or none that are known. If K may hold the variants to be
        tested, `ratios` has the common and the rare ones', which are equal unless both are known.
        """
        held, columns = torch.zeros_like(risks), []
        for row, own in enumerate(risks):
            present = own > 0
            given = own[present], cases[row, present].double(), plain[row, present].sigmoid()
            held[row, present], found = _one_trait(*given, variants)
            columns.append(found)
        weight, skew, growth, unrelated, shortfall, noise = torch.stack(columns).T
        inherited = torch.full_like(noise, torch.inf)
        if ratios is not None:
            common, rare = ratios
            inherited = (unrelated - rare).clamp_(min=0) * ((common - rare).abs() > 1e-9)
        return HeldOut(held, weight, skew, growth, unrelated, shortfall, noise, inherited)

    def ratio(self, traits: Tensor, modelled: Tensor, mean: Tensor, z: Tensor) -> Tensor:
        """Of the scores' true variance to that under `risks`, from the model's g'P g / g'W g.

        REML makes up the shortfall along K, by leaving relatives' residuals alike. A variant gains
        from that as far as it shares K's resemblances.
        """
        shared = (self.unrelated[traits] - modelled).clamp_(min=0)
        # A variant that is in K shares the chance ones too. Rare ones never are.
        is_rare = mean.minimum(2 - mean) < 2 * RARE
        every = self.noise[traits] + shared.where(is_rare, shared.minimum(self.inherited[traits]))
        share = (shared / every).nan_to_num_(1.0).clamp_(max=1)
        applied = ((z - FIRST_Z) / (FULL_Z - FIRST_Z)).clamp_(0, 1)
        true = modelled - applied * (1 - share) * self.shortfall[traits]
        return true.maximum(modelled / 2) / self.growth[traits]


def _one_trait(risks: Tensor, cases: Tensor, plain: Tensor, variants: int) -> tuple[Tensor, Tensor]:
    logits, residuals, weights = risks.logit(), cases - risks, risks * (1 - risks)
    # Given the others' outcomes, a sample's random effect keeps a variance v, and P's diagonal is
    # w / (1 + v w). The sum of v times that is τ tr(P K), which REML has made equal to this:
    fitted = (residuals * (logits - logits.mean())).sum().clamp_(0, len(risks) / 2)
    variance = torch.zeros_like(fitted)
    for _ in range(STEPS):
        diagonal = weights / (damping := 1 + variance * weights)
        variance += (fitted - variance * diagonal.sum()) / diagonal.div_(damping).sum()
    trace = (weights / (1 + variance * weights)).sum()

    logits -= variance * residuals
    for _ in range(STEPS):
        held = logits.sigmoid()
        logits += ((cases - held).sum() / (held * (1 - held)).sum()).clamp_(-1, 1)
    held = logits.clamp_(-35, 35).sigmoid_()
    weight = (own := held * (1 - held)).sum()

    # Against the plain fit, whose residuals fall short too if covariates are many or fit badly.
    usual = (cases - plain).square_().sum() / (plain * (1 - plain)).sum()
    shortfall = (trace - residuals.square().sum() / usual).clamp_(min=0)
    noise = trace * fitted / (variants or torch.inf)
    ratios = (x / weights.sum() for x in (weight, trace, shortfall, noise))
    return held, torch.stack([weight, (own * (1 - 2 * held)).sum() / weight, *ratios])
