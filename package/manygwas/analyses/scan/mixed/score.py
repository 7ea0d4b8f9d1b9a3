"""Binary traits: the score test, from integer products with the null model's weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.scan.mixed.corrections import Corrections
from manygwas.analyses.scan.mixed.quadratic import STEPS, Quadratic
from manygwas.analyses.scan.mixed.ratio import Ratio
from manygwas.analyses.scan.mixed.terms import Uncorrected
from manygwas.compute.backend import Backend
from manygwas.compute.engine import Tested
from manygwas.compute.panel import BASIS_LIMBS, BASIS_STEPS, SIGMAS, SS_TOLERANCE, Dither
from manygwas.compute.recompute import ACCURACY, CHECKED_TRAITS
from manygwas.errors import AccuracyError
from manygwas.kernels.solver import Space

# Of g'W g, as shares of what it would be at the trait's largest weight. Below the first, a variant
# varies only where the covariates decide the outcome. Below the second, K adds nothing to it.
NO_INFORMATION, LITTLE_INFORMATION = 1e-7, 1e-3
PART = 2**12  # of a rounded weight


@dataclass(frozen=True)
class Weighted:
    """Each trait's weights, and its covariates made orthonormal under them."""

    risks: Tensor  # (traits, samples)
    weights: Tensor
    frame: Tensor
    whitening: Tensor  # (traits, frame, frame)

    @staticmethod
    def of(risks: Tensor, frame: Tensor) -> "Weighted":
        weights, ones = risks * (1 - risks), risks.new_ones(len(risks))
        whitening = Space(frame, None, 1).systems(weights, ones, ones).whitening
        return Weighted(risks, weights, frame, whitening)

    def basis(self, trait: int) -> Tensor:
        return self.whitening[trait] @ self.frame

    def plainly(self, trait: int, centred: Tensor) -> tuple[Tensor, Tensor]:
        """In float64: one variant's adjusted g'W g, and its coordinates."""
        whitening, weights = self.whitening[trait], self.weights[trait]
        coordinates = whitening @ (self.frame @ (weights * centred))
        return (centred - coordinates @ whitening @ self.frame).square_() @ weights, coordinates


