"""The traits' principal components, on which the joint test of all traits is built.

The components are uncorrelated, so the share of a variant that all traits explain together is the
sum of its squared correlations with them. They are scanned like any other traits, and however
strongly the traits are correlated, no inverse magnifies a rounding error. That test assumes normal
traits on the same samples, so the traits are first made so, tier by tier.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.analyses.prepare.panel_writer import record_of
from manygwas.analyses.prepare.prepared import PreparedCohort, start_matrix
from manygwas.analyses.prepare.records import PanelRecord
from manygwas.analyses.prepare.tiers import tiers
from manygwas.compute.panel import Dither, build_panel, panel_traits
from manygwas.compute.projection import Covariates, Projection
from manygwas.errors import InputError
from manygwas.kernels.tails import NORMAL_SIGMAS, departs_from_normal
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress

MAX_SIZE = 20_000
# A direction with less variance than this, where a trait has 1, is collinear.
MIN_VARIANCE = 1e-9
ROUNDS = 4  # of ranking and projecting, each of which undoes a little of the other
# Of the variance of the samples' squared lengths, over that of normal traits'.
MAX_SPREAD = 1.25
LEADING = 512  # the most components of earlier tiers that a tier is freed of


@dataclass(frozen=True)
class Tier:
    projection: Projection
    components: np.ndarray  # (rank, samples), orthonormal, and 0 outside the tier's samples
    variances: np.ndarray  # of all the directions that are not collinear


def add_components(
    prepared: PreparedCohort,
    read: Callable[[np.ndarray], np.ndarray],
    covariates: Covariates,
    dither: Dither,
    traits: np.ndarray,
    numbers: list[int],
    panels: dict[int, PanelRecord],
) -> dict[str, Any]:
    """Append the panels of the joint test of these traits, whose residuals `read` gives.
    `numbers` are all traits'."""
    first = len(numbers)  # its components count on from them
    size, samples = covariates.basis.shape
    if min(len(traits), samples) > MAX_SIZE:
        raise InputError(
            f"scan.multivariate takes at most {MAX_SIZE:,} traits, unless there are at most "
            f"that many samples. This run has {len(traits):,}: select some, or turn it off."
        )
    key = [[panel.key for panel in panels.values()], numbers]
    masks = (np.isnan(read(traits[run])) for run in _runs(len(traits), samples))
    bits = np.vstack([np.packbits(~absent, axis=1) for absent in masks])
    found, progress = list[Tier](), Progress("traits added to the joint test", len(traits))
    for members in (groups := tiers(bits, samples)):
        present = np.unpackbits(np.bitwise_or.reduce(bits[members]), count=samples).view(bool)
        rows = _in_a_file(prepared.folder, (len(members), samples))
        for row, trait in zip(rows, traits[members], strict=True):
            row[:] = _normal_scores(read(trait[None]), covariates, dither)
            progress.advance(1)
        found.append(_tier(rows, covariates.on(present), found, len(groups) == 1))

    about, width = [], panel_traits(samples, size, complete=True)
    with prepared.components.open("wb") as stream:
        start_matrix(stream, samples, sum(len(tier.components) for tier in found))
        for tier in (tier for tier in found if len(tier.components)):
            about.append({"rank": 0, "samples": tier.projection.samples, "df": tier.projection.df})
            for top in range(0, len(tier.components), width):
                values = np.where(
                    tier.projection.present, tier.components[top : top + width], np.nan
                )
                panel = build_panel(values, first, covariates, dither, joint=len(about))
                stream.write(values.data)
                first += len(values)
                if panel is not None:
                    number = max(panels) + 1
                    panel.save(prepared.panel(number))
                    own = digest_of([key, number])
                    panels[number] = record_of(panel, own, "least-squares", samples)
                    about[-1]["rank"] += len(panel.traits)
    return {
        "traits": len(traits),
        "independent": sum(len(tier.variances) for tier in found),
        "rank": sum(tier["rank"] for tier in about),
        "df": samples - size - 2,
        "tiers": about,
    }


