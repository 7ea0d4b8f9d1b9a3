"""The relatives' share of the inflation, from the pairs that a random sample of people are in.

Those people, the anchors, are compared with everyone. Each pair then counts for all the pairs that
it stands for, so the work is linear in the samples and scattered relatives are not missed.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from manygwas.analyses.prepare.inflation.markers import Markers
from manygwas.cohort.sparse_matrix import SparseMatrix
from manygwas.system.progress import Progress

# A direction along which genotypes vary this much more than usual is ancestry, and not a family.
BROAD = 8.0
# The unrelated pairs that pass the first half, for each anchor and marker.
FALSE_PAIRS = 0.002
# Pairs count down to where the second half still shows this share of what the first did.
REPLICATED = 0.2
CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Pairs:
    """A sparse symmetric matrix S. Each array has an entry for each pair."""

    first: np.ndarray
    second: np.ndarray
    relationship: np.ndarray  # twice the kinship
    chance: np.ndarray  # that one of the two was an anchor
    variance: float  # of one relationship's estimate

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """S vectors, both (samples, columns)."""
        total, values = np.zeros_like(vectors), self.relationship / self.chance
        for here, there in ((self.first, self.second), (self.second, self.first)):
            for column, vector in enumerate(vectors.T):
                total[:, column] += np.bincount(here, values * vector[there], len(vectors))
        return total

    def beside(self, known: SparseMatrix) -> tuple["Pairs", "Pairs"]:
        """With a model's own pairs in place of any estimates of them, and without those at all."""
        first, second, values = (known.pairs[name] for name in ("first", "second", "value"))
        size = len(known.diagonal)
        other = ~np.isin(self.first * size + self.second, first * size + second)
        rest = [x[other] for x in (self.first, self.second, self.relationship, self.chance)]
        own = first, second, values.astype(np.float32), np.ones(len(values), np.float32)
        whole = [np.hstack(both) for both in zip(rest, own, strict=True)]
        joined, left = (Pairs(a, b, c, d, self.variance) for a, b, c, d in (whole, rest))
        return joined, left

    def products(self, traits: np.ndarray) -> np.ndarray:
        """(traits, pairs), from (traits, samples)."""
        return 2 * traits.take(self.first, axis=1) * traits.take(self.second, axis=1)

    def shares(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By trait: y'Sy, its variance as an estimate, and its variance were relatives unalike."""
        squares, weights = np.square(products), np.square(self.relationship / self.chance)
        noise = weights * (1 - self.chance) + self.variance / self.chance
        return products @ (self.relationship / self.chance), squares @ noise, squares @ weights


def find_pairs(
    markers: Markers,
    directions: np.ndarray,
    loadings: np.ndarray,
    draws: np.ndarray,
    chances: np.ndarray,
) -> Pairs:
    """An anchor is a sample whose draw is below its chance. `loadings` are Z'directions."""
    broad, along = _broad(markers, directions, loadings)

    def rows(samples: np.ndarray, half: slice) -> np.ndarray:
        return markers.rows(samples, half) - broad[samples] @ along[half].T

    anchors, half = np.flatnonzero(draws < chances), markers.finding
    found = [np.zeros((2, 0), int)]
    limit = _limit(rows(np.argsort(draws)[:256], half), markers.samples)
    progress = Progress("pairs compared", len(anchors) * markers.samples)
    for some in np.split(anchors, range(2048, len(anchors), 2048)):
        own = rows(some, half) / (half.stop - half.start)
        scaled, correction = own * markers.scale[half], own @ along[half] - broad[some]
        for span, tile in markers.tiles(half):
            close = scaled @ tile.T
            close -= correction @ broad[span].T
            row, column = np.divmod(np.flatnonzero(close > limit), close.shape[1])
            found.append(np.sort([some[row], span.start + column], axis=0))
            progress.advance(close.size)
    first, second = np.unique(np.hstack(found), axis=1)
    first, second = first[first != second], second[first != second]

    def relationships(half: slice) -> np.ndarray:
        count, values = half.stop - half.start, (broad[first] * broad[second]).sum(axis=1)
        for top in range(0, len(first), height := CHUNK_VALUES // count):
            left, right = (rows(side[top : top + height], half) for side in (first, second))
            values[top : top + height] += np.einsum("ij,ij->i", left, right) / count
        return values

    # Unrelated pairs would add nothing on average, but each lets in a little of the true signal.
    seen, values = relationships(markers.finding), relationships(markers.measuring)
    order = np.argsort(-seen)
    kept = order[: np.argmax(np.r_[0, np.cumsum((values - REPLICATED * seen)[order])])]
    first, second, values = first[kept], second[kept], values[kept]
    chance = 1 - (1 - chances[first]) * (1 - chances[second])
    variance = 1 / (markers.measuring.stop - markers.split)
    return Pairs(first, second, values, chance.astype(np.float32), variance)


def _broad(
    markers: Markers, directions: np.ndarray, loadings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The intercept and the ancestry, without which a whole population would seem related."""
    vectors = np.hstack([markers.frame[:, 1:], directions])
    along = np.hstack([markers.frame_loadings[:, 1:], loadings])
    measured = along[markers.measuring].astype(float)
    variances, turn = np.linalg.eigh(measured.T @ measured / len(measured))
    turn = turn[:, variances > 1 + BROAD].astype(np.float32)
    return (
        np.hstack([markers.frame[:, :1], vectors @ turn]),
        np.hstack([markers.frame_loadings[:, :1], along @ turn]),
    )


def _limit(rows: np.ndarray, samples: int) -> float:
    """The relationship that few unrelated pairs reach, judged by the spread among these rows."""
    values = (rows @ rows.T)[np.triu_indices(len(rows), 1)] / rows.shape[1]
    spread = np.median(np.abs(values - np.median(values))) / 0.6745
    share = min(FALSE_PAIRS * rows.shape[1] / samples, 0.002)
    return -NormalDist().inv_cdf(share) * max(spread, rows.shape[1] ** -0.5)
