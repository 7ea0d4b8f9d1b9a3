"""What the score test of a binary trait needs in its tails: a saddlepoint p, and Firth's beta."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from manygwas.analyses.scan.mixed.compiled_terms import terms_for
from manygwas.analyses.scan.mixed.effects import Effects
from manygwas.analyses.scan.mixed.held_out import HeldOut
from manygwas.analyses.scan.mixed.terms import (
    CARRIED,
    CARRIER,
    CARRIERS,
    CUMULANTS,
    LARGEST,
    Chosen,
    Uncorrected,
)
from manygwas.compute.filters import METHODS
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.saddlepoint import Scores, is_far, normal_deviate

SADDLEPOINT_Z = 2
# The most that one normal term for all the non-carriers may cost, as a share of log p.
MAX_REST_ERROR = 0.05
LIKELY_WHOLE = 0.45  # copies of the minor allele, on average
SCORE, SADDLEPOINT, FIRTH = map(METHODS.index, ("score", "saddlepoint", "firth"))


class Corrections:
    def __init__(
        self,
        risks: Tensor,
        cases: Tensor,
        frame: Tensor,
        whitening: Tensor,
        held_out: HeldOut | None = None,
    ) -> None:
        """Without `held_out`, the saddlepoint is SAIGE's."""
        self.terms = terms_for(risks, frame, whitening)
        self.effects = Effects(self.terms, cases)
        self._risks = self.terms.prepared(held_out.risks if held_out else risks)
        self._held_out = held_out and replace(held_out, risks=self._risks)

    def applied(self, tests: Uncorrected) -> dict[str, Tensor]:
        z, se = tests.score / tests.variance.sqrt(), tests.variance.rsqrt()
        method, in_tail = torch.full_like(z, SCORE, dtype=torch.int8), z.abs() > SADDLEPOINT_Z
        columns, traits = in_tail.T.nonzero().unbind(1)
        if len(traits):
            size = self._deviates(tests, traits, columns)
            normal = z[traits, columns]
            se[traits, columns] *= normal.abs() / size
            z[traits, columns], method[traits, columns] = size.copysign(normal), SADDLEPOINT
        traits, columns, beta, least_se = self.effects.firth(tests, z)
        # Firth's penalty moves an estimate through 0 where the score is not 0, and the reverse.
        # There beta / t would be no standard error, so t gives way, by nothing that could matter.
        size = z[traits, columns].abs().clamp_(min=1e-3)
        own = (beta.abs() / size).clamp_(min=least_se.masked_fill_(in_tail[traits, columns], 1e-9))
        z[traits, columns], se[traits, columns], method[traits, columns] = beta / own, own, FIRTH
        return {
            "t": z.float(),
            "se": se.masked_fill_(z.isnan(), torch.nan).float(),
            "method": method,
        }

    def _deviates(self, tests: Uncorrected, traits: Tensor, columns: Tensor) -> Tensor:
        """The z with each test's saddlepoint p."""
        terms, block = self.terms, tests.block
        arrays = tests.score.abs(), tests.variance, tests.information
        given = torch.stack([x[traits, columns] for x in arrays])
        chosen = terms.chosen(tests, traits, columns)
        # Every sample is taken if most are carriers. The mean nearly always foretells that.
        chosen = replace(chosen, whole=(chosen.mean - 1).abs() < 1 - LIKELY_WHOLE)
        sums = terms.summed(block, chosen, self._risks)
        whole = (2 * sums[:, CARRIERS] > terms.samples[traits]) | (chosen.mean == 1)
        wrong, chosen = whole != chosen.whole, replace(chosen, whole=whole)
        if wrong.any():
            sums[wrong] = terms.summed(block, chosen[wrong], self._risks)
        found, again = self._solved(block, chosen, sums, given)
        if again.any():
            some = replace(chosen, whole=again)[again]
            sums = terms.summed(block, some, self._risks)
            found[again] = self._solved(block, some, sums, given[:, again])[0]
        return found

    def _solved(
        self, block: Block | PackedBlock, chosen: Chosen, sums: Tensor, given: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Also gives the tests whose non-carriers may be too far from normal.

        Covariates can leave a variant's information in a few of them, as in a near copy of a
        conditioning variant. So can dosages that are all small.
        """
        score, variance, information = given
        ratio, cases = variance / information, None
        rest = (information - sums[:, CARRIED]).masked_fill_(chosen.whole, 0)
        if held := self._held_out:
            ratio = held.ratio(chosen.traits, ratio, chosen.mean, score / variance.sqrt())
            rest *= held.growth[chosen.traits]
            cases = torch.stack([held.weight, held.skew])[:, chosen.traits]
        cut = score / (root := ratio.sqrt())
        found, tilt = torch.zeros_like(cut), torch.zeros_like(cut)
        for rows, scores in self._scores(block, chosen, sums, rest, cut):
            own, scale, fixed = cut[rows], root[rows], None if cases is None else cases[:, rows]
            log_p, t = scores.tails(own, fixed)
            size = normal_deviate(log_p)
            # SAIGE scales the score up by the ratio. That can carry it past all that a few carriers
            # could give, where p collapses, so the deviate of the plain score, scaled up, is a cap.
            if (scale != 1).any():
                log_p, plain_t = scores.tails(own * scale, fixed)
                capped = normal_deviate(log_p) / scale
                size, t = size.minimum(capped), t.where(size <= capped, plain_t)
            found[rows], tilt[rows] = size, t
        # Bennett's bound on the cumulants beyond the second, from the largest adjusted dosage.
        largest = chosen.mean.minimum(2 - chosen.mean) + CARRIER + chosen.coefficients.norm(dim=1)
        moved = (tilt * largest).clamp_(max=100)
        error = rest / largest.square() * (moved.expm1() - moved - moved.square() / 2)
        return found, (rest > 0) & ~(error <= MAX_REST_ERROR * (found.square() / 2 + 1))

    def _scores(
        self, block: Block | PackedBlock, chosen: Chosen, sums: Tensor, rest: Tensor, cut: Tensor
    ) -> Iterator[tuple[Tensor, Scores]]:
        """Some tests at a time. `rest` is their non-carriers' variance."""
        cumulants = sums[:, CUMULANTS]
        far = is_far(sums[:, LARGEST], cumulants[:, 0] + rest, cut)
        if len(rows := (~far).nonzero()[:, 0]):
            yield rows, Scores.by_series(cumulants[rows], rest[rows])
        if len(rows := far.nonzero()[:, 0]):
            carriers = sums[rows, CARRIERS]
            for run, listed in self.terms.listed(block, chosen[rows], self._risks, carriers):
                own = rows[run]
                yield own, Scores.by_terms(listed, cumulants[own, 0], rest[own], cut[own])