def _in_a_file(folder: Path, shape: tuple[int, int]) -> np.ndarray:
    """Which the system keeps in memory only if there is room."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.float64, "w+", shape=shape)


def _normal_scores(row: np.ndarray, covariates: Covariates, dither: Dither) -> np.ndarray:
    """Residuals of unit length, and 0 where missing. If not normal, they go by their ranks."""
    from scipy.special import ndtri

    present, row = ~np.isnan(row[0]), np.nan_to_num(row)
    count = int(present.sum())
    for _ in range(ROUNDS):
        if not departs_from_normal(row, count)[0]:
            break
        # Seeded noise breaks the ties, or a trait with few values would stay as it is.
        order = np.lexsort((dither.traits[present], row[0, present].astype(np.float32)))
        row[0, np.flatnonzero(present)[order]] = ndtri(_evenly(count))
        row = covariates.on(present).residuals(row)
    return row[0] / np.linalg.norm(row)


def _tier(rows: np.ndarray, projection: Projection, earlier: list[Tier], is_alone: bool) -> Tier:
    """It takes the place of `rows`."""
    df, present = projection.df, projection.present
    if room := min(LEADING, df // 4) * bool(earlier):
        leading = np.vstack([tier.components[:room] for tier in earlier])
        sizes = np.concatenate([tier.variances[: len(tier.components[:room])] for tier in earlier])
        leading = projection.residuals(projection.centre(leading[np.argsort(-sizes)[:room]]))
        frame, _ = _whitened(leading, room)
        for run in _runs(*rows.shape):
            rows[run] -= rows[run] @ frame.T @ frame
    # With as many directions as samples, any variant would be explained in full.
    half = max(1, df // 2)
    rows, variances = _whitened(rows, half, int(0.9 * df) if is_alone else half)
    for _ in range(ROUNDS):
        if (weights := _to_normal_lengths(rows, present, df + 1)) is None:
            break
        for run in _runs(*rows.shape):
            rows[run] = projection.residuals(projection.centre(rows[run] * weights))
        rows, _ = _whitened(rows, len(rows))
    return Tier(projection, rows, variances)


def _whitened(rows: np.ndarray, fewer: int, most: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """In place: all principal components if there are at `most` so many, or else `fewer`. Also
    gives the variances of all."""
    by_sample = len(rows) > rows.shape[1]  # whichever cross product is the smaller
    variances, directions = np.linalg.eigh(rows.T @ rows if by_sample else rows @ rows.T)
    variances = variances[::-1][variances[::-1] > MIN_VARIANCE]
    rank = len(variances) if len(variances) <= most else min(fewer, len(variances))
    directions = directions[:, ::-1][:, :rank].T
    if by_sample:
        rows[:rank] = directions
    else:
        directions = directions / np.sqrt(variances[:rank, None])
        for run in _runs(*rows.shape[::-1]):
            rows[:rank, run] = directions @ rows[:, run]
    return rows[:rank], variances


def _to_normal_lengths(rows: np.ndarray, present: np.ndarray, free: int) -> np.ndarray | None:
    """What to multiply each sample by, if some stand out in all components at once, as a failed
    assay does. Under normal traits a sample's squared length has a beta distribution."""
    from scipy.special import betainccinv, betaincinv

    count, shape = int(present.sum()), (len(rows) / 2, (free - len(rows)) / 2)
    if min(shape) <= 0:
        return None
    lengths = np.einsum("ij,ij->j", rows, rows)[present] * (count / free)
    normal = betaincinv(*shape, _evenly(count))
    chance = 1 + NORMAL_SIGMAS * np.sqrt((2 + 12 / len(rows)) / count)
    is_wide = lengths.var() > max(MAX_SPREAD, chance) * normal.var()
    if not is_wide and lengths.max() <= betainccinv(*shape, 1e-4 / count):
        return None
    weights = np.zeros(len(present))
    weights[present] = np.sqrt(normal[lengths.argsort().argsort()] / lengths.clip(1e-12))
    return weights


def _evenly(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _runs(rows: int, width: int) -> Iterator[slice]:
    """Of tens of megabytes."""
    height = max(1, 2**22 // max(1, width))
    return (slice(top, top + height) for top in range(0, rows, height))
