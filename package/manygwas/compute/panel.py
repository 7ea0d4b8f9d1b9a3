"""A panel: up to 512 traits in fixed point, with every constant that their tests need.

Whatever takes a floating-point sum is computed here, once, and saved. A shard rebuilds the
integers by elementwise arithmetic alone, so every machine scans with the same bits.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import BinaryIO

import numpy as np

from manygwas.compute.projection import Covariates, Projection
from manygwas.compute.residuals import HANDFUL, TESTED, Checks, Residuals, residualise
from manygwas.kernels import tails
from manygwas.kernels.grids import COORDINATE_GRID, CORRELATION_GRID, LEAK_GRID, WHITENING_GRID

MAX_TRAITS = 512
# Two signed limbs then reach 6 standard deviations; values beyond go in a side product.
STEPS_PER_SD = 5440
# With few samples rounding also disturbs the residual variance, and a third limb costs little.
SMALL_DF = 1024
BASIS_LIMBS = 3
BASIS_STEPS = 127 * 256**2
# Hoeffding's bound on a rounding error beyond this many standard deviations is 5e-18.
SIGMAS = 9
# The relative error allowed in each sum of squares before a test is recomputed in float64.
SS_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Dither:
    """Seeded noise that makes rounding errors independent, with mean zero.

    A sample's noise follows its place in the genotype file and is the same for all traits, so
    neither other traits nor other samples affect how a value is rounded.
    """

    traits: np.ndarray  # (samples,), uniform on [0, 1)
    seed: int

    @staticmethod
    def of(seed: int, positions: np.ndarray) -> "Dither":
        return Dither(uniform(seed, 0, int(positions.max()) + 1)[positions], seed)

    def round_traits(self, residuals: np.ndarray, steps: np.ndarray) -> np.ndarray:
        scaled = residuals * steps[:, None]
        scaled += self.traits
        return np.floor(scaled, out=scaled)

    def round_basis(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Integers, and the value of one step in each row."""
        step = basis_steps(basis)
        scaled = basis / np.where(step > 0, step, 1)[:, None]
        return np.floor(scaled + self.rows(*basis.shape)).astype(np.int32), step

    def rows(self, count: int, samples: int) -> np.ndarray:
        """Noise for the rows of a basis, each with its own."""
        return uniform(self.seed, 1, count * samples).reshape(count, samples)


def basis_steps(basis: np.ndarray) -> np.ndarray:
    return np.maximum(basis.max(axis=1), -basis.min(axis=1)) / BASIS_STEPS


def uniform(seed: int, stream: int, size: int) -> np.ndarray:
    # NumPy promises that a bit generator's raw stream never changes; its methods may.
    bits = np.random.PCG64([seed, stream]).random_raw(size)
    return (bits >> np.uint64(40)) * 2.0**-24


@dataclass(frozen=True)
class Panel:
    # By trait:
    traits: np.ndarray  # its row in the cohort's residuals
    pattern: np.ndarray  # which set of missing samples it has
    scale: np.ndarray  # its residual standard deviation
    steps: np.ndarray  # integer steps in one standard deviation
    total: np.ndarray  # the sum of its integers
    trait_ss: np.ndarray  # their sum of squares, free of covariates
    leak: np.ndarray  # (traits, covariates): their coordinates in the pattern's basis
    least_class: np.ndarray  # of the variants whose tests need the saddlepoint; infinite if none do
    targets: np.ndarray  # (traits, steps): values of t, from 0
    # By trait that is `skewed`, and class of variant: the t that has each target's p in truth.
    cuts: np.ndarray
    # By pattern:
    samples: np.ndarray
    df: np.ndarray
    shared: np.ndarray  # whether it uses the cohort's basis, less its absent samples
    whitening: np.ndarray  # (patterns, covariates, covariates)
    basis_step: np.ndarray  # (patterns, covariates)
    min_unexplained: np.ndarray  # below this share, the rounded basis is too coarse
    own_bases: np.ndarray  # (covariates, samples of the patterns that do not share), side by side
    joint: int  # from 1, the tier of the joint test whose components it holds; or else 0

    def save(self, path: Path | BinaryIO) -> None:
        np.savez(path, **{field.name: getattr(self, field.name) for field in fields(self)})

    @staticmethod
    def load(path: Path) -> "Panel":
        with np.load(path) as arrays:
            return Panel(**arrays)

    @staticmethod
    def count_traits(path: Path) -> int:
        """Without reading their values."""
        with np.load(path) as arrays:
            return len(arrays["traits"])

    @property
    def skewed(self) -> np.ndarray:
        """By trait: whether its tails, of either side, are too long for Student's p."""
        return np.isfinite(self.least_class)

    @property
    def min_residual_ss(self) -> np.ndarray:
        """By trait, in squared steps: below this, rounding is too much of what a variant leaves."""
        return (SIGMAS / 2 / SS_TOLERANCE) ** 2 + self.samples[self.pattern] / SS_TOLERANCE


