"""Reading which samples are the cases of a binary trait."""

from collections.abc import Callable

import numpy as np

from manygwas.errors import InputError


def as_cases(values: np.ndarray, place: Callable[[int, int], str]) -> list[str]:
    """Recode (traits, samples) in place, with 1 for a case, and give each trait's coding."""
    codings = []
    for number, row in enumerate(values):
        other = np.flatnonzero(~np.isin(row, (0, 1, 2)) & ~np.isnan(row))
        if len(other):
            raise InputError(
                f"{place(number, int(other[0]))}: {row[other[0]]:g} is no code of a binary trait. "
                "Code controls and cases as 0 and 1, or as 1 and 2; or add the value to "
                "phenotypes.missing_codes, or take the trait out of phenotypes.binary."
            )
        twos = np.flatnonzero(row == 2)
        if len(twos) and (row == 0).any():
            raise InputError(
                f"{place(number, int(twos[0]))}: a binary trait holds both 0 and 2. Code controls "
                "and cases as 0 and 1, or as 1 and 2. If 0 means missing, as in PLINK, replace it "
                "with NA, or set phenotypes.missing_codes: [0] if it does in every trait."
            )
        row -= bool(len(twos))
        codings.append("1/2" if len(twos) else "0/1")
    return codings
