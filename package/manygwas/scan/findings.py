"""Warnings about traits and covariates that do not stop a run."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from manygwas.cohort.projection import Covariates
from manygwas.cohort.traits import TESTED, Checks
from manygwas.errors import a_few
from manygwas.scan.cohorts import Cohort

# An exponential distribution has this skewness. Beyond it, rare variants give false positives.
MAX_SKEWNESS = 2


@dataclass
class Findings:
    """Gathered over all cohorts, to be reported once."""

    warnings: list[str]
    two_valued: dict[str, None] = field(default_factory=dict)
    skewed: dict[str, None] = field(default_factory=dict)

    def note_checks(self, names: list[str], checks: Checks, transformed: bool) -> None:
        for row in np.flatnonzero(checks.status == TESTED):
            if checks.two_valued[row]:
                self.two_valued[names[row]] = None
            elif abs(checks.skewness[row]) > MAX_SKEWNESS and not transformed:
                self.skewed[names[row]] = None

    def note_rank(self, joint: dict[str, Any]) -> None:
        if joint["rank"] < joint["traits"]:
            few = joint["rank"] < joint["independent"]
            reason = "there are too few samples for more" if few else "some are collinear"
            self.warnings.append(
                f"The joint test uses {joint['rank']:,} principal components of "
                f"{joint['traits']:,} traits, since {reason}."
            )

    def messages(self) -> list[str]:
        messages = list(dict.fromkeys(self.warnings))
        if self.two_valued:
            messages.append(
                f"{len(self.two_valued):,} trait(s) take only two values "
                f"({a_few([*self.two_valued])}) and were tested as quantitative: beta is a "
                "difference, not a log odds ratio, and p is unreliable where one value and the "
                "variant are both rare. List those with cases and controls in phenotypes.binary."
            )
        if self.skewed:
            messages.append(
                f"{len(self.skewed):,} trait(s) are very skewed ({a_few([*self.skewed])}), which "
                "gives false positives at rare variants. Consider "
                "phenotypes.transform: rank-normal."
            )
        return messages


def sex_warning(cohort: Cohort, covariates: Covariates, columns: list[dict[str, str]]) -> list[str]:
    sexes = cohort.samples.sexes
    known = sexes != ""
    if all(chrom != "X" for _, chrom in cohort.chromosomes):
        return []
    if 2 * known.sum() > len(known):
        projection = covariates.on(known)
        male = projection.centre((sexes == "male")[None].astype(float))
        carried = np.square(projection.residuals(male)).sum() <= 0.2 * np.square(male).sum()
    else:
        carried = any(re.search("sex|gender|male", c["covariate"], re.I) for c in columns)
    advice = "so a trait that differs between the sexes can give false associations there"
    return [] if carried else [f"Chromosome X is scanned, but no covariate carries sex, {advice}."]
