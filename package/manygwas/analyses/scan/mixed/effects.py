"""Firth's estimates of log odds ratios, each by the cheapest of three fits that gets near it.

The first sees only the genotype classes, whose weights the score test has summed already. The
second sees each carrier, and the third every sample.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.analyses.scan.mixed.terms import Chosen, Terms, Uncorrected
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.firth import Firth, Groups
from manygwas.kernels.saddlepoint import CHUNK

NEAR = 0.1  # a one-step estimate that is this close to Firth's stands
# The z of p = 0.01, beyond which none stands, and of 5e-8, beyond which every sample is seen.
FIRTH_Z, WHOLE_Z = 2.5758, 5.4513
MAX_DOUBT = 0.1  # of a fit by classes, and up to twice that where se is over 1
# A variant that keeps less of its variance after the covariates is not described by its carriers.
MIN_KEPT = 0.5
LEAST_SE = 0.7  # of the smaller of the score test's and the fit's own
RUN = 2**13  # tests, which stay in a CPU's cache


@dataclass(frozen=True)
class Minor:
    """By test, sums with x as the dosage of the minor allele and w as the weight."""

    sign: Tensor  # 1 where that is the effect allele
    weight: Tensor  # w
    first: Tensor  # w x
    second: Tensor  # w x²
    copies: Tensor  # x
    risk: Tensor  # the carriers' mean under those weights
    usual_risk: Tensor  # everyone's
    score: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Minor":
        return Minor(*(x[rows] for x in vars(self).values()))

    def to(self, device: torch.device) -> "Minor":
        return Minor(*(x.to(device) for x in vars(self).values()))


class Effects:
    def __init__(self, terms: Terms, risks: Tensor) -> None:
        self.terms, self._samples = terms, risks.count_nonzero(1)
        # Row by row, since all the weights at once can take a gigabyte.
        sums = [torch.stack([(w := row - row * row).sum(), (w * row).sum()]) for row in risks]
        self._weight, self._risk = torch.stack(sums).T

    def firth(self, tests: Uncorrected, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The traits and columns that need one, the estimates, and the least that se can be."""
        # The one-step estimate is off by about (1 - z²) x third cumulant / (2 x variance²), and
        # that cumulant is at most twice the variance.
        may_be_off = (1 + tests.score.square() / tests.variance > NEAR * tests.variance) | (
            z.abs() >= FIRTH_Z
        )
        columns, traits = may_be_off.T.nonzero().unbind(1)
        if not len(traits):
            return traits, columns, z.new_empty(0), z.new_empty(0)
        arrays = tests.score, tests.variance, tests.information, z.abs()
        score, variance, information, size = (x[traits, columns] for x in arrays)
        minor, explained = self._minor(tests, traits, columns)
        height = RUN if z.is_cpu else len(traits)
        runs = [_by_class(minor[top : top + height]) for top in range(0, len(traits), height)]
        slope, se, doubt = (torch.cat(parts) for parts in zip(*runs, strict=True))
        # Fitting the covariates again gives back what they had taken of the variant's effect.
        given_back = score * explained / (information * (information + explained))
        whole = (size >= WHOLE_Z) | (given_back.abs() > 1)
        whole |= information < MIN_KEPT * (information + explained)
        if len(rows := (~whole & ~(doubt <= MAX_DOUBT * (se * se).clamp(1, 2))).nonzero()[:, 0]):
            chosen = Chosen.of(tests, traits[rows], columns[rows])
            found = self._by_carrier(tests.block, chosen, minor[rows].to(chosen.mean.device))
            slope[rows], se[rows] = found.to(z)
        beta = minor.sign * slope + given_back
        if len(rows := (whole | beta.isnan()).nonzero()[:, 0]):
            chosen = Chosen.of(tests, traits[rows], columns[rows])
            found = self._by_sample(tests.block, chosen).to(z)
            beta[rows], se[rows] = found.where(~found[0].isnan(), torch.stack([beta, se])[:, rows])
        # The fitted random effect has taken the rest of the variant's effect.
        beta *= information / variance
        used = ((beta - score / variance).abs() > NEAR) | ((size >= FIRTH_Z) & ~beta.isnan())
        used &= (beta * score > 0) | (size < FIRTH_Z)
        return traits[used], columns[used], beta[used], LEAST_SE * se.fmin(variance.rsqrt())[used]

    def _minor(self, tests: Uncorrected, traits: Tensor, columns: Tensor) -> tuple[Minor, Tensor]:
        """Also gives the variance that the covariates explain, without the intercept's."""
        arrays = tests.mean, tests.score, *tests.sums
        mean, score, weight, first, second, risks = (x[traits, columns] for x in arrays)
        explained = -first.square() / self._weight[traits]
        for along in tests.coordinates[traits, :, columns].unbind(1):
            explained += along * along
        sign, mean = 1 - 2 * (mean > 1).double(), mean.minimum(2 - mean)
        first, usual = sign * first, self._risk[traits] / self._weight[traits]
        second, first = second + mean * (2 * first + mean * weight), first + mean * weight
        risk, copies = (sign * risks + mean * weight * usual) / first, mean * self._samples[traits]
        # Rounding can spoil a small risk, which is at least the carriers' mean weight.
        least = (first / copies).clamp_(1e-12, 0.25)
        risk = risk.clamp_(least, 1 - least)
        minor = Minor(sign, weight, first, second, copies, risk, usual, sign * score)
        return minor, explained.clamp_(min=0)

    def _by_carrier(self, block: Block | PackedBlock, chosen: Chosen, minor: Minor) -> Tensor:
        """(2, tests): the slopes and their se. The samples that are no carriers make one group."""
        found = chosen.mean.new_empty(2, len(chosen))
        for batch in self.terms.carriers(block, chosen, only_few=False):
            centred, risks = self.terms.centred(chosen, batch)
            rows = torch.from_numpy(batch.rows)
            own, mean = minor[rows].to(risks.device), chosen.mean[rows].to(risks.device)
            x = centred.mul_(own.sign[:, None]).add_(mean.minimum(2 - mean)[:, None])
            weights = risks - risks * risks
            total = self._weight[chosen.traits[rows].to(self._weight.device)].to(risks.device)
            rest = (total - weights.sum(1)).clamp_(min=0)
            first = own.first + (total - own.weight) * mean.minimum(2 - mean)
            level = ((first - (weights * x).sum(1)) / rest).nan_to_num_(0, 0, 0).clamp_(0, 1)
            last = level, own.usual_risk, rest / (own.usual_risk * (1 - own.usual_risk))
            arrays = x, risks.where(risks > 0, 0.5), (risks > 0).double()
            spare = (0, -(x.shape[1] + 1) % CHUNK)
            x, risks, trials = (
                pad(torch.cat([one[:, None], many], 1), spare, value=fill)
                for one, many, fill in zip(last, arrays, (0, 0.5, 0), strict=True)
            )
            slope, se = Groups(x, risks, trials, own.score[:, None], 1).fitted()
            # Dosages that are too small for a carrier's can hold much of the variance.
            seen = (trials * risks * (1 - risks) * x * x).sum(1) > 0.8 * own.second
            found[:, rows] = torch.stack([slope.where(seen, torch.nan), se]).cpu()
        return found

    def _by_sample(self, block: Block | PackedBlock, chosen: Chosen) -> Tensor:
        """(2, tests). The covariates are fitted again along their part of the variant."""
        found, coefficients = chosen.mean.new_empty(2, len(chosen)), self.terms.coefficients(chosen)
        for batch in self.terms.everyone(block, chosen):
            centred, risks = self.terms.centred(chosen, batch)
            fitted, weights = self.terms.fitted(coefficients, batch), risks - risks * risks
            centred -= fitted
            fitted -= ((weights * fitted).sum(1) / weights.sum(1))[:, None]
            information = chosen.information[batch.rows].to(risks.device)
            spread = (weights * fitted * fitted).sum(1)
            # On these scales one limit on the steps suits every term.
            sizes = [
                (x.abs() * (weights > 1e-9)).amax(1).clamp_(min=1e-12) for x in (centred, fitted)
            ]
            terms = torch.ones_like(risks), centred / sizes[0][:, None], fitted / sizes[1][:, None]
            design = torch.stack(terms, 1) * (risks > 0)[:, None]
            traits = chosen.traits[batch.rows].to(risks.device)
            cases = self.terms.on(risks.device).cases[traits].double()
            offsets, has_part = risks.logit().nan_to_num_(neginf=0.0), spread > 1e-5 * information
            for count, rows in ((2, ~has_part), (3, has_part)):
                if rows.any():
                    fits = Firth(design[rows, :count], offsets[rows], cases[rows])
                    beta = fits.estimates()
                    se = torch.linalg.inv_ex(fits.information(beta))[0][:, 1, 1].sqrt()
                    own = torch.stack([beta[:, 1], se]) / sizes[0][rows]
                    found[:, batch.rows[rows.cpu().numpy()]] = own.cpu()
        return found


