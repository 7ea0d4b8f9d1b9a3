"""Quantitative traits with h2 fitted again for each variant: Wald's test and the likelihood ratio.

Along K's eigenvectors, a variant's sums under any h2 are weighted sums of the same terms. They are
taken on a grid, and each likelihood's maximum is found between its points.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.scan.mixed.quadratic import Rows, freed
from manygwas.analyses.scan.mixed.wald import MIN_LEFT_EXACT
from manygwas.cohort.rotated import design_of, restricted
from manygwas.compute.engine import Tested
from manygwas.compute.filters import METHODS
from manygwas.compute.operands import PanelOperands
from manygwas.compute.sums import BlockSums
from manygwas.kernels import linear
from manygwas.kernels.minima import lowest

# Of the genetic variance to the residual one, over the range that GEMMA searches.
RATIOS = np.geomspace(1e-5, 1e5, 97)
CACHED_VALUES = 2**19


@dataclass(frozen=True)
class Pattern:
    """Traits with the same samples. Sums are (ratios, traits, variants), or broadcast so."""

    members: Tensor  # their rows in the panel
    samples: int
    vectors: Rows  # of K beyond the covariates, each scaled to even out the terms of the sums
    weights: Tensor  # (ratios, eigenvectors)
    traits: Tensor  # (traits, eigenvectors)
    totals: Tensor  # y'P y
    restricted_volume: Tensor  # the log determinant of the covariance, beyond the covariates
    volume: Tensor  # and with them
    null: Tensor  # the least `loss` without a variant

    @staticmethod
    def of(
        operands: PanelOperands, number: int, matrix: np.ndarray, scale: float, traits: np.ndarray
    ) -> "Pattern":
        tensor, present = operands.backend.tensor, operands.present[number]
        members = np.flatnonzero(operands.panel.pattern == number)
        # The intercept makes centring K idle in all but the likelihood ratio, where GEMMA does it.
        own = tensor(matrix[np.ix_(present, present)]).double()
        own -= own.mean(0)
        own -= own.mean(1, keepdim=True)
        values, vectors = restricted(
            own, tensor(design_of(operands.projection(number))[:, present])
        )
        ratios = tensor(RATIOS * scale)[:, None]
        volumes = [
            (ratios * x).log1p_().sum(1)[:, None, None]
            for x in (values, torch.linalg.eigvalsh(own).clamp_(min=0))
        ]
        evening = (values + 1e-3).sqrt()
        vectors /= evening.sqrt()[:, None]
        weights = evening / (ratios * values + 1)
        along = tensor(traits[np.ix_(members, present)]) @ vectors.T
        totals, samples = (weights @ along.square().T)[..., None], len(own)
        spread = vectors.new_zeros(len(vectors), len(present))
        spread[:, tensor(present)] = vectors
        loss = samples * totals.log() + volumes[1]
        rows, null = Rows.of(spread, operands.backend), lowest(loss).of(loss)
        return Pattern(
            tensor(members), samples, rows, weights, along, totals, volumes[0], volumes[1], null
        )

    def tests(self, sums: BlockSums, mean: Tensor) -> Tensor:
        """t, se and the likelihood ratio, as (3, traits, variants)."""
        along = linear.divided(self.vectors.times(sums, mean), sums.genotypes.unit)
        variance = linear.weighted_sums(self.weights, along * along)[:, None]
        height = max(1, CACHED_VALUES // variance.numel()) if along.is_cpu else 64
        runs = (slice(top, top + height) for top in range(0, len(self.traits), height))
        return torch.cat([self._tests(run, along, variance) for run in runs], 1)

    def _tests(self, run: slice, along: Tensor, variance: Tensor) -> Tensor:
        weights, totals = self.weights[:, None] * self.traits[run], self.totals[:, run]
        score = linear.weighted_sums(weights.flatten(0, 1), along).unflatten(0, weights.shape[:2])
        beta, df, log_variance = score / variance, len(along) - 1, variance.log()
        log_left = (totals - beta * score).clamp_(min=MIN_LEFT_EXACT * totals).log_()
        best = lowest(df * log_left + (log_variance + self.restricted_volume))
        se = linear.root(linear.divided((best.of(log_left) - best.of(log_variance)).exp(), df))
        loss = self.samples * log_left + self.volume
        ratio = (self.null[run] - lowest(loss).of(loss)).clamp_(min=0)
        return torch.stack([best.of(beta) / se, se, ratio])


class Refit:
    gives_student = True

    def __init__(
        self, operands: PanelOperands, matrix: np.ndarray, scale: float, traits: np.ndarray
    ) -> None:
        """`matrix` times `scale` is the user's K. `traits` are free of the covariates."""
        numbers = range(len(operands.present))
        self._patterns = [Pattern.of(operands, n, matrix, scale, traits) for n in numbers]

    def test(self, tested: Tested) -> dict[str, Tensor]:
        sums, variants, count = tested.sums, tested.variants, len(tested.block)
        found = tested.score.new_empty(3, *tested.score.shape)
        for pattern, mean in zip(self._patterns, variants.mean, strict=True):
            found[:, pattern.members] = pattern.tests(sums, mean[None])[..., :count]
        whole = variants.length.square() / sums.genotypes.unit**2
        for number, column, alone, size in freed(tested, whole):
            again = (pattern := self._patterns[number]).tests(alone, alone.cohort[0])[..., 0]
            again[1] /= size
            found[:, pattern.members, column] = again
        t, se, ratio = found.masked_fill_(tested.score.isnan(), torch.nan).float()
        code = torch.full_like(se, METHODS.index("mixed-refit"), dtype=torch.int8)
        return {"t": t, "se": se, "method": code, "lrt": ratio}
