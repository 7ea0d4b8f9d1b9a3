"""What a reader of the results should know about the traits and covariates."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from manygwas.cohort.sexes import OneSex
from manygwas.compute.residuals import TESTED, Checks
from manygwas.errors import a_few


@dataclass
class Findings:
    """Gathered over all cohorts, to be reported once."""

    warnings: list[str] = field(default_factory=list)
    two_valued: dict[str, None] = field(default_factory=dict)
    one_sex: OneSex = field(default_factory=OneSex)

    def note_checks(self, names: list[str], checks: Checks) -> None:
        for row in np.flatnonzero((checks.status == TESTED) & checks.two_valued):
            self.two_valued[names[row]] = None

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
                "difference, not a log odds ratio. List those with cases and controls in "
                "phenotypes.binary."
            )
        if restricted := list(self.one_sex.spared):
            messages.append(
                f"{len(restricted):,} binary trait(s) have cases in one sex only "
                f"({a_few(restricted)}), so the other sex does not count among their controls. "
                "qc.json has the numbers, under one_sex."
            )
        return messages
