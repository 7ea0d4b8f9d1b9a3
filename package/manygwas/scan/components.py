"""The traits' principal components, on which the joint test of all traits is built.

The components are uncorrelated, so the share of a variant that all traits explain together is the
sum of its squared correlations with them. They are scanned like any other traits, and however
strongly the traits are correlated, no inverse magnifies a rounding error.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from manygwas.errors import InputError
from manygwas.scan.prepared import PreparedCohort

MAX_SIZE = 20_000
# A direction with less variance than this, where a trait has 1, is collinear.
MIN_VARIANCE = 1e-9
GENOME_WIDE_P = 5e-8


class Components:
    def __init__(self, cohort: PreparedCohort, traits: np.ndarray, samples: int, df: int) -> None:
        """`traits` are the tested ones, and `df` is that of a trait with no missing sample."""
        self.cohort, self.traits, self.samples = cohort, traits, samples
        if min(len(traits), samples) > MAX_SIZE:
            raise InputError(
                f"scan.multivariate takes at most {MAX_SIZE:,} traits, unless there are at most "
                f"that many samples. This run has {len(traits):,}: select some, or turn it off."
            )
        # Whichever cross product is the smaller has the same variances.
        self.by_sample = len(traits) > samples
        if self.by_sample:
            gram = np.zeros((samples, samples))
            for _, rows in self._runs():
                gram += rows.T @ rows
        else:
            gram = np.zeros((len(traits), len(traits)))
            for top, rows in self._runs():
                for left, others in self._runs(top.stop):
                    gram[top, left] = rows @ others.T
        variances, directions = np.linalg.eigh(gram)  # reads the lower triangle only
        self.variances = variances[::-1][variances[::-1] > MIN_VARIANCE]
        # With as many directions as samples, any variant would be explained in full.
        independent = len(self.variances)
        self.rank = independent if independent <= 0.9 * df else max(1, df // 2)
        self._directions = directions[:, ::-1][:, : self.rank].T

    def blocks(self, width: int) -> Iterator[np.ndarray]:
        """The components, as (components, samples)."""
        for start in range(0, self.rank, width):
            directions = self._directions[start : start + width]
            if self.by_sample:
                yield directions.copy()
            else:
                yield sum(directions[:, run] @ rows for run, rows in self._runs())  # type: ignore[misc]

    def report(self) -> dict[str, Any]:
        # Li and Ji (2005). Rounding keeps a variance of exactly 2 from counting as 1.999.
        variances = self.variances.round(6)
        effective = float((variances >= 1).sum() + (variances % 1).sum())
        return {
            "traits": len(self.traits),
            "independent": len(self.variances),
            "rank": self.rank,
            "effective_traits": round(effective, 2),
            "study_wide_p": GENOME_WIDE_P / effective,
        }

    def _runs(self, stop: int | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Residuals of unit length, with 0 where missing, a few hundred megabytes at a time."""
        height = max(1, 2**25 // self.samples)
        for start in range(0, stop or len(self.traits), height):
            rows = np.nan_to_num(
                self.cohort.read_residuals(self.traits[start : start + height]), copy=False
            )
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            yield slice(start, start + len(rows)), rows
