"""A region's LD on each trait's own samples, with the covariates projected out, in float64.

Many traits with the same samples share the matrix, which comes from exact integer products. Any
others multiply by the genotypes themselves, twice, and so need no matrix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.passes import Decoded, Packed, tiles
from manygwas.compute.backend import Backend
from manygwas.compute.projection import COLLINEAR_SHARE, Projection
from manygwas.kernels.ld import Left, covariances

MATRIX_BYTES = 2**30
COMPARED_CELLS = 2**23
SPREAD = 6  # members of a large set that are compared first


@dataclass(frozen=True)
class Weighting:
    """The samples' weights, and the intercept and covariates made orthonormal under them."""

    weights: np.ndarray
    rows: np.ndarray

    @staticmethod
    def of(weights: np.ndarray, frame: np.ndarray) -> "Weighting":
        frame = frame / np.linalg.norm(frame, axis=1, keepdims=True)
        sizes, directions = np.linalg.eigh((frame * weights) @ frame.T)
        kept = sizes > COLLINEAR_SHARE * sizes[-1]
        return Weighting(weights, (directions[:, kept] / np.sqrt(sizes[kept])).T @ frame)


@dataclass(frozen=True)
class Pattern:
    """The variants on some samples. A missing call takes their mean."""

    projection: Projection
    mean: Tensor
    scale: Tensor  # one over the length that the covariates leave, or 0 if they leave none
    weighting: Weighting | None = None

    def freed(self, values: np.ndarray) -> np.ndarray:
        """Rows without the covariates, times any weights."""
        if not (own := self.weighting):
            return self.projection.residuals(self.projection.centre(values))
        return (values - (values * own.weights) @ own.rows.T @ own.rows) * own.weights

    @staticmethod
    def of(calls: Calls, projection: Projection, backend: Backend, whole: Tensor) -> "Pattern":
        return _described(calls, projection, backend, whole)[0]


def cohort_sums(calls: Calls, basis: np.ndarray, backend: Backend) -> Tensor:
    """With these, a pattern that lacks few samples need only look at those."""
    return _sums(calls, basis, None, backend)


def _sums(calls: Calls, basis: np.ndarray, samples: np.ndarray | None, backend: Backend) -> Tensor:
    """(variants, 3, 1 + covariates): over these samples, of the calls and of the missing ones, with
    weights of 1 and then of the basis; and in the first place of the third, of the squares."""
    own = basis if samples is None else basis[:, samples]
    weights = backend.tensor(np.vstack([np.ones(own.shape[1]), own]).T)
    sums = weights.new_zeros(calls.variants, 3, weights.shape[1])
    for rows, columns, tile, gaps in tiles(calls, backend, samples):
        sums[rows, 0] += tile @ weights[columns]
        sums[rows, 2, 0] += tile.square_().sum(1)
        if gaps is not None:
            sums[rows, 1] += gaps @ weights[columns]
    return sums


def _described(
    calls: Calls, projection: Projection, backend: Backend, whole: Tensor
) -> tuple[Pattern, Tensor]:
    """Also gives each variant's coordinates along the covariates."""
    present, basis = projection.present, projection.basis
    if projection.shared:
        sums = whole - _sums(calls, basis, np.flatnonzero(~present), backend)
    else:
        sums = _sums(calls, basis, np.flatnonzero(present), backend)
    total = sums[:, 0, 0]
    mean = total / (projection.samples - sums[:, 1, 0]).clamp(min=1)
    called = backend.tensor(basis @ present) - sums[:, 1, 1:]
    along = (sums[:, 0, 1:] - mean[:, None] * called) @ backend.tensor(projection.whitening).T
    centred = sums[:, 2, 0] - total * mean
    left = centred - along.square().sum(1)
    scale = torch.where(left > COLLINEAR_SHARE * centred + 1e-9, left.rsqrt(), 0)
    return Pattern(projection, mean, scale), along


def directions(calls: Calls, variants: np.ndarray, projection: Projection) -> np.ndarray:
    """Of some, in increasing order: what the covariates leave, with a length of 1."""
    residuals, squares = projection.variant_residuals(calls.dosages(variants))
    return residuals / np.sqrt(squares)[:, None]


def wants_matrix(variants: int, samples: int, traits: int, patterns: int, unit: int) -> bool:
    """For the traits of one pattern, from rough times in nanoseconds for each variant. Without a
    matrix, all patterns share the passes over the genotypes."""
    matrix = variants * (10 + samples * (0.006 if unit == 1 else 0.06) + 15 + traits) + 4 * samples
    passes = samples * ((40 if unit == 1 else 400) / patterns + 2 * traits)
    return 8 * variants**2 <= MATRIX_BYTES and matrix < passes


