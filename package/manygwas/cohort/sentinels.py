"""Missing codes that nobody declared, which would pass for data and wreck a regression."""

from collections.abc import Callable, Sequence

import numpy as np

from manygwas.errors import InputError

CODES = (-9.0, -99.0, -999.0, -9999.0, -99999.0)


def check_sentinels(
    values: np.ndarray,
    section: str,
    real_values: Sequence[float],
    place: Callable[[int, int], str],
) -> list[str]:
    """Refuse a code that stands apart from its row of `values`; warn of one that only recurs."""
    codes = [code for code in CODES if code not in real_values]
    warnings = []
    for row in np.flatnonzero(np.fmin.reduce(values, axis=1) <= max(codes, default=-np.inf)):
        coded = np.isin(values[row], codes)
        if not coded.any():
            continue
        rest = values[row][~coded & ~np.isnan(values[row])]
        for code in np.unique(values[row][coded]):
            holders = np.flatnonzero(values[row] == code)
            advice = (
                f"If it means missing, set {section}.missing_codes: [{code:g}]. If it is a "
                f"measurement, set {section}.real_values: [{code:g}]."
            )
            where = f"{place(int(row), int(holders[0]))}: {code:g} occurs {len(holders):,} time(s)"
            if len(rest) and _stands_apart(code, rest):
                raise InputError(
                    f"{where}, apart from the other values, which run from {rest.min():g} to "
                    f"{rest.max():g}. {advice}"
                )
            if len(holders) >= 5 and len(np.unique(rest)) > 0.9 * len(rest) > 0:
                warnings.append(f"{where} among values that hardly repeat. {advice}")
    return warnings


def _stands_apart(code: float, rest: np.ndarray) -> bool:
    """Other codes, such as -1 for "do not know", must not hide it, so the bulk counts too."""
    few = len(rest) < 30  # few values leave wide gaps
    negatives = np.unique(rest[rest < 0])
    if len(negatives) <= (0 if few else 2) and np.isin(negatives, range(-8, 0)).all():
        return bool((rest >= 0).any())
    low, high = np.quantile(rest, [0.05, 0.95])
    far_from_bulk = not few and low - code > 1.5 * (high - low) > 0
    return bool(far_from_bulk or rest.min() - code > rest.std() * (4 if few else 2))
