"""z from a study's effects and p values, which must be what their headings say."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri_exp

from manygwas.errors import Causes, InputError
from manygwas.sumstats.frequencies import follows_the_effect
from manygwas.sumstats.reading import Rows

# Rounded to three decimals, a p is 0 from about this z on.
LEAST_Z_OF_ZERO_P = 3.4
MOST_UNSIGNED = 0.01  # of the sum of z squared, which is about the share of rg that is lost
COARSEST_STEP = 0.25  # of rounded effects, in standard errors, where z is their quotient
MOST_ZERO_P = 0.005  # of the rows: those whose p of 0 nothing can stand in for
LEAST_AGREEMENT = 0.7  # of the ranks of z from p, and from beta / se
Values = Mapping[str, np.ndarray]


def z_scores(values: Values, rows: Rows, causes: Causes) -> tuple[np.ndarray, list[np.ndarray]]:
    """z, which is not finite where p is unusable, and the columns that it came from."""

    def fullest(*keys: str) -> str | None:
        present = [key for key in keys if key in values]
        return min(present, key=lambda key: np.isnan(values[key]).sum(), default=None)

    signed, tail = fullest("z", "beta", "odds_ratio", "hazard_ratio"), fullest("neg_log10_p", "p")
    if signed is None or not (signed == "z" or tail or "se" in values):
        raise InputError(
            f"{rows.name}: its effects, or their p values and errors, are all missing."
        )
    effect, is_ratio = values[signed], signed.endswith("ratio")
    typical, positive = np.nanmedian(effect), np.mean(effect[~np.isnan(effect)] > 0)
    if is_ratio and positive < 0.9:
        raise _mislabelled(rows, signed, "many are not positive", "beta")
    if signed == "beta" and positive > 0.99 and len(effect) > 100 and abs(typical - 1) < 0.1:
        raise _mislabelled(rows, signed, f"their median is {typical:.2f}", "odds_ratio")
    if signed == "z":
        return effect, [effect]
    with np.errstate(divide="ignore", invalid="ignore"):
        beta = np.log(effect) if is_ratio else effect
        wald = np.where(values.get("se", np.nan) > 0, beta / values.get("se", np.nan), np.nan)
    if tail is None:
        if (step := _step(effect)) > COARSEST_STEP * np.nanmedian(values["se"]):
            causes.add(
                f"{rows.name}: its effects are rounded to {step:g}, too coarsely beside their "
                f"standard errors to give z. Name its p values in `{rows.entry}.columns.p`, or "
                "give a file with more digits."
            )
        return wald, [effect, values["se"]]
    log_p = values[tail]
    log_p = -log_p if tail != "p" and np.nanmax(log_p) <= 0 else log_p  # LOG10P has either sign
    if tail == "p" and np.mean(log_p < 0) > 0.05:
        raise _mislabelled(rows, "p", "many are not between 0 and 1", "neg_log10_p")
    if tail != "p" and len(log_p) > 200 and not np.nanmax(log_p) > 1:
        raise _mislabelled(rows, tail, "none is above 1", "p")
    size = -ndtri_exp(-np.log(10) * np.where(log_p < 0, np.nan, log_p) - np.log(2))
    # An effect that is rounded to nothing still has the size of its p, and -0.00 has a sign.
    z = np.where(np.isfinite(beta), np.copysign(size, beta), np.nan)
    _check_zero_effects(z, beta, rows, causes)
    if "se" in values and _step(effect) <= COARSEST_STEP * np.nanmedian(values["se"]):
        _check_same_test(size, np.abs(wald), rows, (signed, tail), causes)
    underflowed = np.isinf(log_p) & (np.abs(wald) >= LEAST_Z_OF_ZERO_P)
    lost = np.count_nonzero(np.isinf(log_p) & ~underflowed & np.isfinite(beta))
    if lost > max(10, MOST_ZERO_P * len(z)):
        choice = f"Set `{rows.entry}.columns.{tail}: null`, to take z from the standard errors."
        causes.add(
            f"{rows.name}: {lost:,} p values are rounded to 0, and h2 would be too low without "
            f"them. {choice if 'se' in values else 'Give a file with more digits.'}"
        )
    return np.where(underflowed, wald, z), [effect, log_p]


def check_signs(
    z: np.ndarray, eaf: np.ndarray | None, chromosomes: np.ndarray, rows: Rows, causes: Causes
) -> None:
    """All by kept row, in the reference's order. `z` and `eaf` are the study's effect allele's."""
    signs, numbers = z[z != 0] > 0, chromosomes[z != 0]
    counts = np.bincount(numbers)
    positive = np.bincount(numbers, signs) / counts.clip(1)
    share = float(signs.mean()) if len(signs) else 0.5
    if len(signs) > 100 and max(share, 1 - share) > (0.9 if len(signs) > 1000 else 0.99):
        problem = f"{max(share, 1 - share):.0%} of its effects are "
        problem += "positive" if share > 0.5 else "negative"
    elif len(found := np.flatnonzero((counts > 200) & (np.abs(positive - 0.5) > 0.49))):
        problem = f"its effects on chromosome {', '.join(map(str, found))} all have one sign"
    else:
        return
    if share < 0.99 or eaf is None or not follows_the_effect(z, eaf):
        causes.add(
            f"{rows.name}: {problem}, so they seem to be unsigned, and would give wrong "
            f"correlations. Name signed effects in `{rows.entry}.columns.beta` or "
            f"`{rows.entry}.columns.z`. If each row's effect allele was chosen to give its effect "
            f"that sign, set `{rows.entry}.oriented: true`."
        )