def _by_class(minor: Minor) -> tuple[Tensor, Tensor, Tensor]:
    """The slope, its se, and a rough size of its error. Each class's samples count as alike.

    Calls of 0, 1 and 2 follow from the sums. Where those need dosages under 1, the carriers all
    take one.
    """
    count = len(minor.sign)
    # Every test then takes the same route through the vectorised functions.
    minor = Minor(*(pad(x, (0, -count % CHUNK), value=0.25) for x in vars(minor).values()))
    dosage = (minor.second / minor.first).clamp_(max=1)
    two = ((minor.second - minor.first) / 2).clamp_(min=0)
    one = ((minor.first - 2 * two) / dosage).clamp_(min=0)
    weights = torch.stack([(minor.weight - one - two).clamp_(min=0), one, two])
    risks = torch.stack([minor.usual_risk, minor.risk, minor.risk])
    x = torch.stack([torch.zeros_like(dosage), dosage, torch.full_like(dosage, 2)])
    trials = weights / (risks * (1 - risks))
    slope, se = Groups(x, risks, trials, minor.score[None], 0).fitted()
    # Carriers with unequal risks act as fewer, and differ from these as their risks move.
    unlike = (1 - (trials * x).sum(0) / minor.copies).abs_()
    moved = ((minor.risk.logit() + slope).sigmoid_() - minor.risk).abs_()
    variance = minor.second - minor.first.square() / minor.weight
    gap = (slope - minor.score / variance).abs_().minimum(slope.abs() + 1)
    # Uncertain dosages look like a lack of homozygotes, and hide the third cumulant.
    lack = (minor.first / (2 * minor.weight) - 2 * two / minor.first).clamp_(min=0)
    doubt = unlike * moved * slope.abs() + (1 - dosage) * gap / 2 + lack * slope.square()
    return slope[:count], se[:count], doubt[:count]
