"""Which windows are significant across a study, and what that asks of a single test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.optimize import brentq

from manygwas.analyses.cis.parts import table_of
from manygwas.analyses.cis.window_p import GRID
from manygwas.compute.statistics import false_discovery_rates
from manygwas.kernels.tails import interpolate

CUTS = np.linspace(0.05, 0.95, 19)
MIN_WINDOWS = 100  # fewer say too little about the share of nulls


@dataclass(frozen=True)
class Discoveries:
    """By Storey's q."""

    fdr: float
    null_share: float
    significant: int
    threshold: float  # the p that parts the significant windows from the others
    signal_threshold: float  # the p that a further signal in one of them must reach

    @staticmethod
    def of(p: np.ndarray, fdr: float) -> "Discoveries":
        """The thresholds are tensorQTL's, but never below Bonferroni's, which any window would
        pass; and a further signal's is at most the rate itself."""
        p = p[~np.isnan(p)]
        share, least = null_share(p), fdr / max(1, len(p))
        passes = share * false_discovery_rates(p) <= fdr
        last = float(p[passes].max(initial=0))
        between = (last + p[~passes].min()) / 2 if passes.any() and not passes.all() else last
        signal = min(max(last, least), fdr)
        return Discoveries(fdr, share, int(passes.sum()), float(max(between, least)), signal)

    def nominal_thresholds(self, units: pa.Table) -> np.ndarray:
        """For each trait, the p of a single test that gives its window the `threshold`."""
        p, clusters = units["permutation_p"].to_numpy(), units["cluster"].to_numpy()
        if not len(leads := np.flatnonzero(~np.isnan(p))):
            return p
        curves = np.stack(units["curve"].take(leads).to_numpy()).astype(np.float64)
        wanted = np.full((len(leads), 1), -np.log10(self.threshold))
        found = interpolate(wanted, curves, np.broadcast_to(GRID, curves.shape))[:, 0]
        # So that the steps of the grid cannot put the best variant on the wrong side.
        best = units["best_neg_log10_p"].to_numpy()[leads]
        passes = p[leads] <= self.threshold
        found = np.where(passes, np.minimum(found, best - 1e-5), np.maximum(found, best + 1e-5))
        by_cluster = np.full(clusters[-1] - clusters[0] + 1, np.nan)
        by_cluster[clusters[leads] - clusters[0]] = 10 ** -found.clip(0)
        return by_cluster[clusters - clusters[0]]


def window_p_values(stems: list[Path]) -> np.ndarray:
    """Of the planned traits, from the shards' parts."""
    tables = (pq.read_table(table_of(stem, "units"), columns=["permutation_p"]) for stem in stems)
    return np.hstack([table[0].to_numpy() for table in tables])


def null_share(p: np.ndarray) -> float:
    """Storey and Tibshirani's (2003), as the qvalue package has it: the share of p values beyond
    each cut, smoothed by a cubic spline of 3 degrees of freedom, at the last cut.

    That can be 0 or less where nearly all windows have an effect, so it is held to at least half
    of what the middle cut gives.
    """
    if len(p) < MIN_WINDOWS:
        return 1.0
    shares = np.array([np.mean(p >= cut) for cut in CUTS]) / (1 - CUTS)
    bends, inner = np.diff(np.eye(len(CUTS)), 2, axis=0), len(CUTS) - 2
    overlaps = (4 * np.eye(inner) + np.eye(inner, k=1) + np.eye(inner, k=-1)) / 6
    roughness, shapes = np.linalg.eigh(bends.T @ np.linalg.solve(overlaps, bends))
    stiffness = brentq(lambda one: np.sum(1 / (1 + one * roughness)) - 3, 1, 1e6)
    smoothed = shapes[-1] @ (shapes.T @ shares / (1 + stiffness * roughness))
    return float(min(max(smoothed, (np.count_nonzero(p >= 0.5) + 1) / len(p)), 1))
