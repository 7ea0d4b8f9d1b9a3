"""Reading which samples are the cases of a binary trait."""

from collections.abc import Callable

import numpy as np

from manygwas.errors import InputError


def as_cases(values: np.ndarray, place: Callable[[int], str]) -> str:
    """Recode a trait in place, with 1 for a case, and give its coding."""
    other = np.flatnonzero(~np.isin(values, (0, 1, 2)) & ~np.isnan(values))
    if len(other):
        raise InputError(
            f"{place(int(other[0]))}: {values[other[0]]:g} is no code of a binary trait. "
            "Code controls and cases as 0 and 1, or as 1 and 2; or add the value to "
            "phenotypes.missing_codes, or take the trait out of phenotypes.binary."
        )
    twos = np.flatnonzero(values == 2)
    if len(twos) and (values == 0).any():
        raise InputError(
            f"{place(int(twos[0]))}: a binary trait holds both 0 and 2. Code controls "
            "and cases as 0 and 1, or as 1 and 2. If 0 means missing, as in PLINK, replace it "
            "with NA, or set phenotypes.missing_codes: [0] if it does in every trait."
        )
    values -= bool(len(twos))
    return "1/2" if len(twos) else "0/1"
