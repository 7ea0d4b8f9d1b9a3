"""Greedy clumping of every trait's hits on one chromosome, in one sweep that shares their LD."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Rounding must not part variants whose r2 is exactly the threshold, above all at r2 = 1.
R2_SLACK = 1e-9
UNKNOWN = -1


class PairwiseR2(Protocol):
    """Between hit variants, on demand."""

    def r2(self, variant: int, others: np.ndarray) -> np.ndarray: ...

    def release_before(self, variant: int) -> None:
        """No earlier variant will be asked for again."""


class Distance:
    """Without genotypes, all variants within a window count as linked."""

    def r2(self, variant: int, others: np.ndarray) -> np.ndarray:
        return np.ones(len(others))

    def release_before(self, variant: int) -> None:
        """It holds none."""


@dataclass(frozen=True)
class Hits:
    """Ordered by trait, then variant. Variants are numbered in order of position."""

    variant: np.ndarray
    trait: np.ndarray
    neg_log10_p: np.ndarray


@dataclass(frozen=True)
class Clumps:
    owner: np.ndarray  # for each hit, the hit that is its clump's index
    locus: np.ndarray  # for each variant, counted from 0 in order of position


def clump(
    hits: Hits,
    pos: np.ndarray,
    pairs: PairwiseR2,
    r2: float,
    window_bp: int,
    advance: Callable[[float], None] = lambda share: None,
) -> Clumps:
    sweep = _Sweep(pos, pairs, r2, window_bp)
    owner = np.empty(len(hits.variant), np.min_scalar_type(-len(hits.variant)))
    # No clump crosses a gap wider than the window, so the runs between gaps are independent.
    apart = (np.diff(hits.trait) != 0) | (hits.variant[1:] >= sweep.stop[hits.variant[:-1]])
    bounds = np.flatnonzero(np.r_[True, apart, True])
    for run in np.argsort(hits.variant[bounds[:-1]], kind="stable"):
        inside = slice(bounds[run], bounds[run + 1])
        owner[inside] = inside.start + sweep.clump(hits.variant[inside], hits.neg_log10_p[inside])
        advance((inside.stop - inside.start) / len(owner))
    return Clumps(owner, sweep.loci())


class _Sweep:
    def __init__(self, pos: np.ndarray, pairs: PairwiseR2, r2: float, window_bp: int) -> None:
        self.pos, self.pairs, self.least = pos, pairs, r2 * (1 - R2_SLACK)
        self.start = np.searchsorted(pos, pos - window_bp, "left")  # of each variant's window
        self.stop = np.searchsorted(pos, pos + window_bp, "right")
        self.known: dict[int, np.ndarray] = {}  # for an index variant, its window's verdicts
        self.is_index = np.zeros(len(pos), bool)
        self.reach = np.arange(len(pos))  # the last variant tied into one locus with each
        self.passed = 0

    def clump(self, variants: np.ndarray, neg_log10_p: np.ndarray) -> np.ndarray:
        """The place of each hit's index among these. Runs must come in order of their start."""
        self._advance(int(variants[0]))
        owner = np.full(len(variants), -1)
        firsts = np.searchsorted(variants, self.start[variants])
        stops = np.searchsorted(variants, self.stop[variants])
        for hit in np.argsort(-neg_log10_p, kind="stable").tolist():
            if owner[hit] >= 0:
                continue
            owner[hit], index = hit, int(variants[hit])
            free = firsts[hit] + np.flatnonzero(owner[firsts[hit] : stops[hit]] < 0)
            members = free[self._linked(index, variants[free])]
            owner[members] = hit
            first, last = self._tie(index, variants[members])
            if not self.is_index[index]:
                self._tie_to_other_indexes(index, first, last)
        return owner

    def loci(self) -> np.ndarray:
        tied = np.maximum.accumulate(self.reach)[:-1] >= np.arange(1, len(self.pos))
        return np.cumsum(np.r_[False, ~tied & (np.diff(self.pos) > 0)])

    def _advance(self, variant: int) -> None:
        for passed in range(self.passed, variant):
            self.known.pop(passed, None)
        self.passed = variant
        self.pairs.release_before(int(self.start[variant]))

    def _linked(self, index: int, others: np.ndarray) -> np.ndarray:
        if not len(others):
            return np.zeros(0, bool)
        if index not in self.known:
            self.known[index] = np.full(self.stop[index] - self.start[index], UNKNOWN, np.int8)
        verdicts, places = self.known[index], others - self.start[index]
        if (new := verdicts[places] == UNKNOWN).any():
            verdicts[places[new]] = self.pairs.r2(index, others[new]) >= self.least
        return verdicts[places] == 1

    def _tie(self, index: int, others: np.ndarray) -> tuple[int, int]:
        """`others` are in increasing order."""
        if not len(others):
            return index, index
        first, last = min(index, int(others[0])), max(index, int(others[-1]))
        self.reach[first] = max(self.reach[first], last)
        return first, last

    def _tie_to_other_indexes(self, index: int, first: int, last: int) -> None:
        start = self.start[index]
        others = start + np.flatnonzero(self.is_index[start : self.stop[index]])
        others = others[(others < first) | (others > last)]  # the rest overlap its clump anyway
        self._tie(index, others[self._linked(index, others)])
        self.is_index[index] = True
