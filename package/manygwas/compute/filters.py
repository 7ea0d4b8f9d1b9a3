"""Which variants each trait tests, on its own samples, and which results are kept."""

from dataclasses import dataclass
from enum import IntEnum

# Tiles hold their numbers, so a new one goes last.
METHODS: tuple[str, ...] = ("least-squares", "mixed-exact", "mixed-ratio")
METHODS += ("score", "saddlepoint", "firth", "score-uncorrected", "mixed-refit")
SADDLEPOINT = METHODS.index("saddlepoint")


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


@dataclass(frozen=True)
class Keep:
    """Which results are stored."""

    store: str = "full"
    hit_p: float = 5e-8
    top_k: int = 0
    methods: bool = False  # whether each test names its method, as where not all are least squares

    @property
    def selection(self) -> list[float]:
        return [self.hit_p, self.top_k]
