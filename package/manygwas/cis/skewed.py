"""A window's tests of a trait that is not normal, by the scan's saddlepoint and under its rule."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from manygwas.kernels import tails

CLASSES, STEPS, SCORES, MAX_CANDIDATES = 64, 48, 40, 32


class Classes:
    """Variants whose weight lies in about as few donors have about the same tails."""

    def __init__(self, directions: np.ndarray) -> None:
        self.directions, squares = directions, np.square(directions)
        self.concentration = np.einsum("ij,ij->i", squares, squares) ** 0.25
        order = np.argsort(self.concentration, kind="stable")
        order = order[self.concentration[order] > 0]
        steps = (self.concentration[order] * CLASSES).astype(int)
        self.members = np.split(order, np.flatnonzero(np.diff(steps)) + 1)
        self.typical = np.array([some[len(some) // 2] for some in self.members])

    @cached_property
    def typical_histograms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.histograms(self.typical)

    def histograms(self, variants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, counts = np.stack([tails.histogram(self.directions[one]) for one in variants], 1)
        used = np.argsort(counts == 0, axis=1, kind="stable")[:, : (counts > 0).sum(axis=1).max()]
        return np.take_along_axis(weights, used, 1), np.take_along_axis(counts, used, 1)


class Skewed:
    """Turns one trait's |r| into strengths. Student's p stands wherever it is the larger."""

    def __init__(self, cumulants: tails.Cumulants, classes: Classes, least: float, df: int) -> None:
        self.cumulants, self.classes, self.df = cumulants, classes, df
        self.needed = (classes.concentration >= least) & (classes.concentration > 0)
        members = [some[self.needed[some]] for some in classes.members]
        kept = [number for number, some in enumerate(members) if len(some)]
        self.members, (weights, counts) = [members[n] for n in kept], classes.typical_histograms
        self.grid = np.geomspace(min(0.5, (df + 1) ** -0.5), 1, SCORES)
        grids = np.broadcast_to(self.grid, (len(kept), SCORES))
        self.curves = self._strengths(self._deviates((weights[kept], counts[kept]), grids))

    def deviates(self, variants: np.ndarray, r: np.ndarray) -> np.ndarray:
        """The normal deviates that have these tests' calibrated p."""
        return self._deviates(self.classes.histograms(variants), r[:, None])[:, 0]

    def largest(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """The greatest strength in each row of some (rows, variants).

        A class's typical variant stands for all of it, but for the strongest few: near the end of
        its range, a small difference between two variants is a large one in p.
        """
        plain, sizes, variants = [], [], []
        for batch in batches:
            plain.append(batch.T[~self.needed].max(axis=0, initial=0))
            tops = np.array([some[batch.T[some].argmax(axis=0)] for some in self.members])
            sizes.append(np.take_along_axis(batch.T, tops, 0))
            variants.append(tops)
        r, variant = np.hstack(sizes).astype(np.float64), np.hstack(variants)
        found = np.array([self._rough(number, own) for number, own in enumerate(r)])
        if (top := found > np.sort(found, None)[-MAX_CANDIDATES:][0] * (1 + 1e-5)).any():
            found[top] = np.minimum(r[top], self._strengths(self.deviates(variant[top], r[top])))
        return np.maximum(found.max(axis=0), np.hstack(plain))

    def leading(self, sizes: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        """By variant: its own strength, or 0 if it is far from the best and not `first`; and its
        normal deviate, or NaN if it has Student's p."""
        rough = sizes.copy()
        for number, some in enumerate(self.members):
            rough[some] = self._rough(number, sizes[some])
        near = np.flatnonzero(self.needed & (rough >= 0.8 * rough.max()))
        near = near[np.argsort(-rough[near].round(10), kind="stable")[:MAX_CANDIDATES]]
        near = np.union1d(near, np.flatnonzero(self.needed & (np.arange(len(sizes)) == first)))
        strengths, deviates = sizes * ~self.needed, np.full(len(sizes), np.nan)
        if len(near):
            deviates[near] = self.deviates(near, sizes[near])
            strengths[near] = np.minimum(sizes[near], self._strengths(deviates[near]))
            deviates[strengths == sizes] = np.nan
        return strengths, deviates

    def _rough(self, number: int, r: np.ndarray) -> np.ndarray:
        return np.minimum(r, np.interp(r, self.grid, self.curves[number]))

    def _deviates(self, histograms: tuple[np.ndarray, np.ndarray], r: np.ndarray) -> np.ndarray:
        scores = r * (self.df + 1) ** 0.5
        return self.cumulants.deviates(np.zeros(len(r), int), *histograms, scores, STEPS)

    def _strengths(self, deviates: np.ndarray) -> np.ndarray:
        t = tails.t_of_deviate(deviates, np.array(self.df))
        return t / np.sqrt(self.df + t * t)
