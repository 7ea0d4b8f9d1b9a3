"""Firth's estimates of log odds ratios, each by the cheapest of three fits that gets near it.

The first sees only the genotype classes, whose weights the score test has summed already. The
second sees each carrier, and the third every sample.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.analyses.scan.mixed.terms import CARRIERS, Chosen, Terms, Uncorrected
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.firth import Groups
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


class Effects:
    def __init__(self, terms: Terms, cases: Tensor) -> None:
        self.terms, self._cases, risks = terms, cases, terms.risks
        self._risks = terms.prepared(risks)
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
            own = traits[rows], columns[rows]
            chosen = Chosen(*own, tests.mean[own], z.new_empty(len(rows), 0), rows < 0)
            slope[rows], se[rows] = self._by_carrier(tests.block, chosen, minor[rows])
        beta = minor.sign * slope + given_back
        if len(rows := (whole | beta.isnan()).nonzero()[:, 0]):
            chosen = self.terms.chosen(tests, traits[rows], columns[rows])
            found = self._by_sample(tests.block, chosen, information[rows])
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
        risk = (sign * risks + mean * weight * usual) / first
        copies = mean * self.terms.samples[traits]
        # Rounding can spoil a small risk, which is at least the carriers' mean weight.
        least = (first / copies).clamp_(1e-12, 0.25)
        risk = risk.clamp_(least, 1 - least)
        minor = Minor(sign, weight, first, second, copies, risk, usual, sign * score)
        return minor, explained.clamp_(min=0)

    def _by_carrier(self, block: Block | PackedBlock, chosen: Chosen, minor: Minor) -> Tensor:
        """(2, tests): the slopes and their se. The samples that are no carriers make one group."""
        found, means = chosen.mean.new_empty(2, len(chosen)), chosen.mean.minimum(2 - chosen.mean)
        carriers = self.terms.summed(block, chosen, self._risks)[:, CARRIERS]
        for run, listed in self.terms.listed(block, chosen, self._risks, carriers):
            for some, centred, risks in listed.by_width():
                rows = run.start + some
                own, mean, total = minor[rows], means[rows], self._weight[chosen.traits[rows]]
                x = centred.mul_(own.sign[:, None]).add_(mean[:, None])
                weights, trials = risks - risks * risks, (risks > 0).double()
                rest = (total - weights.sum(1)).clamp_(min=0)
                first = own.first + (total - own.weight) * mean
                level = ((first - (weights * x).sum(1)) / rest).nan_to_num_(0, 0, 0).clamp_(0, 1)
                risks = risks.where(risks > 0, 0.5)
                # They take the last place, which is always spare.
                x[:, -1], risks[:, -1] = level, own.usual_risk
                trials[:, -1] = rest / (own.usual_risk * (1 - own.usual_risk))
                slope, se = Groups(x, risks, trials, own.score[:, None], 1).fitted()
                # Dosages that are too small for a carrier's can hold much of the variance.
                seen = (trials * risks * (1 - risks) * x * x).sum(1) > 0.8 * own.second
                found[:, rows] = torch.stack([slope.where(seen, torch.nan), se])
        return found

    def _by_sample(self, block: Block | PackedBlock, chosen: Chosen, information: Tensor) -> Tensor:
        """(2, tests). The covariates are fitted again along their part of the variant."""
        found = chosen.mean.new_empty(2, len(chosen))
        for run, dosages, fitted in self.terms.everyone(block, chosen):
            traits = chosen.traits[run]
            risks, cases = self.terms.risks[traits], self._cases[traits].double()
            centred = dosages.sub_(chosen.mean[run, None]).nan_to_num_().sub_(fitted)
            weights = risks - risks * risks
            fitted -= ((weights * fitted).sum(1) / weights.sum(1))[:, None]
            has_part = (weights * fitted).mul_(fitted).sum(1) > 1e-5 * information[run]
            # On these scales one limit on the steps suits every term.
            counts, present = weights.gt_(1e-9), risks.sign()
            sizes = [x.abs().mul_(counts).amax(1).clamp_(min=1e-12) for x in (centred, fitted)]
            for term, size in zip((centred, fitted), sizes, strict=True):
                term.mul_(present).div_(size[:, None])
            design = torch.stack([present, centred, fitted], 1)
            offsets = risks.div_(1 - risks).log_().nan_to_num_(neginf=0.0)
            for count, some in ((2, ~has_part), (3, has_part)):
                if some.any():
                    rows = slice(None) if some.all() else some
                    fits = self.terms.firth(design[rows, :count], offsets[rows], cases[rows])
                    beta = fits.estimates()
                    se = torch.linalg.inv_ex(fits.information(beta))[0][:, 1, 1].sqrt()
                    found[:, run][:, rows] = torch.stack([beta[:, 1], se]) / sizes[0][rows]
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
