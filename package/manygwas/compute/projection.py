"""Covariates as an orthonormal basis, and least-squares residuals on any subset of the samples.

Matrices hold one covariate or trait a row. The intercept is handled by centring and is never
a row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from manygwas.errors import InputError

# Values that differ by less than this share of their size differ by rounding alone.
ROUNDING = 5e-14
# A covariate is collinear when the earlier ones leave less than this share of its length.
COLLINEAR = 1e-9
# Covariates explain a variant when they leave less than this share of its sum of squares.
COLLINEAR_SHARE = 1e-10
# A subset reuses the cohort's basis while it keeps this share of each direction's squared length.
MIN_SHARE = 0.01


def orthonormal_basis(design: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A centred basis of the rows, and for each row 'kept', 'constant' or 'collinear'."""
    size = np.abs(design).max(axis=1, keepdims=True, initial=0.0)
    centred = np.ldexp(design, -np.frexp(size)[1])  # exact, and safe from overflow
    for _ in range(2):  # the second pass removes what a huge mean's rounding left
        centred -= centred.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.square(centred).mean(axis=1))
    varying = np.flatnonzero(spread > ROUNDING)
    verdicts = ["constant"] * len(design)
    if not len(varying):
        return np.zeros((0, design.shape[1])), verdicts

    # QR shrinks the problem to covariates x covariates. Gram-Schmidt in the user's order then
    # drops the later of two collinear covariates, so that the report can name it.
    frame, small = np.linalg.qr((centred[varying] / spread[varying, None]).T)
    small /= np.sqrt(design.shape[1])
    directions = np.zeros((0, len(small)))
    noise = 0.0
    for row, column in zip(varying, small.T, strict=True):
        for _ in range(2):
            column = column - (directions @ column) @ directions
        length = float(np.linalg.norm(column))
        own_noise = ROUNDING / 10 / spread[row]
        if length > max(COLLINEAR, noise, own_noise):
            directions = np.vstack([directions, column / length])
            verdicts[row], noise = "kept", max(noise, min(own_noise, 1e-5))
        else:
            verdicts[row] = "collinear"
    basis = directions @ frame.T
    return basis - basis.mean(axis=1, keepdims=True), verdicts


