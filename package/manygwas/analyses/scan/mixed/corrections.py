"""What the score test of a binary trait needs in its tails: a saddlepoint p, and Firth's beta."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.scan.mixed.effects import Effects
from manygwas.analyses.scan.mixed.terms import CARRIER, Batch, Chosen, Terms, Uncorrected
from manygwas.compute.filters import METHODS
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.saddlepoint import Scores, normal_deviate

SADDLEPOINT_Z = 2
# The most that one normal term for all the non-carriers may cost, as a share of log p.
MAX_REST_ERROR = 0.05
SCORE, SADDLEPOINT, FIRTH = map(METHODS.index, ("score", "saddlepoint", "firth"))


class Corrections:
    def __init__(self, risks: Tensor, cases: Tensor, frame: Tensor, whitening: Tensor) -> None:
        self.terms = Terms(risks, cases, frame, whitening)
        self.effects = Effects(self.terms, risks)

    def applied(self, tests: Uncorrected) -> dict[str, Tensor]:
        z, se = tests.score / tests.variance.sqrt(), tests.variance.rsqrt()
        method, in_tail = torch.full_like(z, SCORE, dtype=torch.int8), z.abs() > SADDLEPOINT_Z
        columns, traits = in_tail.T.nonzero().unbind(1)
        if len(traits):
            size = self._deviates(tests.block, Chosen.of(tests, traits, columns)).to(z)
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

    def _deviates(self, block: Block | PackedBlock, chosen: Chosen) -> Tensor:
        """The z with each test's saddlepoint p."""
        found, again = self._solved(chosen, self.terms.carriers(block, chosen, only_few=True))
        if again.any():
            some = chosen[again]
            found[again] = self._solved(some, self.terms.everyone(block, some))[0]
        return found

    def _solved(self, chosen: Chosen, batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
        """Also gives the tests whose non-carriers may be too far from normal.

        Covariates can leave a variant's information in a few of them, as in a near copy of a
        conditioning variant. So can dosages that are all small.
        """
        coefficients, root = self.terms.coefficients(chosen), chosen.variance / chosen.information
        cut, root = chosen.score.abs() / root.sqrt(), root.sqrt()
        found, tilt, rest = (torch.zeros_like(cut) for _ in range(3))
        for rows, scores in self._joined(chosen, coefficients, cut, batches, rest):
            own, scale = (x[rows].to(scores.risks.device) for x in (cut, root))
            log_p, t = scores.tails(own)
            size = normal_deviate(log_p)
            # SAIGE scales the score up by the ratio. That can carry it past all that a few carriers
            # could give, where p collapses, so the deviate of the plain score, scaled up, is a cap.
            if (scale != 1).any():
                log_p, plain_t = scores.tails(own * scale)
                capped = normal_deviate(log_p) / scale
                size, t = size.minimum(capped), t.where(size <= capped, plain_t)
            found[rows], tilt[rows] = size.cpu(), t.cpu()
        # Bennett's bound on the cumulants beyond the second, from the largest adjusted dosage.
        largest = chosen.mean.minimum(2 - chosen.mean) + CARRIER + coefficients.norm(dim=1)
        moved = (tilt * largest).clamp_(max=100)
        error = rest / largest.square() * (moved.expm1() - moved - moved.square() / 2)
        return found, (rest > 0) & ~(error <= MAX_REST_ERROR * (found.square() / 2 + 1))

    def _joined(
        self,
        chosen: Chosen,
        coefficients: Tensor,
        cut: Tensor,
        batches: Iterable[Batch],
        rest: Tensor,
    ) -> Iterator[tuple[np.ndarray, Scores]]:
        """Enough tests at a time to be worth solving. `rest` gets their non-carriers' variance."""
        held: list[tuple[np.ndarray, Scores]] = []
        values = 0

        def taken() -> tuple[np.ndarray, Scores]:
            rows, some = zip(*held, strict=True)
            held.clear()
            return np.hstack(rows), Scores.joined(some, self.terms.place(values))

        for batch in batches:
            genotypes, risks = self.terms.centred(chosen, batch)
            genotypes -= self.terms.fitted(coefficients, batch)
            variance, own = (x[batch.rows].to(risks.device) for x in (chosen.information, cut))
            if batch.samples is not None:
                weighted = risks * genotypes
                carried = (genotypes - weighted).mul_(weighted).sum(1)
                rest[batch.rows] = (variance - carried).cpu()
            held.append((batch.rows, Scores.of(genotypes, risks, variance, own)))
            if (values := values + held[-1][1].risks.numel()) >= self.terms.batch:
                yield taken()
                values = 0
        if held:
            yield taken()
