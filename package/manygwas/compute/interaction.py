"""Running the interaction tests on a block, one pattern of missing samples at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.backend import Backend
from manygwas.compute.operands import PanelOperands
from manygwas.compute.projection import Covariates
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.interaction import Scores, Weights, equivalents
from manygwas.kernels.interaction_tails import cells, joint_chi_square, term_chi_square
from manygwas.kernels.product import pad_to
from manygwas.kernels.spread import Design, Spread, flattened, strata

# Float products vary in their last bits with the shape, so every one is given the same.
RUN_VARIANTS = 32
# The chi-squares of the term and of the joint test, at p = 0.02, from which tails are corrected.
CORRECTED = 5.41, 7.82
TAIL_TESTS = 256  # at a time on a CPU, which keeps their terms in its cache
# The tosses that stand for light tails end too soon far out, so their gain is limited.
MOST_GAIN = 1.25
# Effects with this joint chi-square, and this share of its variance, distort the fitted spread.
STRONG, STRONG_SHARE = 30.0, 0.005
# The chi-squares at p = 1e-8, past which a test's own effect is taken out of its residuals too.
CERTAIN = 32.8, 36.8
# A strong variant may change the variance, which is fitted if the term rests on this many samples.
COMMON_SAMPLES = 50


@dataclass(frozen=True)
class Fitted:
    """One pattern's traits, and below them a flattened copy of each of the `curved` ones."""

    traits: Tensor
    curved: Tensor
    spread: Spread

    @staticmethod
    def of(traits: Tensor, design: Design) -> "Fitted":
        curved, copies = flattened(traits, design)
        traits = torch.cat([traits, copies]) if len(curved) else traits
        return Fitted(traits, curved, Spread.of(traits, design))


@dataclass(frozen=True)
class Interaction:
    covariates: Covariates
    exposure: np.ndarray  # by sample
    _fits: WeakKeyDictionary[PanelOperands, dict[int, Fitted]] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False, compare=False
    )

    def test(
        self, block: Block | PackedBlock, operands: PanelOperands, t: Tensor, backend: Backend
    ) -> dict[str, Tensor]:
        """Arrays shaped like `t`, and NaN wherever it is."""
        found = t.new_empty(3, *t.shape)
        fits = self._fits.setdefault(operands, {})
        for pattern, present in enumerate(operands.present):
            design = self._design(present, backend)
            if pattern not in fits:
                fitted = Fitted.of(operands.float_traits(pattern), design)
                backend.host(fitted.spread.trait_ss)  # waits: other threads' streams will read it
                fits.setdefault(pattern, fitted)  # never replaced while a stream may be using it

            def weigh(
                variants: np.ndarray, present: np.ndarray = present, design: Design = design
            ) -> Weights:
                dosages = backend.tensor(block.dosages(variants).compress(present, axis=1))
                return Weights.of(pad_to(dosages, RUN_VARIANTS, dosages.shape[1]), design)

            members = backend.tensor(np.flatnonzero(operands.panel.pattern == pattern))
            is_wanted = ~t[members].isnan()
            found[:, members] = _pattern_tests(weigh, fits[pattern], design, is_wanted).float()
        return dict(zip(("t_int", "se_int", "f_joint"), found, strict=True))

    def _design(self, present: np.ndarray, backend: Backend) -> Design:
        projection = self.covariates.on(present)
        basis = projection.centre(projection.whitening @ projection.basis)[:, present]
        frame = np.vstack([np.full(present.sum(), present.sum() ** -0.5), basis])
        exposure = self.exposure[present] - self.exposure[present].mean()
        exposures, stratum, rows = map(backend.tensor, (exposure, strata(exposure), frame))
        return Design(exposures, stratum, rows, projection.df)


def _pattern_tests(
    weigh: Callable[[np.ndarray], Weights], fitted: Fitted, design: Design, is_wanted: Tensor
) -> Tensor:
    """(3, traits, variants): t_int, se_int and f_joint."""
    traits, curved, spread = fitted.traits, fitted.curved, fitted.spread
    (real, count), trait_ss = is_wanted.shape, spread.trait_ss
    is_wanted = torch.cat([is_wanted, is_wanted[curved]])
    is_wanted = pad_to(is_wanted, len(traits), count + -count % RUN_VARIANTS)
    batch = _Batch(spread, design)
    for start in range(0, count, RUN_VARIANTS):
        weights = weigh(np.arange(start, min(count, start + RUN_VARIANTS)))
        batch.add(weights, weights.effects(traits), is_wanted[:, start : start + RUN_VARIANTS])
    effects, length = torch.cat(batch.effects, 2), torch.cat(batch.lengths)
    chi_square, noise = batch.finish()
    statistics = equivalents(chi_square, noise, effects.square().sum(0) / trait_ss, design.df)

    share = chi_square[1] * noise[1].clamp(min=1 / design.df)
    strong = ((chi_square[1] > STRONG) & (share > STRONG_SHARE)).nonzero()
    for start in range(0, len(strong), RUN_VARIANTS):
        rows, columns = strong[start : start + RUN_VARIANTS].T
        given = statistics[1, rows, columns], chi_square[1, rows, columns]
        weights = weigh(columns.cpu().numpy())
        statistics[:, rows, columns] = _refitted(traits[rows], weights, design, *given)
    term, joint = statistics
    # Carriers' places on a curve bias an estimate. It stays, but its p comes from the copy, except
    # where that is of no interest or would more than halve its error.
    is_far = torch.maximum(term[curved], term[real:]) > CORRECTED[0]
    term[curved] = torch.where(is_far, term[real:].minimum(4 * term[curved]), term[curved])
    joint[curved] = joint[real:].clone()
    t = term.sqrt().copysign(effects[1])
    # An effect of exactly 0 says nothing of its error, so it gets the classical one.
    se = torch.where(t == 0, (trait_ss / design.df).sqrt(), effects[1] / t) / length
    return torch.stack([t, se, joint / 2])[:, :real, :count]


