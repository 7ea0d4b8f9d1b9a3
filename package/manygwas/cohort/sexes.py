"""Each sample's sex, from the genotype files or the covariates, and diseases of one sex."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.coded import words
from manygwas.tables.ids import SEXES

SEX_WORDS = re.compile(r"sex|gender|(is)?(fe)?male|m[ae]n|wom[ae]n")
# What else such a heading may say. With any other word, as in sex_hormone, it is something else.
QUALIFIERS = re.compile(
    r"is|genetic|reported|recorded|self|inferred|imputed|biological|assigned|at|birth|code|coded"
    r"|num|numeric|bin|binary|cov|covar|participant|child|donor|demo|instance|[fimpv]|\d+"
)
# UK Biobank's two fields. A bare 31 or X31 may only number a column.
FIELDS = re.compile(
    r"(participant\.)?((f\.?|p|x)?(22001|31(?=[-._]))|(f\.|p)31)([-._]i?0){0,2}", re.I
)
# A disease is of one sex if chance would put all its cases there less often than this.
CHANCE = 1e-6
# With more cases than this among one sex, the trait is a record of sex and no disease.
MAX_PREVALENCE = 0.9
# Records hold a few errors of sex. With more, a code that is of one sex means something else here.
MOST_STRAYS = 0.2


def sex_covariates(
    samples: AlignedSamples, about: Sequence[dict[str, Any]]
) -> dict[str, np.ndarray]:
    """By name, the covariates that hold sex, as "male" and "female" or else as their own codes."""
    found = {}
    for covariate, values in zip(about, samples.covariates, strict=True):
        name, levels = covariate["name"], covariate["levels"] or []
        is_named = names_sex(name)
        # Tables differ in what 1 and 2 mean, so only words say which sex is which.
        meanings = [SEXES.get(level.lower(), "") * level.isalpha() for level in levels]
        if any(meanings) and (is_named or sorted(meanings) == ["female", "male"]):
            found[name] = np.array(meanings)[values.astype(int)]
        elif is_named and len(np.unique(values)) <= (3 if levels else 2):
            codes, places = np.unique(values, return_inverse=True)
            labels = [levels[int(code)] if levels else f"{code:g}" for code in codes]
            found[name] = np.array([f"{name}={label}" for label in labels])[places]
    return found


def names_sex(name: str) -> bool:
    nouns = [word for word in words(name) if not QUALIFIERS.fullmatch(word)]
    return bool(FIELDS.fullmatch(name) or (nouns and all(map(SEX_WORDS.fullmatch, nouns))))


def with_known_sexes(
    lists: Sequence[AlignedSamples], about: Sequence[dict[str, Any]]
) -> list[AlignedSamples]:
    """Where a genotype file records no sex, another's record or a covariate's words fill it in."""
    completed = []
    for samples in lists:
        sexes = samples.sexes.astype("U6")
        for other in lists:
            if other is not samples and (sexes == "").any() and (other.sexes != "").any():
                by_iid = all(len(set(one.ids.tolist())) == len(one.ids) for one in (samples, other))
                ours, theirs = (
                    one.ids.tolist() if by_iid else one.keys for one in (samples, other)
                )
                known = dict(zip(theirs, other.sexes.tolist(), strict=True))
                sexes = np.where(sexes == "", [known.get(key, "") for key in ours], sexes)
        for labels in sex_covariates(samples, about).values():
            sexes = np.where((sexes == "") & np.isin(labels, ("male", "female")), labels, sexes)
        completed.append(replace(samples, sexes=sexes))
    return completed


def is_carried(samples: AlignedSamples) -> bool:
    """Whether a covariate is so near the known sexes that the rest could move no statistic."""
    known = samples.sexes != ""
    male = samples.sexes[known] == "male"
    rarer = min(male.sum(), (~male).sum())
    if not rarer or (rarer < 10 and not known.all()):  # any covariate might fit so few
        return bool(known.all())
    centred = male - male.mean()
    for values in samples.covariates:
        own = values[known] - values[known].mean()
        explained = (own @ centred) ** 2 / max((own @ own) * (centred @ centred), 1e-300)
        if len(male) * (1 - explained) ** 2 < 0.05:  # about what it leaves of a chi-square's bias
            return True
    return False


class OneSex:
    """Keeps a disease of one sex to that sex. The first cohort that shows it settles it for all.

    `stated` has, by trait, the sex that its code or a map gives it, and the largest share of its
    cases in the other sex that still passes for errors in the records. `spared` has the record of
    sex that showed it in an earlier cohort, and the label there of the sex without cases.
    """

    def __init__(
        self,
        samples: AlignedSamples,
        about: Sequence[dict[str, Any]],
        stated: dict[str, tuple[str, float]],
        spared: dict[str, tuple[str, str]],
    ) -> None:
        self.stated, self.spared = stated, spared
        records = sex_covariates(samples, about) | {"": samples.sexes}
        self._records = {
            name: {label: labels == label for label in np.unique(labels).tolist() if label}
            for name, labels in records.items()
        }

    def restrict(
        self, trait: str, values: np.ndarray
    ) -> tuple[tuple[str, str] | None, dict[str, Any] | None]:
        """Make the other sex missing in place, where 1 is a case. Gives the trait's entries for
        `spared` and for qc.json."""
        if not (spared := self.spared.get(trait) or self._find(trait, values)):
            return None, None
        name, label = spared
        others = (values == 0) | ((values == 1) & (trait in self.stated))
        others &= self._records.get(name, {}).get(label, False)
        strays = int(values[others].sum())
        values[others] = np.nan
        entry = {"sex": label, "samples": int(others.sum())}
        return spared, entry | ({"cases": strays} if strays else {})

    def _find(self, trait: str, values: np.ndarray) -> tuple[str, str] | None:
        rules: list[Callable[..., str | None]] = [_spared]
        rules += [partial(_stated, *self.stated[trait])] if trait in self.stated else []
        for rule in rules:
            for name, groups in self._records.items():
                if label := rule(values, groups):
                    return name, label
        return None


def _stated(sex: str, most: float, values: np.ndarray, groups: dict[str, np.ndarray]) -> str | None:
    """The other sex. Where sex is in codes of unknown meaning, the cases show which that is."""
    cases = {label: np.count_nonzero(group & (values == 1)) for label, group in groups.items()}
    if most == 1 and len(cases) == 1 and cases.keys() <= {"male", "female"} - {sex}:
        return next(iter(cases))  # as in a stratum
    if len(cases) != 2 or not any(cases.values()):
        return None
    other = next(label for label in cases if label != sex)
    if sex not in cases:
        other, most = min(cases, key=cases.__getitem__), min(most, MOST_STRAYS)
    return other if cases[other] <= most * sum(cases.values()) else None


def _spared(values: np.ndarray, groups: dict[str, np.ndarray]) -> str | None:
    """Of the two largest groups, the one without a case, if that is beyond chance."""
    held, cases = ~np.isnan(values), values == 1
    counts = [
        (np.count_nonzero(group & held), np.count_nonzero(group & cases), label)
        for label, group in groups.items()
    ]
    if len(counts) < 2:
        return None
    (others, strays, label), (own, affected, _) = sorted(sorted(counts)[-2:], key=lambda c: c[1])
    if strays or not 0 < affected <= MAX_PREVALENCE * own:
        return None
    log_chance = np.log((own - np.arange(affected)) / (own + others - np.arange(affected))).sum()
    return label if log_chance < math.log(CHANCE) else None
