"""What every genotype format provides."""

from dataclasses import dataclass

import numpy as np

from manygwas.errors import InputError

# Dosages of no known precision are kept to 2**-21, about that of a float32.
FLOAT_UNIT = 2**21


@dataclass(frozen=True)
class Block:
    """Genotypes as the integers that files hold them in."""

    codes: np.ndarray  # (variants, samples): int8 if unit is 1, else int32; negative if missing
    unit: int  # the code for one copy of the effect allele


def unit_of(dosages: np.ndarray) -> int:
    """1 for a matrix of hard calls, else the unit that keeps its fractions."""
    if dosages.dtype.kind == "f":
        rows = max(1, 2**22 // max(1, dosages.shape[1]))
        for start in range(0, len(dosages), rows):
            run = dosages[start : start + rows]
            if (run > np.floor(run)).any():
                return FLOAT_UNIT
    return 1


def encode_dosages(dosages: np.ndarray, unit: int, name: str, first_variant: int) -> Block:
    """A block from numbers (variants, samples) between 0 and 2; NaN, -1 and -9 are missing."""
    missing = np.isnan(dosages) | (dosages == -1) | (dosages == -9)
    wrong = ~missing & ((dosages < 0) | (dosages > 2))
    if wrong.any():
        variant, sample = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}: variant {first_variant + variant + 1} has the value "
            f"{dosages[variant, sample]}. Genotypes count copies of an allele, from 0 to 2, with "
            "NaN, -1 or -9 for a missing call."
        )
    codes = dosages if unit == 1 else np.rint(dosages.astype(np.float64) * unit)
    codes = np.where(missing, np.int8(-1), codes)
    return Block(np.ascontiguousarray(codes, np.int8 if unit == 1 else np.int32), unit)