@dataclass(frozen=True)
class Projection:
    """Removes the covariates from vectors that exist on the `present` samples only."""

    present: np.ndarray  # (samples,) bool
    shared: bool  # whether `basis` is the cohort's, or this subset's own with zeros elsewhere
    basis: np.ndarray  # (covariates, samples)
    whitening: np.ndarray  # (rank, covariates): makes the centred basis orthonormal on the subset

    @property
    def samples(self) -> int:
        return int(np.count_nonzero(self.present))

    @property
    def df(self) -> int:
        """Degrees of freedom left after the intercept, the covariates and one variant."""
        return self.samples - len(self.whitening) - 2

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Rows with mean 0 over the present samples, and 0 at the others."""
        samples = self.samples
        if samples == len(self.present):
            return values - values.mean(axis=1, keepdims=True)
        values = np.where(self.present, values, 0.0)
        values -= values.sum(axis=1, keepdims=True) / samples
        return np.multiply(values, self.present, out=values)

    def coordinates(self, centred: np.ndarray) -> np.ndarray:
        return centred @ self.basis.T @ self.whitening.T

    def residuals(self, centred: np.ndarray) -> np.ndarray:
        """Residuals of centred rows. A second call removes what the first one's rounding left."""
        return self.centre(centred - self.coordinates(centred) @ self.whitening @ self.basis)

    def variant_residuals(self, dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of dosages (variants, samples), with their sums of squares, NaN if collinear."""
        called = ~np.isnan(dosages) & self.present
        dosages = np.where(called, dosages, 0.0)
        mean = dosages.sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
        centred = np.where(called, dosages - mean, 0.0)
        residuals = self.residuals(self.residuals(centred))
        genotype_ss = np.square(residuals).sum(axis=1)
        collinear = genotype_ss <= COLLINEAR_SHARE * np.square(centred).sum(axis=1)
        return residuals, np.where(collinear, np.nan, genotype_ss)


@dataclass(frozen=True)
class Covariates:
    design: np.ndarray  # (covariates, samples), of full rank; NaN is a variant's missing call
    basis: np.ndarray  # the same shape

    @staticmethod
    def of(design: np.ndarray, names: Sequence[str]) -> tuple["Covariates", list[str]]:
        """Also gives the verdict on each row, as `orthonormal_basis` does."""
        given, design = design, _imputed(design)
        basis, verdicts = orthonormal_basis(design)
        ordinary = np.square(basis).sum(axis=0) < 0.99
        if "collinear" in verdicts and 2 < ordinary.sum() < len(ordinary):
            # One absurd value can swamp the rest, and a trait without that sample needs them.
            for row, name in enumerate(names):
                others = np.abs(design[row, ordinary]).max()
                extreme = np.abs(design[row]).max()
                if extreme > 1e6 * others > 0:
                    raise InputError(
                        f"Covariate '{name}' has a value of size {extreme:g}, where the others "
                        f"reach {others:g}. Correct it, or add it to covariates.missing_codes."
                    )
        return Covariates(given[np.array(verdicts, str) == "kept"], basis), verdicts

    @property
    def frame(self) -> np.ndarray:
        """The basis, below a row for the intercept."""
        samples = self.basis.shape[1]
        return np.vstack([np.full(samples, samples**-0.5), self.basis])

    @property
    def filled(self) -> "Covariates":
        """With a variant's missing calls at the cohort's mean, for every subset alike."""
        return Covariates(_imputed(self.design), self.basis)

    def on(self, present: np.ndarray) -> Projection:
        """The projection on a subset, which may have lost a level, a sex or most samples."""
        return self._recent(np.packbits(present).tobytes())

    @cached_property
    def _recent(self) -> Callable[[bytes], Projection]:
        return lru_cache(maxsize=4)(self._project)

    def _project(self, bits: bytes) -> Projection:
        present = np.unpackbits(np.frombuffer(bits, np.uint8), count=self.basis.shape[1]).view(bool)
        absent = np.flatnonzero(~present)
        if not len(absent):
            return Projection(present, True, self.basis, np.eye(len(self.basis)))
        if 2 * len(absent) <= len(present) and not self._has_gaps:
            whitening = self._whitening(present, absent)
            if whitening is not None:
                return Projection(present, True, self.basis, whitening)
        own = orthonormal_basis(_imputed(self.design[:, present]))[0]
        basis = np.zeros_like(self.basis)
        basis[: len(own), present] = own
        return Projection(present, False, basis, np.eye(len(own), len(basis)))

    @cached_property
    def _has_gaps(self) -> bool:
        """Each subset fills them with its own mean, and so needs its own basis."""
        return bool(np.isnan(self.design).any())

    def _whitening(self, present: np.ndarray, absent: np.ndarray) -> np.ndarray | None:
        """Found from the absent samples alone; None if the cohort's basis suits the subset ill."""
        lost = self.basis[:, absent]
        sums = lost.sum(axis=1)
        gram = np.eye(len(lost)) - lost @ lost.T - np.outer(sums, sums) / present.sum()
        shares, directions = np.linalg.eigh(gram)
        weak = shares < MIN_SHARE
        if weak.any():  # harmless if those directions are gone altogether, as an absent level is
            remains = (directions[:, weak].T @ self.basis)[:, present]
            if remains.var(axis=1).max() * remains.shape[1] > 1e-25:
                return None
        return (directions[:, ~weak] / np.sqrt(shares[~weak])).T


def _imputed(design: np.ndarray) -> np.ndarray:
    gaps = np.isnan(design)
    mean = np.nansum(design, axis=1, keepdims=True) / (~gaps).sum(axis=1, keepdims=True).clip(1)
    return np.where(gaps, mean, design)
