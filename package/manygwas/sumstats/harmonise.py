"""From a study's rows to z and N on the regression variants, by the filters of ldsc's munging."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from manygwas.errors import Causes, InputError
from manygwas.sumstats import frequencies
from manygwas.sumstats.catalogue import Record
from manygwas.sumstats.changes import HARMONISING
from manygwas.sumstats.config import Outside, Sumstats
from manygwas.sumstats.effects import check_signs, z_scores
from manygwas.sumstats.liftover import LIFTED, OTHER
from manygwas.sumstats.matching import Matcher
from manygwas.sumstats.reading import Rows
from manygwas.sumstats.sizes import mixed_model_gain, sample_sizes

REASONS = (
    "flagged",
    "missing_value",
    "unmapped",
    "multiply_mapped",
    "not_in_reference",
    "info",
    "frequency",
    "p_value",
    "not_snp_or_palindromic",
    "duplicate",
    "low_n",
    "allele_mismatch",
)
# What harmonisation.tsv says that a file lacks, where it has none of a group.
WANTED = {"p": ("p", "neg_log10_p", "z"), "eaf": ("eaf", "maf"), "info": ("info",)}
WANTED["n"] = ("n", "n_effective", "half_n_effective", "n_cases")
MOST_RETESTED = 0.05  # of the variants; two probes for one are rarer than that
Values = Mapping[str, np.ndarray]
# By regression variant: `z` for its A or T allele, NaN where absent; `n`, unless it is one number;
# `kind`, where the reference has no alleles to check it by; and `unsigned_z` and `unsigned_n` for
# any rows of a munged file that have no orientation, which ldsc partitions h2 with all the same.
Harmonised = tuple[dict[str, np.ndarray], Record]


class Sieve:
    """Counts each dropped row under the first reason that applies to it."""

    def __init__(self, rows: int) -> None:
        self.kept, self.dropped = np.ones(rows, bool), dict.fromkeys(REASONS, 0)

    def drop(self, reason: str, failing: np.ndarray) -> None:
        self.dropped[reason] += int(np.count_nonzero(self.kept & failing))
        self.kept &= ~failing

    def drop_poor(self, values: Values, settings: Outside) -> None:
        if "info" in values:
            self.drop("info", ~(values["info"] >= settings.min_info))
        if (frequency := values.get("eaf", values.get("maf"))) is not None:
            # Rounded, so that 0.99 fares as 0.01 does.
            minor = np.minimum(frequency, 1 - frequency).round(7)
            self.drop("frequency", ~(minor > settings.min_maf))

    def drop_repeats(self, slots: np.ndarray, agrees: np.ndarray) -> None:
        """The first row whose alleles agree with the reference stands, or else the first."""
        rows = np.concatenate([np.flatnonzero(self.kept & one) for one in (agrees, ~agrees)])
        repeated = self.kept.copy()
        repeated[rows[np.unique(slots[rows], return_index=True)[1]]] = False
        self.drop("duplicate", repeated)

    def drop_low_n(self, n: np.ndarray) -> None:
        if self.kept.any():
            least = max(3, np.percentile(n[self.kept], 90) / 1.5)
            self.drop("low_n", ~(np.isfinite(n) & (n >= least)))


def harmonise(
    rows: Rows, study: Sumstats, matcher: Matcher, settings: Outside, causes: Causes
) -> Harmonised:
    name = rows.name
    if rows.read == rows.flagged:
        raise InputError(f"{name} has {rows.read:,} rows, and no usable test. Give another file.")
    (way, values), usable = rows.matched(matcher), rows.read - rows.flagged
    slots, orientation = values["slot"], values["orientation"]
    if "base" in values:
        orientation = _from_one_allele(values.pop("base"), slots, matcher, name)
    agrees, sieve = matcher.agrees(slots, orientation), Sieve(len(slots))
    sieve.dropped |= rows.unmatched(way, len(slots))

    z, needed = z_scores(values, rows, causes)
    counts, share = sample_sizes(values, rows, study, causes)
    needed += [*counts, *(values[key] for key in ("eaf", "maf") if key in values)]
    sieve.drop("missing_value", np.isnan(needed).any(axis=0) | ~values["has_alleles"])
    sieve.drop_poor(values, settings)
    sieve.drop("p_value", ~np.isfinite(z))
    unsigned = np.flatnonzero(sieve.kept & (orientation == 0) & (rows.format.name == "ldsc"))
    sieve.drop("not_snp_or_palindromic", orientation == 0)
    _require_one_test(4 * slots[sieve.kept] + np.abs(orientation[sieve.kept]), z[sieve.kept], rows)
    sieve.drop_repeats(slots, agrees)
    n = counts[0]
    if len(counts) == 2 and sieve.kept.any():
        # As ldsc has it: cases, over their share where the study is largest.
        total = np.where(sieve.kept, counts[0] + counts[1], 0)
        largest = total == total.max()
        n = n / (share := float(np.mean(n[largest] / total[largest])))
    sieve.drop_low_n(n)
    sieve.drop("allele_mismatch", ~agrees)
    if not (kept := sieve.kept).any():
        counted = ", ".join(f"{count:,} {why}" for why, count in sieve.dropped.items() if count)
        raise InputError(f"{name}: no row passed the filters ({counted}). Check its columns.")
    theirs = frequencies.in_reference(matcher.reference)
    tests = ({} if theirs is None else {"maf": theirs[slots]}) | values
    tests |= {"z": z, "n": n, "orientation": orientation}
    order = np.flatnonzero(kept)[np.argsort(slots[kept])]
    tests = {key: column[order] for key, column in tests.items()}
    tests["n"] = tests["n"] * mixed_model_gain(tests, share, rows, study)
    arrays, record = on_reference(tests, matcher, rows, way, sieve.dropped)
    if len(unsigned := unsigned[n[unsigned] > 0]):
        found, firsts = np.unique(slots[unsigned], return_index=True)
        for key, column in {"unsigned_z": np.abs(z), "unsigned_n": n}.items():
            arrays[key] = np.full(len(matcher.reference), np.nan, np.float32)
            arrays[key][found] = column[unsigned[firsts]]
    chromosomes, known = matcher.chromosomes[tests["slot"]], tests.get("eaf")
    if theirs is not None:
        known = frequencies.of_weak_allele(theirs[tests["slot"]], tests["orientation"])
        where = "eaf" in tests and frequencies.mirrored_where(tests["eaf"], known, chromosomes)
        if where:
            causes.add(_mirrored(rows, where))
    if not study.oriented:
        check_signs(tests["z"], known, chromosomes, rows, causes)

    used = [f"{role}={heading}" for role, heading in rows.headings.items() if role in values]
    lacking = [role for role, group in WANTED.items() if values.keys().isdisjoint(group)]
    record = replace(record, columns=" ".join(sorted(used)), not_found=" ".join(lacking))
    record = replace(record, case_share=share, warnings=_other_build(values, way, name))
    if 2 * rows.chromosomes.total() > usable:
        return arrays, record
    absence = _longest_absence(values["number"], slots, matcher.chromosomes[slots], usable)
    return arrays, replace(record, chromosomes={}, longest_absence=absence)


def on_reference(
    tests: Values, matcher: Matcher, rows: Rows, way: str, dropped: dict[str, int]
) -> Harmonised:
    """`tests` has the kept rows' `slot`, `orientation`, `z` and `n`, and perhaps their `eaf`."""
    orientation, n = tests["orientation"], tests["n"]

    def spread(values: np.ndarray) -> np.ndarray:
        whole = np.full(len(matcher.reference), np.nan, np.float32)
        whole[tests["slot"]] = values + 0.0  # no negative zero, which would show the allele order
        return whole

    arrays = {"z": tests["z"] * np.sign(orientation)} | ({"n": n} if len(n) and np.ptp(n) else {})
    arrays |= {"kind": np.abs(orientation)} if matcher.orientation is None else {}
    mean = float(n.mean(dtype=np.float64)) if len(n) else 0.0
    record = Record(mean, format=rows.format.name, matched_by=way, harmonising=HARMONISING)
    record = replace(record, rows=rows.read, dropped=dropped, chromosomes=dict(rows.chromosomes))
    if way in LIFTED.values():
        # Orientations are the same on either strand, so a reversed SNP needs only to be counted.
        count = int(np.count_nonzero(tests[f"reversed {way}"] == 1))
        record = replace(record, lifted_from=OTHER[str(rows.builds.ours)], reversed_strand=count)
    if "eaf" in tests:
        weak = spread(frequencies.of_weak_allele(tests["eaf"], orientation))
        record = replace(record, frequencies=frequencies.sketch(weak))
    return {key: spread(values) for key, values in arrays.items()}, record


