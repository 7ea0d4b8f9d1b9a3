"""Ancestry's share of the inflation: the directions along which both halves of the genome vary.

With D the excess covariance of genotypes between people and u such a direction, a trait y gets
(y'Du)^2 / u'Du from it. That is Nystrom's form, which is exact for a single axis of ancestry even
where u is a poor guess at it.
"""

from dataclasses import dataclass

import numpy as np

from manygwas.analyses.prepare.inflation.markers import PARTS, Markers
from manygwas.analyses.prepare.inflation.pairs import Pairs

DIRECTIONS = 40
# LD varies along the genome and ancestry does not, so the parts must agree to this many errors.
AGREEMENT = 3


def find_directions(markers: Markers, seed: int) -> np.ndarray:
    """Orthonormal (samples, directions), by subspace iteration on the finding half alone."""
    half = markers.finding
    count = max(2, min(DIRECTIONS, half.stop // 8, markers.df // 4))
    weights = np.random.default_rng(seed).standard_normal((half.stop, count), np.float32)
    vectors = orthonormal(markers.scores(weights, half))
    return orthonormal(markers.scores(markers.loadings(vectors, half), half))


@dataclass(frozen=True)
class Ancestry:
    images: np.ndarray  # (samples, parts, directions): Du, as each part of the genome has it
    excess: np.ndarray  # (parts, directions): u'Du
    trace: float  # of D, as far as these directions reach
    linkage: float  # how many times LD raises the variance of a mean over the markers

    @staticmethod
    def of(
        markers: Markers, directions: np.ndarray, loadings: np.ndarray, pairs: Pairs
    ) -> "Ancestry":
        """What `pairs` accounts for is left out. `loadings` are Z'directions."""
        count, related = directions.shape[1], markers.residuals(pairs.times(directions))
        by_part = [loadings[part].astype(float) for part in markers.parts]
        variances = np.array([one.T @ one / len(one) for one in by_part])
        excess = variances - directions.T @ related
        measured = len(loadings[markers.measuring])
        variants = min(measured, _effective_variants(variances))
        # Variance along the directions is taken from all others.
        usual = (markers.df - np.trace(excess.mean(axis=0))) / (markers.df - count)
        excess -= usual * np.eye(count)
        values, turn = np.linalg.eigh(excess.mean(axis=0))
        excess = np.einsum("ik,pij,jk->pk", turn, excess, turn, optimize=True)
        by_chance = (1 + (count**0.5 + 2) / variants**0.5) ** 2 - 1
        by_chance *= 1 + max(0, np.trace(directions.T @ related) / count)
        if covariates := markers.frame.shape[1] - 1:
            # Components that were computed from these very variants tie the two halves together.
            overlap = (count**0.5 + covariates**0.5) ** 2 / markers.split
            by_chance += overlap * markers.samples / variants / 2
        error = excess.std(axis=0, ddof=1) / PARTS**0.5
        real = (values > by_chance) & (values > AGREEMENT * error)
        turn, values = turn[:, real].astype(np.float32), values[real]

        images = np.empty((markers.samples, PARTS, len(values)), np.float32)
        expected = (related + np.float32(usual) * directions) @ turn
        for number, part in enumerate(markers.parts if real.any() else []):
            weights = loadings[part] @ turn / (part.stop - part.start)
            images[:, number] = markers.scores(weights, part) - expected
        total = np.square(images.sum(axis=1)).sum(axis=0, dtype=float)
        own = np.einsum("ipk,ipk->k", images, images, dtype=float)
        trace = ((total - own) / (PARTS * (PARTS - 1)) / values).sum()
        return Ancestry(images, excess[:, real], float(trace), measured / variants)

    def shares(self, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By trait: y'Dy and the variance of that estimate. `traits` is (traits, samples)."""
        values = self.excess.mean(axis=0)
        along = traits @ self.images.reshape(len(self.images), -1)
        along = along.reshape(len(traits), *self.excess.shape).astype(float)
        mean = along.mean(axis=1)
        # Only products between different parts count: a part's square holds its true signal.
        squares = np.square(mean) - along.var(axis=1, ddof=1) / PARTS
        ratio = (mean / values)[:, None]
        influence = (2 * ratio * along - np.square(ratio) * self.excess).sum(axis=2)
        return (squares / values).sum(axis=1), influence.var(axis=1, ddof=1) / PARTS

    def spread(self, present: np.ndarray) -> np.ndarray:
        """By trait: how much ancestry varies among its samples, against the whole cohort."""
        if present.all() or not self.excess.size:
            return np.ones(len(present))
        axes = (self.images.mean(axis=1) / np.sqrt(self.excess.mean(axis=0))).astype(np.float32)
        shares = present / present.sum(axis=1, keepdims=True, dtype=np.float32)
        squares = np.square(axes).sum(axis=1)
        return (shares @ squares - np.square(shares @ axes).sum(axis=1)) / squares.mean()


def _effective_variants(variances: np.ndarray) -> float:
    """How many unlinked variants would be as noisy, from (parts, directions, directions)."""
    own = variances.mean(axis=0).diagonal()
    noise = variances.var(axis=0, ddof=1) / np.outer(own, own)
    return PARTS / noise.mean()


def orthonormal(vectors: np.ndarray) -> np.ndarray:
    """A basis of the columns, less whatever they span by rounding alone."""
    unit = vectors / np.linalg.norm(vectors, axis=0).astype(float).clip(1e-30)
    squares, turn = np.linalg.eigh(unit.T @ unit)
    kept = squares > 1e-9 * squares.max(initial=0)
    return (unit @ (turn[:, kept] / np.sqrt(squares[kept]))).astype(np.float32)
