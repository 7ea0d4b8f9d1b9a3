"""Colocalisation (Giambartolomei et al. 2014; Wallace 2021) of all pairs of signals at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# The prior chance that a variant is one trait's signal, and that it is both's, as in coloc.susie.
ALONE, TOGETHER = 1e-4, 5e-6
LEAST_SHARED = 0.5  # of a signal's weight, on the variants that both traits have


@dataclass(frozen=True)
class Signals:
    weights: Tensor  # (signals, variants): each variant's share of the sum of Bayes factors
    log_total: Tensor  # (signals,): of that sum
    tested: Tensor  # (signals, variants): whether its trait has the variant

    @staticmethod
    def of(log_factors: Tensor, tested: Tensor) -> "Signals":
        log_factors = log_factors.masked_fill(~tested, -torch.inf)
        return Signals(log_factors.softmax(1), log_factors.logsumexp(1), tested)


def posteriors(first: Signals, second: Signals) -> Tensor:
    """H0 to H4, as (first, second, 5). NaN for a pair that shares too few variants."""
    one, other = first.weights.double(), second.weights.double()
    overlap = one @ other.T
    if (first.tested == first.tested[0]).all() and (second.tested == first.tested[0]).all():
        own, theirs = one.sum(1, keepdim=True), other.sum(1)[None]
    else:
        own, theirs = one @ second.tested.double().T, first.tested.double() @ other.T
    left, right = first.log_total[:, None] + math.log(ALONE), second.log_total + math.log(ALONE)
    logs = torch.broadcast_tensors(
        overlap.new_zeros(1),
        left + own.log(),
        right + theirs.log(),
        left + right + (own * theirs - overlap).clamp_(min=0).log(),
        left + right + overlap.log() + math.log(TOGETHER / ALONE**2),
    )
    too_few = torch.minimum(own, theirs) < LEAST_SHARED
    return torch.stack(logs, 2).softmax(2).masked_fill_(too_few[..., None], torch.nan)
