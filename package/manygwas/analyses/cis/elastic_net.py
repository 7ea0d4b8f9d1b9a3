"""The nested cross-fit of an elastic net, and its final fit on all donors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.cis.features import MIN_VARIANCE
from manygwas.kernels.net import ALPHAS, STEPS, Path, Problem, Solver, Standardised

FOLDS, REPEATS = 5, 2
# With fewer variants than donors the grid goes a hundred times deeper, and its end takes most of
# the time. That is solved only if the error has not clearly turned up within this many steps.
FIRST_STEPS = 60


@dataclass(frozen=True)
class Unit:
    """One trait on its own donors."""

    dosages: np.ndarray  # (variants, donors), with NaN for a missing call
    y: np.ndarray
    design: np.ndarray  # (covariates, donors)
    # (splits, donors): inner folds from 1, and 0 for held out. The last split holds out no one.
    folds: np.ndarray
    screen: int


@dataclass(frozen=True)
class Model:
    alpha: float
    penalty: float
    variants: np.ndarray  # with a weight other than zero
    weights: np.ndarray  # per allele, in the units of y


@dataclass(frozen=True)
class CrossFit:
    adjusted: np.ndarray  # by donor, the mean over the repeats
    predicted: np.ndarray
    models: list[Model]  # by split
    variance_ratios: list[float]

    def features(self) -> dict[str, float]:
        (own, shared), (_, spread) = np.cov(self.adjusted, self.predicted)
        errors, final = self.adjusted - self.predicted, self.models[-1]
        varies = spread > 1e-12
        return {
            "en_r2": 1 - errors @ errors / (own * (len(errors) - 1)),
            "en_rho2": shared**2 / (own * spread) if varies else 0,
            "en_covariance_ratio": shared / own,
            "en_variance_ratio": spread / own,
            "en_calibration_slope": shared / spread if varies else np.nan,
            "en_fold_variance_ratio": float(np.mean(self.variance_ratios)),
            "en_mean_nonzero": float(np.mean([len(one.variants) for one in self.models[:-1]])),
            "en_alpha": final.alpha,
            "en_lambda": final.penalty,
            "en_nonzero": len(final.variants),
        }


def trait_seed(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:4]) % (2**31 - 1) + 1


def draw_folds(seed: int, name: str, donors: int) -> np.ndarray:
    random = np.random.default_rng([seed, *hashlib.sha256(name.encode()).digest()])

    def labels(count: int) -> np.ndarray:
        return random.permutation(np.arange(count) % FOLDS + 1)

    outer = [labels(donors) for _ in range(REPEATS)]
    training = [one != fold for one in outer for fold in range(1, FOLDS + 1)]
    folds = np.zeros((len(training) + 1, donors), int)
    for row, inside in zip(folds, [*training, np.ones(donors, bool)], strict=True):
        row[inside] = labels(int(inside.sum()))
    return folds


class Split:
    """All that is learned from the training donors before any path is fitted."""

    def __init__(self, unit: Unit, folds: np.ndarray) -> None:
        train, x = folds > 0, unit.dosages
        if (gaps := np.isnan(x)).any():
            means = np.where(gaps, 0, x) @ train / (~gaps & train).sum(axis=1).clip(1)
            x = np.where(gaps, means[:, None], x)
        design = np.vstack([np.ones(len(train)), unit.design]).T
        residual = unit.y - design @ np.linalg.lstsq(design[train], unit.y[train], rcond=1e-9)[0]
        self.deviation = float(residual[train].std(ddof=1))
        # Where the training donors all have one value, there is nothing to learn.
        y = residual / self.deviation if self.deviation > 1e-9 * unit.y.std() else residual * ~train
        whole = Standardised.of(x, y, train)
        varying = np.flatnonzero(whole.scale > 0)
        self.variants = varying[whole.scale[varying] ** -2 > MIN_VARIANCE * (train.sum() - 1)]
        if len(self.variants) > unit.screen:
            # Rounded, so that variants in perfect LD tie, and then go by position.
            sizes = np.abs(whole.rows @ whole.y)[self.variants].round(12)
            self.variants = self.variants[np.argsort(-sizes, kind="stable")[: unit.screen]]
        x = x[self.variants] if len(self.variants) else np.zeros((1, len(y)))
        self.train, self.x, self.y, self.folds = train, x, y, folds[train]

    def inner(self, whole: bool = True) -> Problem:
        subsets = self.folds != np.unique(self.folds)[:, None]
        is_deep = subsets.sum(axis=1).min() >= len(self.x)
        steps = (FIRST_STEPS if is_deep and not whole else STEPS,) * len(ALPHAS)
        return Problem(self.x.compress(self.train, axis=1), self.y[self.train], subsets, steps)

    def errors(self, paths: list[list[Path]], may_be_cut: bool = False) -> list["Errors"]:
        whole, y = Standardised.of(self.x, self.y, self.train), self.y[self.train]
        held = [y[self.folds == fold] for fold in np.unique(self.folds)]
        return [
            Errors.of(grid * whole.y_deviation, [one[alpha] for one in paths], held, may_be_cut)
            for alpha, grid in enumerate(whole.lambdas())
        ]

    def outer(self, errors: list["Errors"]) -> Problem:
        """Only as far as the least error: what lies beyond cannot be chosen."""
        steps = [int(one.mean.argmin()) + 1 for one in errors]
        return Problem(self.x, self.y, self.train[None], steps, wants_weights=True)

    def choose(self, errors: list["Errors"], paths: list[Path]) -> tuple[Model, np.ndarray]:
        """The model, and its predictions for the held-out donors."""
        steps = [one.one_se(len(path.lambdas)) for one, path in zip(errors, paths, strict=True)]
        least = [one.mean[step] for one, step in zip(errors, steps, strict=True)]
        best = int(np.argmin(np.round(least, 12)))
        path, step = paths[best], steps[best]
        used = np.flatnonzero(path.weights[step])
        weights = self.variants[path.variants[used]], path.weights[step, used] * self.deviation
        return Model(ALPHAS[best], path.lambdas[step], *weights), path.predictions[step]


@dataclass(frozen=True)
class Errors:
    """Of the inner folds, along the grid of the whole training set."""

    mean: np.ndarray
    se: np.ndarray

    @staticmethod
    def of(
        grid: np.ndarray, paths: Sequence[Path], held: Sequence[np.ndarray], may_be_cut: bool
    ) -> "Errors":
        squares, sizes = [], [len(y) for y in held]
        for path, y in zip(paths, held, strict=True):
            places = np.interp(-grid, -path.lambdas, np.arange(len(path.lambdas)))
            below, above = (
                path.predictions[way(places).astype(int)] for way in (np.floor, np.ceil)
            )
            squares.append(np.square(below + (places % 1)[:, None] * (above - below) - y).mean(1))
        mean = np.average(squares, axis=0, weights=sizes)
        variance = np.average(np.square(squares - mean), axis=0, weights=sizes)
        se = np.sqrt(variance / (len(held) - 1))
        ends = [path.lambdas[-1] for path in paths if len(path.lambdas) == FIRST_STEPS]
        known = np.count_nonzero(grid >= max(ends, default=0)) if may_be_cut else STEPS
        return Errors(mean[:known], se[:known])

    @property
    def is_settled(self) -> bool:
        best = self.mean.argmin() if len(self.mean) else None
        return len(self.mean) == STEPS or (
            best is not None and self.mean[-1] > self.mean[best] + self.se[best]
        )

    def one_se(self, steps: int) -> int:
        best = self.mean[:steps].argmin()
        return int(np.argmax(self.mean <= self.mean[best] + self.se[best]))


def cross_fit(units: Sequence[Unit], solve: Solver, splits_at_once: int = 1) -> list[CrossFit]:
    pending, found = [(unit, folds) for unit in units for folds in unit.folds], []
    for top in range(0, len(pending), splits_at_once):
        splits = [Split(*one) for one in pending[top : top + splits_at_once]]
        problems = [split.inner(whole=False) for split in splits]
        errors = [
            split.errors(some, may_be_cut=problem.steps[0] < STEPS)
            for split, problem, some in zip(splits, problems, solve(problems), strict=True)
        ]
        if again := [n for n, own in enumerate(errors) if not all(one.is_settled for one in own)]:
            for n, some in zip(again, solve([splits[n].inner() for n in again]), strict=True):
                errors[n] = splits[n].errors(some)
        paths = solve(list(map(Split.outer, splits, errors)))
        for split, own, (whole,) in zip(splits, errors, paths, strict=True):
            found.append((~split.train, split.y[~split.train], *split.choose(own, whole)))
    fits, results = [], iter(found)
    for unit in units:
        sums, models, ratios = np.zeros((2, len(unit.y))), [], []
        for held, adjusted, model, predicted in (next(results) for _ in unit.folds):
            sums[:, held] += adjusted, predicted
            models.append(model)
            ratios += [predicted.var() / adjusted.var()] if len(adjusted) and adjusted.var() else []
        adjusted, predicted = sums / (unit.folds == 0).sum(axis=0)
        fits.append(CrossFit(adjusted, predicted, models, ratios))
    return fits
