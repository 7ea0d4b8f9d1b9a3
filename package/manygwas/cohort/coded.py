"""Numeric covariates that plainly hold codes, for which one slope would be no adjustment."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np

from manygwas.config import Covariates
from manygwas.errors import InputError, a_few, config_line

# The last word before any preposition says what a column is, once the likes of "ID" are set aside.
GROUPS = re.compile(
    r".*(cent(re|er)|batch|scanner|ethnicity|postcode|zipcode|flowcell)|site|plate|array|chip|slide"
    r"|region|cohort|study|clinic|hospital|country|county|province|zip|race|ethnic|ethnicbackground"
    r"|platform|machine|instrument|operator|technician|lab|laboratory|lane|location"
    r"|city|town|village|district|school|clinician|interviewer|rater|device|kit|tissue|ancestry"
    r"|breed|herd|farm|cage"
)
LABELS = re.compile(r"id|code|no|nr|num|number|index|group|instance|[fip]|\d+")
QUANTITIES = re.compile(
    r"age|(year|month|week|day|hour|minute|count|dose|score)s?|yob|date|time|size|dist(ance)?"
    r"|n|mean|total|pc|generation|grade|stage|severity|rank|(ter|quar|quin|percen)tile|decile"
)
PREPOSITIONS = ("of", "to", "from", "since", "per", "in", "at")
# UK Biobank's fields for the centre, the ethnic background and the genotyping batch.
FIELDS = re.compile(r"(participant\.)?(f\.?|p|x)?(54(?=[-._])|21000|22000)([-._]i?\d+){0,2}", re.I)
MAX_LEVELS, YEARS = 100, (1800, 2100)
# A step between the means of neighbouring values counts from this z, with so many samples in each.
STEP_Z, STEP_SAMPLES, SMALL_LEVELS = 4.0, 10, 30


def words(heading: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", heading)]


def holds_codes(name: str, values: np.ndarray, traits: Iterable[np.ndarray] = ()) -> bool:
    """With two values a slope is the same model as two categories, so those never count."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not 2 < len(levels) <= counts.sum() / 2 or (levels != levels.round()).any():
        return False
    parts = list(takewhile(lambda word: word not in PREPOSITIONS, words(name)))
    if any(map(QUANTITIES.fullmatch, parts)) or parts[:1] in (["num"], ["number"], ["no"]):
        return False
    nouns = [word for word in parts if not LABELS.fullmatch(word)]
    if nouns[-2:] == ["birth", "cohort"] or nouns[-1:] == ["birthcohort"]:
        return False
    is_named = any(GROUPS.fullmatch("".join(nouns[-count:])) for count in (1, 2))
    # A measurement, such as a region's volume, may end in such a word too.
    is_named &= not (
        len(levels) > MAX_LEVELS and _is_bell_shaped(np.histogram(levels, 15, weights=counts)[0])
    )
    is_named |= bool(FIELDS.fullmatch(name)) or parts[-1:] in (["id"], ["code"])
    if is_named or _look_like_codes(levels, counts):
        return True
    return 3 < len(levels) <= SMALL_LEVELS and any(_zigzags(values, trait) for trait in traits)


def refuse_codes(found: Sequence[tuple[str, str, np.ndarray]], settings: Covariates) -> InputError:
    """`found` has the path, the name and the values of each."""
    names, described = [name for _, name, _ in found], []
    for path, name, values in found:
        levels = [f"{level:.15g}" for level in np.unique(values[~np.isnan(values)])]
        described.append(f"{path}: covariate '{name}' seems to hold codes ({a_few(levels)}).")
    as_categories, as_slopes = (
        config_line(f"covariates.{key}", [*getattr(settings, key), *names])
        for key in ("categorical", "quantitative")
    )
    return InputError(
        f"{' '.join(described)} One slope would not adjust for such groups. For a term for each "
        f"value, set {as_categories}. For a slope, set {as_slopes}."
    )


def _look_like_codes(levels: np.ndarray, counts: np.ndarray) -> bool:
    """A few large numbers that differ in their last digits only, and are no years or dates."""
    if len(levels) > min(MAX_LEVELS, counts.sum() / 5):
        return False
    for scale in (1, 100, 10_000):  # as in 2019, 201906 and 20190630
        years, months = levels // scale, levels // max(1, scale // 100) % 100
        has_months = scale == 1 or ((months >= 1) & (months <= 12)).all()
        if YEARS[0] <= years[0] and years[-1] <= YEARS[1] and has_months:
            return False
    numbered = levels[0] > 100 and levels[0] % 100 == 1 and len(levels) <= 30  # 101, 102, ...
    large = levels if numbered else levels[levels >= 1000]
    if len(large) < max(3, len(levels) / 2):
        return False
    close = np.diff(large) <= np.maximum(1, large[1:] / 1000)
    paired = np.append(close, False) | np.append(False, close)
    return bool(paired.mean() > 0.5) and not _is_bell_shaped(counts)


def _zigzags(values: np.ndarray, trait: np.ndarray) -> bool:
    """Whether a trait's mean surely turns twice along the values. With a count or a score it rises,
    falls or turns once, whereas codes come in no order."""
    known = ~np.isnan(values) & ~np.isnan(trait)
    _, groups, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if (large := counts >= STEP_SAMPLES).sum() < 4:
        return False
    _, ties, tied = np.unique(trait[known], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(tied) - tied / 2)[ties]  # so that no outlier makes a step
    means = np.bincount(groups, ranks) / counts
    variances = np.bincount(groups, (ranks - means[groups]) ** 2) / counts
    errors = (np.maximum(variances, np.average(variances, weights=counts)) / counts)[large]
    steps = np.diff(means[large])
    sure = steps[np.abs(steps) > STEP_Z * np.sqrt(errors[1:] + errors[:-1])]
    return bool(np.count_nonzero(np.diff(np.sign(sure))) >= 2)


def _is_bell_shaped(counts: np.ndarray) -> bool:
    """A measurement's counts rise from few and fall to few, but for noise. Centres' do not."""
    thin_ends = len(counts) >= 7 and max(counts[0], counts[-1]) < counts.max() / 4
    climbed = np.abs(np.diff(counts)).sum()
    return bool(thin_ends and climbed <= 2 * counts.max() + 1.5 * np.sqrt(counts).sum())
