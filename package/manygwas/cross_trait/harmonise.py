"""From a study's rows to z and N on the regression variants, by the filters of ldsc's munging."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri_exp

from manygwas.cross_trait.config import CrossTrait, Sumstats
from manygwas.cross_trait.matching import Matcher
from manygwas.cross_trait.sumstats import Rows
from manygwas.errors import InputError

REASONS = (
    "flagged",
    "missing_value",
    "not_in_reference",
    "info",
    "frequency",
    "p_value",
    "not_snp_or_palindromic",
    "duplicate",
    "low_n",
    "allele_mismatch",
)
# Rounded to three decimals, a p is 0 from about this z on.
LEAST_Z_OF_ZERO_P = 3.4
Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Harmonised:
    # By regression variant: `z` for its A or T allele, NaN where absent; `n`, unless it is one
    # number; and `kind`, where the reference has no alleles to check it by.
    arrays: dict[str, np.ndarray]
    about: dict[str, Any]


class Sieve:
    """Counts each dropped row under the first reason that applies to it."""

    def __init__(self, rows: int) -> None:
        self.kept, self.dropped = np.ones(rows, bool), dict.fromkeys(REASONS, 0)

    def drop(self, reason: str, failing: np.ndarray) -> None:
        self.dropped[reason] += int(np.count_nonzero(self.kept & failing))
        self.kept &= ~failing

    def drop_poor(self, values: Values, settings: CrossTrait) -> None:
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


def harmonise(
    rows: Rows, name: str, source: Sumstats, matcher: Matcher, settings: CrossTrait
) -> Harmonised:
    if rows.read == rows.flagged:
        raise InputError(f"{name} has {rows.read:,} rows, and no usable test. Give another file.")
    values, usable = rows.columns(), rows.read - rows.flagged
    found = {key[3:]: values.pop(key) for key in list(values) if key.startswith("by ")}
    way = matcher.choose(found, values["orientation"], usable, name, rows.examples)
    matched = found[way] >= 0
    slots, values = found[way][matched], {key: column[matched] for key, column in values.items()}
    orientation, warnings = values["orientation"], _other_build(found, way, name)
    agrees, sieve = matcher.agrees(slots, orientation), Sieve(len(slots))
    sieve.dropped |= {"flagged": rows.flagged, "missing_value": rows.unlabelled[way]}
    sieve.dropped["not_in_reference"] = usable - rows.unlabelled[way] - len(slots)

    z, needed = _z_scores(values, name, warnings)
    counts, share = _counts(values, rows.sizes, source, name, warnings)
    needed += [*counts, *(values[key] for key in ("eaf", "maf") if key in values)]
    sieve.drop("missing_value", np.isnan(needed).any(axis=0) | ~values["has_alleles"])
    sieve.drop_poor(values, settings)
    sieve.drop("p_value", ~np.isfinite(z))
    sieve.drop("not_snp_or_palindromic", orientation == 0)
    sieve.drop_repeats(slots, agrees)
    n = counts[0]
    if sieve.kept.any():
        if len(counts) == 2:  # as ldsc has it: cases, over their share where the study is largest
            total = np.where(sieve.kept, counts[0] + counts[1], 0)
            largest = total == total.max()
            n = n / (share := float(np.mean(n[largest] / total[largest])))
        least = max(3, np.percentile(n[sieve.kept], 90) / 1.5)
        sieve.drop("low_n", ~(np.isfinite(n) & (n >= least)))
    sieve.drop("allele_mismatch", ~agrees)
    if not (kept := sieve.kept).any():
        causes = ", ".join(f"{count:,} {why}" for why, count in sieve.dropped.items() if count)
        raise InputError(f"{name}: no row passed the filters ({causes}). Check its columns.")
    if "eaf" in values:
        warnings += _frequencies(values["eaf"], slots, orientation, kept, matcher, name, source)

    arrays = {"z": np.where(orientation < 0, -z, z)} | ({"n": n} if np.ptp(n[kept]) else {})
    arrays |= {"kind": np.abs(orientation)} if matcher.orientation is None else {}
    about = {"format": rows.format, "matched_by": way, "rows": rows.read, "dropped": sieve.dropped}
    about |= {"n": float(n[kept].mean()), "case_share": share, "warnings": warnings}
    size = len(matcher.reference)
    return Harmonised({k: spread(v[kept], slots[kept], size) for k, v in arrays.items()}, about)


def spread(values: np.ndarray, slots: np.ndarray, size: int) -> np.ndarray:
    whole = np.full(size, np.nan, np.float32)
    whole[slots] = values + 0.0  # no negative zero, whose bits would depend on the allele order
    return whole


def _z_scores(values: Values, name: str, warnings: list[str]) -> tuple[np.ndarray, list]:
    """z, which is not finite where p is unusable, and the columns that it came from."""

    def fullest(*keys: str) -> str | None:
        present = [key for key in keys if key in values]
        return min(present, key=lambda key: np.isnan(values[key]).sum(), default=None)

    signed, tail = fullest("z", "beta", "odds_ratio", "hazard_ratio"), fullest("neg_log10_p", "p")
    if signed is None or not (signed == "z" or tail or "se" in values):
        raise InputError(f"{name}: its effects, or their p values and errors, are all missing.")
    effect, is_ratio = values[signed], signed.endswith("ratio")
    typical, positive = np.nanmedian(effect), np.mean(effect[~np.isnan(effect)] > 0)
    if is_ratio and positive < 0.9:
        raise _mislabelled(name, signed, "many are not positive", "beta")
    if not is_ratio and positive > 0.99 and len(effect) > 100:
        if signed == "beta" and abs(typical - 1) < 0.1:
            raise _mislabelled(name, signed, f"their median is {typical:.2f}", "odds_ratio")
        warnings.append(f"{name}: all effects are positive. Check that they carry their sign.")
    if signed == "z":
        return effect, [effect]
    with np.errstate(divide="ignore", invalid="ignore"):
        beta = np.log(effect) if is_ratio else effect
        wald = np.where(values.get("se", np.nan) > 0, beta / values.get("se", np.nan), np.nan)
    if tail is None:
        return wald, [effect, values["se"]]
    log_p = values[tail]
    if tail == "p" and np.mean(log_p < 0) > 0.05:
        raise _mislabelled(name, "p", "many are not between 0 and 1", "neg_log10_p")
    if tail != "p" and len(log_p) > 200 and not np.nanmax(log_p) > 1:
        raise _mislabelled(name, tail, "none is above 1", "p")
    z = np.sign(beta) * -ndtri_exp(-np.log(10) * np.where(log_p < 0, np.nan, log_p) - np.log(2))
    underflowed = np.isinf(log_p) & (np.abs(wald) >= LEAST_Z_OF_ZERO_P)
    if np.mean((beta == 0) & (log_p > 0.1)) > 0.01:
        warnings.append(f"{name}: many effects are rounded to nothing, which lowers its h2.")
    return np.where(underflowed, wald, np.where(np.isfinite(beta), z, np.nan)), [effect, log_p]


def _mislabelled(name: str, role: str, evidence: str, better: str) -> InputError:
    return InputError(
        f"{name}: the values taken as {role} cannot be that, since {evidence}. If they are "
        f"{better}, say so in `columns`."
    )


def _counts(
    values: Values, header: Mapping[str, float], source: Sumstats, name: str, warnings: list[str]
) -> tuple[list[np.ndarray], float | None]:
    """N, or else cases and controls, by row; and the share of cases that goes with that N."""
    cases, controls = (
        given or header.get(key) or (np.nanmax(values[f"n_{key}"]) if f"n_{key}" in values else 0)
        for key, given in (("cases", source.n_cases), ("controls", source.n_controls))
    )
    total, same = cases + controls, np.ones(len(values["orientation"]))
    effective = 4 * cases * controls / (total or 1)  # a meta-analysis has somewhat less
    if source.n:
        n = source.n * same
    elif "half_n_effective" in values:
        return [2 * values["half_n_effective"]], 0.5
    elif "n_effective" in values:
        return [values["n_effective"]], 0.5
    elif "daner_n_effective" in values:
        is_half = np.nanmax(values["daner_n_effective"]) <= 0.505 * effective
        warnings += [
            f"{name}: Neff was taken as half the effective N, as in older PGC files, since it is "
            "below half of what the cases and controls give. If it is whole, put "
            "`n_effective: Neff` in `columns`."
        ] * bool(is_half)
        return [values["daner_n_effective"] * (1 + is_half)], 0.5
    elif "n_cases" in values and "n_controls" in values:
        return [values["n_cases"], values["n_controls"]], None
    elif (n := values.get("n", (total or header.get("n", 0)) * same)).max() == 0:
        raise InputError(
            f"{name} gives no sample size. Add n, or n_cases and n_controls, to its entry."
        )
    if not effective or (largest := np.nanmax(n)) >= 0.99 * total:
        return [n], float(cases / total) if effective else None
    is_effective = largest <= 1.01 * effective
    warnings.append(
        f"{name}: its N of {largest:,.0f} is below its {total:,.0f} cases and controls, and was "
        f"taken as {'an effective N' if is_effective else 'a part of them'}, for liability h2."
    )
    return [n], 0.5 if is_effective else float(cases / total)


def _other_build(found: Values, way: str, name: str) -> list[str]:
    if way != "ID" or "position" not in found:
        return []
    matched = found["ID"] >= 0
    if np.mean(found["position"][matched] == found["ID"][matched]) > 0.5:
        return []
    return [f"{name} is on another genome build than the reference, and was matched by ID."]


def _frequencies(
    eaf: np.ndarray,
    slots: np.ndarray,
    orientation: np.ndarray,
    kept: np.ndarray,
    matcher: Matcher,
    name: str,
    source: Sumstats,
) -> list[str]:
    """Frequencies that mirror the reference's suggest that the alleles are the wrong way round."""
    if "eaf" not in matcher.reference.column_names or matcher.orientation is None:
        return []
    theirs = (matcher.reference["eaf"].to_numpy() - 0.5) * np.sign(matcher.orientation)
    same_side = ((eaf - 0.5) * np.sign(orientation) * theirs[slots] > 0)[kept]
    if len(same_side) < 100 or same_side.mean() > 0.3:
        return []
    message = (
        f"{name}: the frequency of its effect allele is that of the other allele in the reference, "
        "so its signs may be reversed. Check effect_allele and other_allele; if they are right, "
        "put `eaf: null` in `columns`."
    )
    if "effect_allele" in source.columns:
        raise InputError(message)
    return [message]
