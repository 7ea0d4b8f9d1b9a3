"""Variant filters, which each trait applies on its own samples."""

from dataclasses import dataclass
from enum import IntEnum


class Outcome(IntEnum):
    """What became of a variant for a trait: the first check it failed, in this order."""

    MAX_MISSING = 0
    MONOMORPHIC = 1
    MIN_MAC = 2
    MIN_MAF = 3
    MIN_INFO = 4
    COLLINEAR_WITH_COVARIATES = 5
    TESTED = 6


@dataclass(frozen=True)
class Filters:
    min_mac: float = 0
    min_maf: float = 0
    max_missing: float = 1
    min_info: float | None = None