class RegionLd:
    """Of some traits, which are known by their places in `patterns`."""

    def __init__(self, calls: Calls, backend: Backend, patterns: Sequence[Pattern]) -> None:
        self.calls, self.backend, self.patterns = calls, backend, patterns

    def correlations(self, residuals: np.ndarray, traits: Sequence[int]) -> Tensor:
        """(traits, variants). `residuals` (traits, samples) are free of covariates and 0 where
        absent, and these are their correlations if they have a length of 1."""
        mean, scale = self._constants(traits)
        return self._passes.over_samples(self.backend.tensor(residuals), mean) * scale

    def times(self, effects: Tensor, traits: Tensor) -> Tensor:
        """Each row of `effects` (traits, variants), times its trait's correlation matrix."""
        mean, scale = self._constants(places := traits.tolist())
        fitted = self.backend.host(self._passes.over_variants(scale.mul_(effects), mean))
        for pattern in {id(self.patterns[n]): self.patterns[n] for n in places}.values():
            own = [row for row, trait in enumerate(places) if self.patterns[trait] is pattern]
            fitted[own] = pattern.freed(fitted[own])
        return self.correlations(fitted, places)

    def purity(self, trait: int, members: np.ndarray, least: float) -> float:
        """The least |r| between these variants, or any that is below `least`."""
        members, lowest = np.sort(members), 1.0
        size = max(1, min(COMPARED_CELLS // self.calls.samples, 1024))
        parts = np.array_split(members, -(-len(members) // size))
        pairs = list(combinations_with_replacement(parts, 2)) * (len(members) > 1)
        spread = members[:: -(-len(members) // SPREAD)]
        for one, other in [(spread, spread)] * (len(members) > 2 * SPREAD) + pairs:
            if (lowest := min(lowest, float(self._between(trait, one, other).abs().min()))) < least:
                break
        return lowest

    def _between(self, trait: int, one: np.ndarray, other: np.ndarray) -> Tensor:
        both = [one] if other is one else [one, other]
        found = [directions(self.calls, some, self.patterns[trait].projection) for some in both]
        return self.backend.tensor(found[0]) @ self.backend.tensor(found[-1]).T

    @cached_property
    def _passes(self) -> Decoded | Packed:
        """Either may take the memory that a matrix would."""
        cells = self.calls.variants * self.calls.samples
        packed = cells // 4 <= MATRIX_BYTES and Packed.of(self.calls, self.backend)
        return packed or Decoded(self.calls, self.backend, holds=8 * cells <= MATRIX_BYTES)

    def _constants(self, traits: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Each is (traits, variants)."""
        own = [self.patterns[trait] for trait in traits]
        return torch.stack([one.mean for one in own]), torch.stack([one.scale for one in own])


class Matrix(RegionLd):
    """Of any number of traits with the same samples."""

    def __init__(
        self, calls: Calls, backend: Backend, projection: Projection, whole: Tensor, traits: int
    ) -> None:
        pattern, along = _described(calls, projection, backend, whole)
        super().__init__(calls, backend, [pattern] * traits)
        samples, present = projection.samples, projection.present
        self.matrix, total = along.new_empty(len(along), len(along)), pattern.mean * samples

        def blocks() -> Iterator[tuple[slice, Tensor, int]]:
            for rows, block in calls:
                if present.all():
                    yield rows, backend.tensor(block.signed), block.unit
                else:
                    codes = backend.tensor(block.codes.compress(present, 1))
                    yield rows, pad(codes, (0, -samples % 8)), block.unit

        for number, (rows, codes, unit) in enumerate(blocks(), 1):
            left = Left.of(codes, unit, total[rows], backend.product)
            for columns, others, unit in islice(blocks(), number):
                right = backend.product.genotypes(others, unit)
                tile = covariances(left, right, total[columns], samples)
                tile.addmm_(along[rows], along[columns].T, beta=1 / samples, alpha=-1)
                tile.mul_(pattern.scale[rows, None]).mul_(pattern.scale[columns])
                self.matrix[rows, columns], self.matrix[columns, rows] = tile, tile.T

    def times(self, effects: Tensor, traits: Tensor) -> Tensor:
        return effects @ self.matrix

    @cached_property
    def _passes(self) -> Decoded:
        """It makes only one."""
        return Decoded(self.calls, self.backend)

    def _between(self, trait: int, one: np.ndarray, other: np.ndarray) -> Tensor:
        return self.matrix[self.backend.tensor(one)[:, None], self.backend.tensor(other)]