def _refitted(
    traits: Tensor, weights: Weights, design: Design, joint: Tensor, joint_chi_square: Tensor
) -> Tensor:
    """(2, rows): each row's `equivalents` for its own variant, from the spread that it leaves."""
    first, second = weights.both[:, : len(traits)]
    own = first * (second.square().square().sum(1, keepdim=True) * COMMON_SAMPLES < 1)
    is_own = torch.eye(len(traits), RUN_VARIANTS, dtype=torch.bool, device=traits.device)

    def tests(tested: Tensor, left: Tensor, leverage: Tensor) -> list[Tensor]:
        # Each sample is left out of its own fit, or an outlier among few carriers would shrink.
        batch = _Batch(Spread.of(left / (1 - leverage).clamp(min=0.01), design, own), design)
        batch.add(weights, weights.effects(tested), is_own)
        return [found.diagonal(0, 1, 2) for found in batch.finish()]

    left = traits - first * (traits * first).sum(1, keepdim=True)
    across = (left * second).sum(1)
    chi_square, noise = tests(left, left, first.square())
    term = equivalents(chi_square, noise, across**2 / left.square().sum(1), design.df)[0]
    found, limits = torch.stack([term, joint]), joint.new_tensor(CERTAIN)[:, None]
    is_certain = torch.stack([chi_square[0], joint_chi_square]) > limits
    if is_certain.any():  # Wald's, since a score's error grows with the effect
        wald = tests(traits, left - second * across[:, None], first**2 + second**2)[0]
        found = torch.where(is_certain, wald.fmax(limits), found)
    return found


class _Batch:
    """Gathers runs of variants, so that the few tests that need a saddlepoint share its steps."""

    def __init__(self, spread: Spread, design: Design) -> None:
        self.spread, self.design = spread, design
        self.effects: list[Tensor] = []
        self.lengths: list[Tensor] = []
        self._runs: list[tuple[Tensor, ...]] = []
        self._far: list[tuple[Tensor, ...]] = []
        self._cells: list[Tensor] = []

    def add(self, weights: Weights, effects: Tensor, is_wanted: Tensor) -> None:
        scores = Scores.of(effects, weights, self.spread, self.design)
        chi_square = scores.chi_square.masked_fill(~is_wanted, torch.nan)
        is_far = (chi_square > chi_square.new_tensor(CORRECTED)[:, None, None]) & ~scores.is_normal
        if len(tests := is_far.nonzero()):
            some, place = tests[:, 2].unique(return_inverse=True)
            outlying = scores.outlying(tests, weights, self.spread)
            tests[:, 2] += RUN_VARIANTS * len(self._runs)
            self._far.append((tests, place + sum(map(len, self._cells)), outlying))
            self._cells.append(cells(weights.centred[some], weights.both[:, some], self.design))
        self.effects.append(effects)
        self.lengths.append(weights.length)
        self._runs.append((chi_square, scores.noise, scores.angle, effects[1]))

    def finish(self) -> tuple[Tensor, Tensor]:
        """Calibrated chi-squares, and the noise of their variances: each (2, traits, variants)."""
        chi_square, noise, angle, term = (torch.cat(x, -1) for x in zip(*self._runs, strict=True))
        if not self._far:
            return chi_square, noise
        tests, places, outlying = map(torch.cat, zip(*self._far, strict=True))
        sums, size = torch.cat(self._cells), TAIL_TESTS * (64 if tests.is_cuda else 1)
        for kind, values in enumerate(chi_square):
            far = (tests[:, 0] == kind).nonzero()[:, 0]
            for start in range(0, len(far), size):
                some = far[start : start + size]
                at = tests[some, 1], tests[some, 2]
                given = outlying[some], sums[places[some]], self.spread.shape[at[0]]
                if kind:
                    found = joint_chi_square(values[at].sqrt(), angle[at], *given)
                else:
                    found = term_chi_square(values[at].sqrt().copysign(term[at]), *given)
                values[at] = found.minimum(MOST_GAIN * values[at])
        return chi_square, noise
