"""Missing codes that nobody declared, which would pass for data and wreck a regression."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from manygwas.cohort.coded import GROUPS, words
from manygwas.config import TableSection
from manygwas.errors import a_few, config_line
from manygwas.tables.numbers import Numbers

CODES = (-9.0, -99.0, -999.0, -9999.0, -99999.0)
# Surveys use other negative whole numbers, such as -1 and -818, and these, for "do not know" and
# the like. Scales hold them too, so they need more proof.
HIGH_CODES = tuple(float(digit * count) for digit in "789" for count in range(2, 7))
# A code recurs if it is so many times as frequent as the next values, and this unlikely by chance.
SPIKE, CHANCE, NEIGHBOURS = 2.5, 1e-6, 8
# What plink2, Python, Stata, SAS, spreadsheets and people write for a missing category.
MISSING_WORDS = re.compile(
    r"none|nil|missing|\(?blank\)?|\(?empty\)?|undefined|nat|n\.[ad]\.?|n/d|na_\w+|<null>|\\n"
    r"|not[ _](available|recorded)|no[ _]data|\.[a-z_]|[-?*\u2013\u2014]+|\.{2,}|#[\w/]+[!?]"
)
# Like a survey's codes, these are a fair category for whoever lists the covariate as categorical.
ANSWER_WORDS = re.compile(r"(do not|don.t) know|prefer not to (answer|say)")
# "None" is a level where it is the foot of a scale, or says that someone has had none of a thing.
DEGREES = re.compile(
    r"mild|moderate|severe|low|medium|high|light|heavy|some|few|many|one|two|partial|full|daily"
    r"|weekly|occasional|current|former|past|both|primary|secondary"
)
THINGS = re.compile(
    r"med(ication|icine)?s?|drugs?|treatments?|therapy|\w+therapy|qualifications?|education"
    r"|exposures?|symptoms?|supplements?|comorbidit(y|ies)|religion|insurance|smok\w+|alcohol"
)


def may_hold_codes(values: np.ndarray) -> np.ndarray:
    """For each row, in about two passes."""
    lowest = np.fmin.reduce(values, axis=1, initial=np.inf)
    highest = np.fmax.reduce(values, axis=1, initial=-np.inf)
    found = _is_answer(lowest) | (highest[:, None] == HIGH_CODES).any(axis=1)
    if len(deep := np.flatnonzero((lowest <= max(CODES)) & ~found)):
        found[deep] = np.isin(values[deep], CODES).any(axis=1)
    return found


class Sentinels:
    """The undeclared codes in the tables of one section of the config."""

    def __init__(self, section: str, settings: TableSection) -> None:
        self.section, self.settings = section, settings
        self._real = Numbers(section, section, settings.real_values)
        self._first: dict[float | str, str] = {}
        self._holders: dict[float | str, list[str]] = defaultdict(list)

    def check(
        self, name: str, values: np.ndarray, place: Callable[[int], str], is_scale: bool = True
    ) -> None:
        """Note the codes of a trait or covariate, and make them missing for the later checks."""
        if not may_hold_codes(values[None])[0]:
            return
        is_real = np.isin(values, self._real.codes)
        for code, why in _codes(values[~np.isnan(values) & ~is_real], values[is_real]):
            if code not in CODES and not is_scale:  # "do not know" is a fair category
                continue
            self._note(name, code, values == code, place, why)
            values[values == code] = np.nan

    def check_levels(
        self,
        name: str,
        values: np.ndarray,
        levels: Sequence[str],
        place: Callable[[int], str],
        listed: bool,
    ) -> None:
        """Note the categories that may mean missing. `values` are indexes of `levels`."""
        codes = {f"{code:g}": code for code in CODES if code not in self._real.codes}
        has_none = any(map(THINGS.fullmatch, words(name))) or any(
            DEGREES.fullmatch(word) for level in levels for word in words(level)
        )
        is_grouping = any(map(GROUPS.fullmatch, words(name)))
        for number, level in enumerate(levels):
            word = level.lower()
            is_suspect = MISSING_WORDS.fullmatch(word) or (
                ANSWER_WORDS.fullmatch(word) and not listed
            )
            # plink2 writes NONE and Python None, whatever the other levels are. People write none.
            is_meant = level in ("None", "Nil", "none", "nil") and has_none
            is_meant |= level in ("none", "nil") and not is_grouping
            is_meant |= word in self._real.words or (level == "-" and "+" in levels)
            if level in codes or (is_suspect and not is_meant):
                why = "and would be a category"
                self._note(name, codes.get(level, level), values == number, place, why)

    def _note(
        self, name: str, code: float | str, held: np.ndarray, place: Callable[[int], str], why: str
    ) -> None:
        shown = f"'{code}'" if isinstance(code, str) else f"{code:g}"
        times = f"{shown} occurs {held.sum():,} time(s)"
        self._first.setdefault(code, f"{place(int(held.argmax()))}: {times}, {why}.")
        self._holders[code].append(name)

    def messages(self) -> Iterator[str]:
        for number, (code, first) in enumerate(self._first.items(), 1):
            others = self._holders[code][1:]
            message = first + (
                f" So too in {len(others):,} more: {a_few(others, 10)}." * bool(others)
            )
            message += f" If it means missing, set {self._line('missing_codes', code)}."
            message += f" If it is data, set {self._line('real_values', code)}."
            if number == len(self._first) > 1:
                message += f" If all mean missing, set {self._line('missing_codes', *self._first)}."
            yield message

    def _line(self, key: str, *codes: float | str) -> str:
        return config_line(f"{self.section}.{key}", [*getattr(self.settings, key), *codes])


def _codes(values: np.ndarray, real: np.ndarray) -> Iterator[tuple[float, str]]:
    """Each code among the values, with the evidence. `real` are those declared to be data."""
    coded = np.isin(values, CODES)
    if not len(rest := np.append(values[~coded], real)):
        return
    for code, count in zip(*np.unique(values[coded], return_counts=True), strict=True):
        if _stands_apart(code, rest):
            yield code, f"apart from the other values, which run {_range_of(rest)}"
        elif _recurs(code, count, rest):
            yield code, "far more often than the values beside it"
    is_high = np.isin(rest, HIGH_CODES)
    plain = rest[~is_high & ~_is_answer(rest)]
    if len(plain) < 30:
        return
    # Counts have long tails, so a high code must recur, well beyond all else.
    high, counts = np.unique(rest[is_high & (rest > 3 * np.abs(plain).max())], return_counts=True)
    answers, others = rest[rest < 0], rest[(rest >= 0) & ~np.isin(rest, high)]
    found = high if counts.sum() > 1 and np.ptp(plain) else high[:0]
    if len(answers) and _is_answer(answers).all() and _are_answers(answers, others):
        found = np.append(answers, found)
    rest = rest[~np.isin(rest, found)]
    for code in np.setdiff1d(found, real) if len(found) else ():
        yield code, f"where the other values run {_range_of(rest)}"


def _range_of(values: np.ndarray) -> str:
    return f"from {values.min():g} to {values.max():g}"


def _is_answer(values: np.ndarray) -> np.ndarray:
    return (values < 0) & (values == values.round())


def _stands_apart(code: float, rest: np.ndarray) -> bool:
    """Other codes, such as -1 for "do not know", must not hide it, so the bulk counts too."""
    few = len(rest) < 30  # few values leave wide gaps
    negatives = np.unique(rest[rest < 0])
    if len(negatives) <= (0 if few else 2) and np.isin(negatives, range(-8, 0)).all():
        return bool((rest >= 0).any())
    low, high = np.quantile(rest, [0.05, 0.95])
    far_from_bulk = not few and low - code > 1.5 * (high - low) > 0
    # With ordinary values below it and up to it, it is in a long tail, and only a spike is suspect.
    far_from_bulk &= not np.isin([code - 2, code - 1, code + 1, code + 2], rest).all()
    return bool(far_from_bulk or rest.min() - code > rest.std() * (4 if few else 2))


def _recurs(code: float, count: int, rest: np.ndarray) -> bool:
    """Whether the code holds more than its share of a window, on the grid that the values keep."""
    from scipy.special import bdtrc

    distinct, counts = np.unique(rest, return_counts=True)
    if count < 3 or count <= SPIKE * counts[np.argsort(np.abs(distinct - code))[:2]].max():
        return False
    # People round to whole numbers, so where those are common only they are a fair comparison.
    whole = (distinct == distinct.round()) & (distinct != 0)
    if counts[whole].sum() >= 0.05 * len(rest):
        whole |= distinct == 0
        distinct, counts = distinct[whole], counts[whole]
    near = np.argsort(np.abs(distinct - code))[:NEIGHBOURS]
    step = np.diff(np.union1d(distinct, [code])).min()
    share = step / (np.ptp(np.append(distinct[near], code)) + step)
    unlikely = bdtrc(count - 1, count + counts[near].sum(), share) < CHANCE
    return bool(unlikely and count > SPIKE * counts[near[:2]].max())


def _are_answers(negatives: np.ndarray, others: np.ndarray) -> bool:
    """Whether a few negative whole numbers are no part of the scale that the others lie on."""
    codes, counts = np.unique(negatives, return_counts=True)
    gap = others.min() - codes.max()
    # On a short scale, a small negative number may be its foot.
    if len(codes) > 3 or (len(np.unique(others)) < 5 and not gap > 5 * np.ptp(others) > 0):
        return False
    if gap > max(3, 2 * others.std()):
        return True
    skips_one = codes.tolist() == [-3, -1] and counts[0] >= 5 and {0, 1, 2} <= set(others.tolist())
    return bool(skips_one or (counts.max() >= 5 and np.mean(others == others.round()) < 0.2))
