"""The effective N of a mixed model's tests: that at which a plain regression has their power.

The other chromosomes' effects are no longer noise, which raises it, and relatives lower it. With
v = g'P g, it is n v / g'g for a quantitative trait of variance 1. A binary trait's score moves by
v / w for a change in risk, where w is the mean of the null model's weights, so its effective N is
n (v / g'g) w0 / w^2, where w0 is that mean without the random effect.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from manygwas.cross_trait.config import CrossTrait
from manygwas.errors import InputError, a_few
from manygwas.files import read_json
from manygwas.layout import Layout
from manygwas.mixed.stored import StoredNull
from manygwas.results.statistics import NORMAL
from manygwas.scan.panel import Panel
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort, read_columns
from manygwas.tables.table import Selection

COMMON = 0.01  # rarer variants have a variance ratio of their own
MOST_LEFT_OUT = 0.08  # the mean share of a variant's chromosome, which is 0.055 in humans


def require_left_out(layout: Layout, settings: CrossTrait) -> None:
    """A chromosome that is in K for its own tests has its signal taken for background. One that is
    left out stays in their noise, and inflates them by its share, for which LAVA has no term."""
    for about in filter(None, read_json(layout.relationship)["cohorts"]):
        for chrom in about["fits"].keys() & about["chromosomes"].keys() - {*about["left_out"]}:
            raise InputError(
                f"Chromosome {chrom} holds nearly all of the relationship matrix and cannot be "
                "left out for its own tests, whose h2 is then near 0. Name genome-wide genotypes "
                "in `mixed.genotypes`, or set `scan.model: fixed` or `cross_trait.traits: []`."
            )
        counts = np.array(list(about["chromosomes"].values()))
        if settings.uses("lava") and (share := counts @ counts / counts.sum() ** 2) > MOST_LEFT_OUT:
            raise InputError(
                f"A chromosome is typically {share:.0%} of the relationship matrix, and leaving "
                "that much out inflates its tests, so LAVA's local h2 would be too high. Name "
                "genome-wide genotypes in `mixed.genotypes`, or set `scan.model: fixed`, "
                "`cross_trait.traits: []`, or `cross_trait.methods` without lava."
            )


def require_intercepts(layout: Layout, settings: CrossTrait) -> None:
    """Penalised quasi-likelihood leaves null scores with a variance below 1, by an amount that only
    a fitted intercept shows. Without one, it is taken off h2."""
    prep, selection = read_json(layout.prep), Selection(settings.traits)
    binary = [
        name
        for name, coding in zip(prep["traits"], prep["cohorts"][0]["coding"], strict=True)
        if coding and selection.takes(name)
    ]
    choices = {
        "`cross_trait.ldsc.free_intercept: true`": settings.uses("ldsc")
        and not settings.ldsc.free_intercept,
        "`cross_trait.sumher.inflation: intercept`": settings.uses("sumher")
        and settings.sumher.inflation != "intercept",
        "`cross_trait.methods` without lava": settings.uses("lava"),
    }
    if binary and (lines := [line for line, is_due in choices.items() if is_due]):
        raise InputError(
            f"The mixed model's tests of binary traits ({a_few(binary)}) give too low an h2 "
            f"unless an intercept is fitted. Set {' and '.join(lines)}. Or leave those traits out "
            "of `cross_trait.traits`, or set `scan.model: fixed`."
        )


class Gains:
    """Effective N over n, by trait and chromosome."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._weights = cache(self._weight_factors)

    def by_test(
        self, entry: Mapping[str, Any], chrom: str, stored: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """`entry` is the trait's row of the store's table."""
        t, se, squares = (stored[key].astype(float) for key in ("t", "se", "genotype_ss"))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = 1 / (se * se * squares)
        ratio[~(np.abs(stored["eaf"] - 0.5) <= 0.5 - COMMON)] = np.nan
        if entry["df"] != NORMAL:  # se is of what the variant leaves, and v is the null model's
            return ratio * entry["df"] / (entry["df"] + t * t)
        return ratio * self._weights(entry["cohort"], entry["panel"], chrom)[entry["number"]]

    def _weight_factors(self, cohort: int, panel: int, chrom: str) -> dict[int, float]:
        """w0 / w^2 for each trait of a binary panel, by its number."""
        blocks = Plan.load(self.layout).nulls
        block = next(one for one in blocks if (one.cohort, one.panel) == (cohort, panel))
        path = StoredNull(self.layout, block).risks(block.fits[chrom])
        prepared, factors = PreparedCohort(self.layout.cohort(cohort)), {}
        plain = np.load(prepared.binary(panel), mmap_mode="r")
        for row, number in enumerate(Panel.load(prepared.panel(panel)).traits.tolist()):
            present = ~np.isnan(plain[0, row])
            both = expit(plain[1, row]), read_columns([path], np.array([row]))[0]
            fixed, mixed = (np.mean((risks * (1 - risks))[present]) for risks in both)
            factors[number] = fixed / mixed**2
        return factors


def by_chromosome(gains: np.ndarray, chromosomes: np.ndarray) -> np.ndarray:
    """Each test's becomes its chromosome's median, which the few corrected tests do not move."""
    found, known = np.full(len(gains), np.nan), np.isfinite(gains)
    for number in np.unique(chromosomes[known]):
        rows = chromosomes == number
        found[rows] = np.median(gains[rows & known])
    return found
