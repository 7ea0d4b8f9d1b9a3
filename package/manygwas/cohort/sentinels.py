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
            if len(rest) and (rest.min() >= 0 or rest.min() - code > _wide_gap(rest)):
                raise InputError(
                    f"{where}, apart from the other values, which run from {rest.min():g} to "
                    f"{rest.max():g}. {advice}"
                )
            if len(holders) >= 5 and len(np.unique(rest)) > 0.9 * len(rest) > 0:
                warnings.append(f"{where} among values that hardly repeat. {advice}")
    return warnings


def _wide_gap(values: np.ndarray) -> float:
    """More than separates a true minimum from the next value; few values leave wider gaps."""
    return float(values.std()) * (2 if len(values) >= 30 else 4)
