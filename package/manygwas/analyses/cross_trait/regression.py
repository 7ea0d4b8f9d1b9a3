"""Weighted straight lines from their five sums, and the block jackknife."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manygwas.compute.statistics import NORMAL, neg_log10_p

BLOCKS = 200
MIN_SNPS = BLOCKS
MIN_BLOCKS = 20  # that hold a SNP of a pair, where all pairs share their blocks
TOO_FEW, NOT_HERITABLE, OK = "too few SNPs", "h2 is not positive", "ok"
Row = dict[str, Any]  # of a table of results


@dataclass(frozen=True)
class Estimate:
    values: np.ndarray  # from all the data, and then with each block left out

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def se(self) -> float:
        return float(np.sqrt((len(self.values) - 2) * self.values[1:].var()))


def block_edges(size: int, blocks: int = BLOCKS) -> np.ndarray:
    """In floating point, as ldsc has them: rounding now and then moves one by a SNP."""
    return np.linspace(0, size, blocks + 1).astype(int)


def edges_among(marks: np.ndarray) -> np.ndarray:
    """Of blocks with equal numbers of the marked SNPs, as places among all."""
    packed = np.packbits(marks)
    words = np.pad(packed, (0, -len(packed) % 8)).reshape(-1, 8)
    ends = np.bitwise_count(words.view(np.uint64)).cumsum(dtype=int)
    ranks = block_edges(ends[-1])[1:-1]
    holders = np.searchsorted(ends, ranks, side="right")
    within = np.unpackbits(words[holders], axis=1).cumsum(axis=1, dtype=int)
    seen = within + (ends[holders, None] - within[:, -1:])
    return np.hstack([0, 64 * holders + (seen <= ranks[:, None]).sum(axis=1), len(marks)])


def line_terms(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(5, SNPs): the weights times 1, x, x^2, y and xy."""
    terms = np.empty((5, len(x)), x.dtype)
    terms[0] = weights
    for row, (earlier, factor) in enumerate(((0, x), (1, x), (0, y), (1, y)), 1):
        np.multiply(terms[earlier], factor, out=terms[row])
    return terms


def leaving_out(blocks: np.ndarray) -> np.ndarray:
    """From sums (..., blocks): their total, and then the total without each."""
    total = blocks.sum(axis=-1, keepdims=True)
    return np.concatenate([total, total - blocks], axis=-1)


def solve_line(sums: np.ndarray, intercept: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the intercept, which may be given."""
    ones, x, xx, y, xy = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        if intercept is not None:
            return (xy - intercept * x) / xx, np.full_like(x, intercept)
        slope = (ones * xy - x * y) / (ones * xx - x * x)
        return slope, (y - slope * x) / ones


@dataclass(frozen=True)
class Fit:
    slope: Estimate
    intercept: Estimate

    @staticmethod
    def of(blocks: np.ndarray, intercept: float | None = None) -> "Fit":
        """From the sums (5, blocks)."""
        return Fit(*map(Estimate, solve_line(leaving_out(blocks), intercept)))


def pair_row(both: Fit, first: Fit, second: Fit, free_intercept: bool = True) -> Row:
    """From the pair's fit, and each trait's on the same SNPs.

    rg stays unclipped. Its error is missing if an h2 fails to be positive without some block.
    """
    row: Row = {"gcov": both.slope.value, "gcov_se": both.slope.se}
    row["gcov_intercept"] = both.intercept.value
    row["gcov_intercept_se"] = both.intercept.se if free_intercept else None
    for number, own in enumerate((first, second), 1):
        row |= {f"h2_{number}": own.slope.value, f"intercept_{number}": own.intercept.value}
    if not (first.slope.value > 0 and second.slope.value > 0):
        return row | {"status": NOT_HERITABLE}
    with np.errstate(invalid="ignore", divide="ignore"):
        rg = Estimate(both.slope.values / np.sqrt(first.slope.values * second.slope.values))
        return row | {"rg": rg.value, "se": rg.se, "status": OK}


def two_sided(estimate: np.ndarray, se: np.ndarray) -> np.ndarray:
    """-log10 p. The floor is for a trait against itself, whose error is zero."""
    return neg_log10_p(estimate / np.maximum(se, 1e-9), NORMAL)
