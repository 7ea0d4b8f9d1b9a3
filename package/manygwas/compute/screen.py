"""Under `store: hits`, a first look with one limb, after which few tests need the second."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.operands import PanelOperands
from manygwas.compute.panel import SIGMAS, Dither
from manygwas.compute.statistics import t_cut
from manygwas.compute.sums import BlockSums, Variants
from manygwas.errors import AccuracyError
from manygwas.kernels import linear
from manygwas.kernels.product import Weights

STEPS_PER_SD = 30  # one limb then reaches 4.2 standard deviations
# The dither is taken off again after the product, which leaves a rounding error that is uniform,
# give or take the dither's own rounding to 8 bits. Its tails are no heavier than a normal's.
ERROR_SD = (12**-0.5 + 1 / 512) / STEPS_PER_SD
# That error would distort lambda and the QQ plot in a trait whose typical residual is smaller
# than this, in standard deviations, or in variants of which the covariates leave a smaller share.
MIN_MEDIAN_RESIDUAL, MIN_UNEXPLAINED = 0.1, 0.25
MIN_DF = 100  # with fewer, so would the step from a correlation to t


@dataclass(frozen=True)
class Screen:
    operands: PanelOperands
    weights: Weights  # the traits; then, for each pattern, the dither on its samples
    totals: Tensor
    trait_ss: Tensor  # in squared steps
    cut: Tensor  # the correlation that a hit reaches, times the trait's length

    @staticmethod
    def of(operands: PanelOperands, hit_p: float, dither: Dither) -> "Screen | None":
        """None for a panel that needs full precision, or that a screen would not speed up."""
        panel, present, backend = operands.panel, operands.present, operands.backend
        count, df = len(panel.traits), panel.df[panel.pattern]
        if panel.joint or df.min() < MIN_DF or 4 * len(present) > count:
            return None
        integers = np.empty((count + len(present), present.shape[1]), np.int32)
        for rows, residuals in operands.residuals():
            small = np.count_nonzero(np.abs(residuals) < MIN_MEDIAN_RESIDUAL, axis=1)
            if (2 * small > panel.samples[panel.pattern[rows]]).any():
                return None
            steps = np.full(len(residuals), STEPS_PER_SD)
            integers[rows] = np.nan_to_num(dither.round_traits(residuals, steps), copy=False)
        integers[count:] = (np.floor(256 * dither.traits) - 128) * present
        trait_ss = panel.trait_ss * (STEPS_PER_SD / panel.steps) ** 2
        t = t_cut(hit_p, df) * (1 - 2e-3)  # a reported t is itself only within 1e-3
        columns = integers.sum(axis=1), trait_ss, t * np.sqrt(trait_ss / (df + t * t))
        return Screen(operands, backend.weights(integers, 1), *map(backend.column, columns))

    def rough(self, sums: BlockSums, variants: Variants) -> tuple[Tensor, Tensor]:
        """Rough values of t, and which of them must be computed in full."""
        by_trait, count = self.operands.by_trait, len(self.cut)
        mean = variants.mean
        rows = mean if len(mean) == 1 else torch.cat([by_trait(mean), mean])
        cross = sums.cross(self.weights, self.totals, rows)
        cross = cross[:count].sub_(by_trait(cross[count:] / 256)).div_(by_trait(variants.length))
        slack = SIGMAS * ERROR_SD * STEPS_PER_SD
        reach = self.cut * by_trait(linear.root(variants.unexplained)) - slack
        least = variants.min_unexplained.clamp(min=MIN_UNEXPLAINED / 2) * 2
        survives = (cross.abs() >= reach) | by_trait(variants.unexplained < least)
        t, _ = linear.t_statistics(
            cross, by_trait(variants.unexplained), self.trait_ss, self.operands.df
        )
        return t, survives

    @staticmethod
    def check(rough: Tensor, exact: Tensor, survives: Tensor) -> None:
        """The tests that were turned down must be as close as the screen assumed."""
        error = (rough - exact).abs_().div_(exact.abs().clamp_(min=1)).masked_fill_(survives, 0)
        if (error > 2 * SIGMAS * ERROR_SD * MIN_UNEXPLAINED**-0.5).any():
            raise AccuracyError(
                "The self-check failed: the screen for hits disagrees with the full product. "
                "Nothing was kept. Run on another machine or device, and please report this."
            )