def panel_traits(samples: int, covariates: int, complete: bool) -> int:
    """How many traits a panel takes, so that its arrays stay within a few hundred megabytes."""
    limit = min(MAX_TRAITS, 2**26 // samples)
    if not complete:  # each trait may bring a basis of its own
        limit = min(limit, 8192 // (covariates + 1), 2**28 // (samples * (covariates + 1)))
    return max(1, limit)


class PanelBuilder:
    """Takes a panel's traits a few at a time, so that they need never be in memory together."""

    def __init__(
        self, covariates: Covariates, dither: Dither, fine: bool = False, with_tails: bool = True
    ) -> None:
        """With `fine`, as for binary traits' scores, each gets a third limb and no tails."""
        self.covariates, self.dither, self.fine = covariates, dither, fine
        self.with_tails = with_tails and not fine
        self._by_trait: list[dict[str, np.ndarray]] = []
        self._by_pattern: list[dict[str, np.ndarray]] = []
        self._pattern_of: dict[bytes, int] = {}
        self._own_bases = [np.zeros((len(covariates.basis), 0), np.int32)]
        self._shared_step = basis_steps(covariates.basis)

    def add(self, values: np.ndarray, first_trait: int, handful: int = HANDFUL) -> Checks:
        """Turn `values` (traits, samples) into standardised residuals, in place.

        A trait that cannot be tested becomes NaN and is left out of the panel.
        """
        checks = Checks.empty(len(values))
        for batch in residualise(values, self.covariates, checks, handful):
            pattern = self._pattern(batch.projection)
            constants = _trait_constants(batch, pattern, self.dither, self.fine)
            constants |= _tail_constants(batch, self.with_tails)
            self._by_trait.append(constants | {"traits": first_trait + batch.traits})
            np.copyto(batch.values, np.nan, where=~batch.projection.present)
            values[batch.traits] = batch.values
        values[checks.status != TESTED] = np.nan
        return checks

    def finish(self, joint: int = 0) -> Panel | None:
        by_trait, by_pattern = self._by_trait, self._by_pattern
        if not by_trait:
            return None
        columns = {name: np.concatenate([part[name] for part in by_trait]) for name in by_trait[0]}
        order = np.argsort(columns["traits"])
        skewed = columns["traits"][np.isfinite(columns["least_class"])]
        cuts = columns.pop("cuts")[np.argsort(skewed)]
        columns = {name: column[order] for name, column in columns.items()} | {"cuts": cuts}
        columns |= {name: np.stack([part[name] for part in by_pattern]) for name in by_pattern[0]}
        return Panel(**columns, own_bases=np.hstack(self._own_bases), joint=joint)

    def _pattern(self, projection: Projection) -> int:
        key = np.packbits(projection.present).tobytes()
        if key not in self._pattern_of:
            step = self._shared_step
            if not projection.shared:
                integers, step = self.dither.round_basis(projection.basis[:, projection.present])
                self._own_bases.append(integers)
            self._pattern_of[key] = len(self._by_pattern)
            self._by_pattern.append(_pattern_constants(projection, step))
        return self._pattern_of[key]


def build_panel(
    values: np.ndarray, first_trait: int, covariates: Covariates, dither: Dither, joint: int = 0
) -> Panel | None:
    """For traits that are in memory anyway. As `PanelBuilder.add`, it changes them in place."""
    builder = PanelBuilder(covariates, dither, with_tails=not joint)
    builder.add(values, first_trait)
    return builder.finish(joint)


def _trait_constants(
    batch: Residuals, pattern: int, dither: Dither, fine: bool
) -> dict[str, np.ndarray]:
    projection, count = batch.projection, len(batch.traits)
    steps = np.full(count, STEPS_PER_SD * (256.0 if fine or projection.df < SMALL_DF else 1.0))
    integers = dither.round_traits(batch.values, steps)
    total = integers.sum(axis=1)
    leak = np.zeros((count, len(projection.basis)))
    leak[:, : len(projection.whitening)] = projection.coordinates(projection.centre(integers))
    leak = np.round(leak / LEAK_GRID) * LEAK_GRID
    squares = np.einsum("ij,ij->i", integers, integers)
    return {
        "pattern": np.full(count, pattern),
        "scale": batch.scale,
        "steps": steps,
        "total": total,
        "trait_ss": squares - total**2 / projection.samples - np.square(leak).sum(axis=1),
        "leak": leak,
    }


def _tail_constants(batch: Residuals, wanted: bool) -> dict[str, np.ndarray]:
    projection, least = batch.projection, np.full(len(batch.traits), np.inf)
    scores = np.empty((0, tails.CLASSES + 1, len(tails.DEVIATES)))
    if wanted and (rows := tails.departs_from_normal(batch.values, projection.samples)).any():
        cumulants = tails.Cumulants.of(batch.values[rows].compress(projection.present, axis=1))
        scores, least[rows] = tails.quantiles(cumulants, projection.samples)
        scores = scores[np.isfinite(least[rows])]
    targets = tails.t_of_deviate(np.r_[0, tails.DEVIATES], projection.df)
    cuts = tails.t_of_score(np.pad(scores, ((0, 0), (0, 0), (1, 0))), projection.df)
    # In 32 bits, so that the last bits of a sum, which vary with the batch, change nothing.
    arrays = {"least_class": least, "targets": np.tile(targets, (len(least), 1)), "cuts": cuts}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _pattern_constants(projection: Projection, step: np.ndarray) -> dict[str, np.ndarray]:
    size = len(projection.basis)
    whitening = np.zeros((size, size))
    whitening[: len(projection.whitening)] = projection.whitening
    # The rows are orthogonal, so the longest gives the matrix's norm.
    gain = np.linalg.norm(whitening, axis=1).max(initial=0.0)
    rounding = gain * SIGMAS * step.max(initial=0.0) / 2
    snapping = np.sqrt(size) * (gain * CORRELATION_GRID + WHITENING_GRID + COORDINATE_GRID) / 2
    return {
        "samples": np.array(projection.samples),
        "df": np.array(projection.df),
        "shared": np.array(projection.shared),
        "whitening": np.round(whitening / WHITENING_GRID) * WHITENING_GRID,
        "basis_step": step,
        "min_unexplained": np.array(2 * (rounding + snapping) / SS_TOLERANCE),
    }