def _check_zero_effects(z: np.ndarray, beta: np.ndarray, rows: Rows, causes: Causes) -> None:
    zeros, squares = beta == 0, np.where(np.isfinite(z), z * z, 0)
    lost = squares[zeros].sum()
    if lost > MOST_UNSIGNED * squares.sum() and not 0.3 < np.signbit(beta[zeros]).mean() < 0.7:
        causes.add(
            f"{rows.name}: {zeros.mean():.0%} of its effects are rounded to nothing and have lost "
            f"their sign, which would lower its correlations by {lost / squares.sum():.0%}. Name a "
            f"signed statistic in `{rows.entry}.columns.z`, or give a file with more digits."
        )


def _check_same_test(
    size: np.ndarray, wald: np.ndarray, rows: Rows, roles: tuple[str, str], causes: Causes
) -> None:
    """A file may also have the p of heterogeneity, or of another of its studies."""
    both = np.flatnonzero(np.isfinite(size + wald))[:100_000]
    ours, theirs = (one[both].argsort().argsort() for one in (size, wald))
    if len(both) > 100 and np.corrcoef(ours, theirs)[0, 1] < LEAST_AGREEMENT:
        causes.add(
            f"{rows.name}: its p values in {rows.headings[roles[1]]} are not those of its effects "
            f"in {rows.headings[roles[0]]} and errors in {rows.headings['se']}. Name the right "
            f"ones in `{rows.entry}.columns.{roles[1]}`. If the errors are at fault, set "
            f"`{rows.entry}.columns.se: null`."
        )


def _step(values: np.ndarray) -> float:
    """The last decimal place that any of them uses, or 0 if it is beyond the eighth."""
    some = values[np.isfinite(values)][:10_000]
    for places in range(9) if len(np.unique(some)) > 1 and len(some) > 100 else ():
        if np.array_equal(some.round(places), some):
            return 10.0**-places
    return 0


def _mislabelled(rows: Rows, role: str, evidence: str, better: str) -> InputError:
    return InputError(
        f"{rows.name}: the values taken as {role} cannot be that, since {evidence}. If they are "
        f"{better}, set `{rows.entry}.columns.{better}: {rows.headings[role]}`."
    )
