"""What an outer split of the elastic net learns, whichever way its paths are solved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manygwas.analyses.cis.features import MIN_VARIANCE


@dataclass(frozen=True)
class Unit:
    """One trait on its own donors."""

    dosages: np.ndarray  # (variants, donors), with NaN for a missing call
    y: np.ndarray
    design: np.ndarray  # (covariates, donors)
    # (splits, donors): inner folds from 1, and 0 for held out. The last split holds out no one.
    folds: np.ndarray
    screen: int

    def adjusted(self, train: np.ndarray) -> tuple[np.ndarray, float]:
        """Every donor's residual from the training donors' fit, over their deviation; and that."""
        design = np.vstack([np.ones(len(train)), self.design]).T
        residual = self.y - design @ np.linalg.lstsq(design[train], self.y[train], rcond=1e-9)[0]
        deviation = float(residual[train].std(ddof=1))
        # Where the training donors all have one value, there is nothing to learn.
        varies = deviation > 1e-9 * self.y.std()
        return residual / deviation if varies else residual * ~train, deviation

    def screened(self, scale: np.ndarray, correlations: np.ndarray, donors: int) -> np.ndarray:
        """The variants to fit. `scale` is one over a centred variant's length, or 0."""
        varying = np.flatnonzero(scale > 0)
        variants = varying[scale[varying] ** -2 > MIN_VARIANCE * (donors - 1)]
        if len(variants) <= self.screen:
            return variants
        # Rounded, so that variants in perfect LD tie, and then go by position.
        sizes = np.abs(correlations[variants]).round(12)
        return variants[np.argsort(-sizes, kind="stable")[: self.screen]]


@dataclass(frozen=True)
class Model:
    alpha: float
    penalty: float
    variants: np.ndarray  # with a weight other than zero
    weights: np.ndarray  # per allele, in the units of y


class Outcome(NamedTuple):
    model: Model
    adjusted: np.ndarray  # of the held-out donors
    predicted: np.ndarray


@dataclass(frozen=True)
class Errors:
    """Of the inner folds, along the grid of the whole training set."""

    mean: np.ndarray
    se: np.ndarray

    @staticmethod
    def of(squares: np.ndarray, sizes: Sequence[int]) -> "Errors":
        """From mean squared errors as (folds, steps)."""
        mean = np.average(squares, axis=0, weights=sizes)
        variance = np.average(np.square(squares - mean), axis=0, weights=sizes)
        return Errors(mean, np.sqrt(variance / (len(sizes) - 1)))

    @property
    def needed(self) -> int:
        """The steps as far as the least error: what lies beyond cannot be chosen."""
        return int(self.mean.argmin()) + 1

    def one_se(self, steps: int) -> int:
        best = self.mean[:steps].argmin()
        return int(np.argmax(self.mean <= self.mean[best] + self.se[best]))


def uses_gram(variants: np.ndarray | int, donors: int) -> np.ndarray | bool:
    """With few donors, that is faster only where an inner fit has more of them than variants."""
    return variants <= (8 if donors >= 300 else 0.64) * donors


def on_grid(grid: np.ndarray, lambdas: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A path's rows, interpolated onto other penalties, and constant past its ends."""
    places = np.interp(-grid, -lambdas, np.arange(len(lambdas)))
    below, above = (rows[way(places).astype(int)] for way in (np.floor, np.ceil))
    return below + (places % 1)[:, None] * (above - below)


def choose(errors: Sequence[Errors], lengths: Sequence[int]) -> tuple[int, int]:
    """The alpha's number and the step, given the lengths of the whole training set's paths."""
    steps = [one.one_se(length) for one, length in zip(errors, lengths, strict=True)]
    least = [one.mean[step] for one, step in zip(errors, steps, strict=True)]
    return (best := int(np.argmin(np.round(least, 12)))), steps[best]