class Score:
    gives_student = False

    def __init__(
        self,
        weighted: Weighted,
        variance: Quadratic | Ratio,
        corrections: Corrections,
        dither: Dither,
        backend: Backend,
    ) -> None:
        self.weighted, self.variance, self.corrections = weighted, variance, corrections
        self.backend, weights, shape = backend, weighted.weights, weighted.frame.shape
        # Each row has noise of its own, or the errors of many covariates could add up.
        noise = backend.tensor(dither.rows(shape[0] + 1, shape[1]))
        self._largest = weights.amax(1, keepdim=True)
        integers = (weights * (BASIS_STEPS / self._largest)).round_().int()
        self._weights = backend.product.weights(integers, BASIS_LIMBS)
        steps, rounded = [], []
        for trait, own in enumerate(weights):
            # The last row gives the risks of a variant's carriers, for Firth's estimate.
            rows = torch.cat([weighted.basis(trait), weighted.risks[trait, None]]).mul_(own)
            steps.append(rows.abs().amax(1, keepdim=True) / STEPS)
            rounded.append(rows.div_(steps[-1].clamp(min=1e-300)).add_(noise).floor_().short())
        # The weights come last in two parts, so that one product serves for both.
        rounded += [(integers // PART).short(), (integers % PART).short()]
        self._step, integers = torch.stack(steps), torch.cat(rounded).int()
        self._rows = backend.product.weights(integers, 2)
        self._row_totals = integers.sum(1, keepdim=True).double()

    def test(self, tested: Tested) -> dict[str, Tensor]:
        by_trait, unit = tested.operands.by_trait, tested.sums.genotypes.unit
        mean, length = (by_trait(x) for x in (tested.variants.mean, tested.variants.length))
        information, coordinates, doubtful, sums = self._information(tested, mean, length)
        score, count = tested.score, len(tested.block)
        mean = (mean / unit)[:, :count].expand_as(score)
        is_tested = ~score.isnan()
        for trait, column in (doubtful & is_tested).nonzero().tolist():
            found = self._plainly(tested, trait, column, mean)
            information[trait, column], coordinates[trait, :, column] = found
        if tested.check:
            self._check(tested, is_tested, information, mean)
        share = information / (self._largest * by_trait(tested.genotype_ss))
        if isinstance(self.variance, Quadratic):
            variance = self.variance.variances(tested)
            variance = variance.where(share > LITTLE_INFORMATION, information)
        else:
            variance = self.variance.times(information, tested)
        score = score.where(share > NO_INFORMATION, torch.nan)
        return self.corrections.applied(
            Uncorrected(tested.block, score, variance, information, coordinates, mean, sums)
        )

    def _information(
        self, tested: Tested, mean: Tensor, length: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, tuple[Tensor, ...]]:
        """Adjusted g'W g, the coordinates (traits, frame, variants), which are doubtful, and the
        sums of `Uncorrected`."""
        genotypes, (traits, size, _) = tested.sums.genotypes, self._step.shape
        products, totals = genotypes.called.times(self._rows), self._row_totals
        if genotypes.missing is not None:
            totals = totals - genotypes.spread(genotypes.missing.times(self._rows), mean.shape[1])
        (products, *firsts), (totals, *calls) = (
            x.split([traits * size, traits, traits]) for x in (products, totals)
        )
        first, called = (PART * high + low for high, low in (firsts, calls))
        second = genotypes.squares(self._weights, first)
        weight_step = self._largest / BASIS_STEPS
        squares = (second - 2 * mean * first + mean * mean * called) * weight_step
        by_row = mean if len(mean) == 1 else mean.repeat_interleave(size, 0)
        coordinates = (products - by_row * totals).view(traits, size, -1)
        explained, spread = torch.zeros_like(squares), torch.zeros_like(squares)
        coordinates, risks = coordinates.mul_(self._step)[:, :-1], coordinates[:, -1]
        for along, step in zip(coordinates.unbind(1), self._step.unbind(1), strict=False):
            explained += along * along
            spread += (along * step).square_()
        slip = SIGMAS / 2 * self._step[:, :-1].square().sum(1).sqrt() * length
        error = weight_step / 2 * length * length + SIGMAS * length * spread.sqrt() + slip * slip
        information, count, unit = squares - explained, len(tested.block), genotypes.unit
        doubtful = ~(error <= 2 * SS_TOLERANCE * information)
        doubtful |= tested.operands.by_trait(
            tested.variants.unexplained < tested.variants.min_unexplained
        )
        weight, first = (
            (called * weight_step).expand_as(first),
            (first - mean * called) * weight_step,
        )
        moments = weight, first / unit, squares / unit**2, risks / unit
        return (
            information[:, :count] / unit**2,
            coordinates[..., :count] / unit,
            doubtful[:, :count],
            tuple(x[:, :count] for x in moments),
        )

    def _plainly(
        self, tested: Tested, trait: int, column: int, mean: Tensor
    ) -> tuple[Tensor, Tensor]:
        dosages = self.backend.tensor(tested.block.dosages(np.array([column]))[0])
        return self.weighted.plainly(trait, (dosages - mean[trait, column]).nan_to_num_())

    def _check(self, tested: Tested, is_tested: Tensor, information: Tensor, mean: Tensor) -> None:
        usable = information > NO_INFORMATION * self._largest
        pairs = (is_tested & usable).nonzero()
        for trait, column in pairs[:: len(pairs) // (4 * CHECKED_TRAITS) + 1].tolist():
            found, expected = (
                information[trait, column],
                self._plainly(tested, trait, column, mean)[0],
            )
            if not (found - expected).abs() <= ACCURACY * expected:
                raise AccuracyError(
                    f"The self-check failed: the fast path gave a score variance of {found:.6g} "
                    f"where float64 gives {expected:.6g}. Nothing was kept. Run on another machine "
                    "or device, and please report this."
                )