def _longest_absence(
    numbers: np.ndarray, slots: np.ndarray, chromosomes: np.ndarray, rows: int
) -> int | None:
    """For a file that names no chromosomes: its longest run of unmatched rows between two of the
    reference's chromosomes, or at an end. None unless it is in the genome's order.

    The arrays are by matched row, and `numbers` are their places among the file's `rows`.
    """
    if len(slots) < 2 or np.mean(np.diff(slots) >= 0) < 0.9:
        return None
    between = np.diff(numbers)[np.diff(chromosomes) != 0] - 1
    return int(max(numbers[0], rows - 1 - numbers[-1], between.max(initial=0)))


def _from_one_allele(
    base: np.ndarray, slots: np.ndarray, matcher: Matcher, name: str
) -> np.ndarray:
    """Unless a SNP is palindromic, one allele gives its orientation on either strand."""
    if matcher.orientation is None:
        raise InputError(
            f"{name} names only the effect allele, and LD scores name none, so A/T and C/G SNPs "
            "cannot be told. Name its other allele in `columns.other_allele`, or give a list with "
            "the columns SNP, A1 and A2 in `cross_trait.regression_variants`."
        )
    return base * np.abs(matcher.orientation[slots])


def _require_one_test(variants: np.ndarray, z: np.ndarray, rows: Rows) -> None:
    """Of several tests of a variant, the first need not be the additive one, or the right trait."""
    _, first, inverse = np.unique(variants, return_index=True, return_inverse=True)
    differing = len(np.unique(inverse[np.abs(np.abs(z) - np.abs(z[first][inverse])) > 0.01]))
    if differing > max(20, MOST_RETESTED * len(first)):
        raise InputError(
            f"{rows.name} has several tests of {differing:,} variants, as of several traits, terms "
            f"or models. Name the column that marks the ADD rows in `{rows.entry}.columns.test`, "
            "or give a file with the wanted rows alone."
        )


def _other_build(values: Values, way: str, name: str) -> list[str]:
    if way != "ID" or np.mean(values.get("by position", values["slot"]) == values["slot"]) > 0.5:
        return []
    return [f"{name} is on another genome build than the reference, and was matched by ID."]


def _mirrored(rows: Rows, where: str) -> str:
    key, headings = f"{rows.entry}.columns", rows.headings
    exchange = f"correct `{key}.effect_allele` and `{key}.other_allele`"
    if {"effect_allele", "other_allele"} <= headings.keys():
        exchange = (
            f"set `{key}.effect_allele: {headings['other_allele']}` and "
            f"`{key}.other_allele: {headings['effect_allele']}`"
        )
    return (
        f"{rows.name}: its frequencies in {headings['eaf']} mirror the reference's {where}, so its "
        f"signs may be reversed. If its effects are the other allele's, {exchange}. If they are "
        f"right, and only the frequencies are another allele's, set `{key}.eaf: null`."
    )
