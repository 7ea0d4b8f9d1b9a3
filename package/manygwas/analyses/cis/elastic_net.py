"""The nested cross-fit of an elastic net, and its final fit on all donors."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from manygwas.analyses.cis.gram_split import ByDonor, fit_by_gram
from manygwas.analyses.cis.splits import Errors, Model, Outcome, Unit, choose, on_grid, uses_gram
from manygwas.kernels.net import ALPHAS, Path, Problem, Solve, Standardised
from manygwas.kernels.net_gram import Solver

FOLDS, REPEATS = 5, 2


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
        y, self.deviation = unit.adjusted(train)
        whole = Standardised.of(x, y, train)
        self.variants = unit.screened(whole.scale, whole.rows @ whole.y, train.sum())
        x = x[self.variants] if len(self.variants) else np.zeros((1, len(y)))
        self.train, self.x, self.y, self.folds = train, x, y, folds[train]

    def inner(self) -> Problem:
        subsets = self.folds != np.unique(self.folds)[:, None]
        return Problem(self.x.compress(self.train, axis=1), self.y[self.train], subsets)

    def errors(self, paths: list[list[Path]]) -> list[Errors]:
        whole, y = Standardised.of(self.x, self.y, self.train), self.y[self.train]
        held, found = [y[self.folds == fold] for fold in np.unique(self.folds)], []
        for alpha, grid in enumerate(whole.lambdas() * whole.y_deviation):
            fitted = (on_grid(grid, one[alpha].lambdas, one[alpha].predictions) for one in paths)
            squares = [np.square(one - y).mean(1) for one, y in zip(fitted, held, strict=True)]
            found.append(Errors.of(np.array(squares), [*map(len, held)]))
        return found

    def outer(self, errors: list[Errors]) -> Problem:
        steps = [one.needed for one in errors]
        return Problem(self.x, self.y, self.train[None], steps, wants_weights=True)

    def outcome(self, errors: list[Errors], paths: list[Path]) -> Outcome:
        best, step = choose(errors, [len(path.lambdas) for path in paths])
        path = paths[best]
        used = np.flatnonzero(path.weights[step])
        weights = self.variants[path.variants[used]], path.weights[step, used] * self.deviation
        model = Model(ALPHAS[best], path.lambdas[step], *weights)
        return Outcome(model, self.y[~self.train], path.predictions[step])


def cross_fit(units: Sequence[Unit], solver: Solver, splits_at_once: int = 1) -> list[CrossFit]:
    by_gram = [uses_gram(min(len(unit.dosages), unit.screen), len(unit.y)) for unit in units]
    others = [unit for unit, gram in zip(units, by_gram, strict=True) if not gram]
    batched, fits = _on_donors(others, solver.solve, splits_at_once), []
    for unit, gram in zip(units, by_gram, strict=True):
        outcomes = _by_gram(unit, solver) if gram else batched
        sums, models, ratios = np.zeros((2, len(unit.y))), [], []
        for folds in unit.folds:
            model, adjusted, predicted = next(outcomes)
            sums[:, folds == 0] += adjusted, predicted
            models.append(model)
            ratios += [predicted.var() / adjusted.var()] if len(adjusted) and adjusted.var() else []
        adjusted, predicted = sums / (unit.folds == 0).sum(axis=0)
        fits.append(CrossFit(adjusted, predicted, models, ratios))
    return fits


def _by_gram(unit: Unit, solver: Solver) -> Iterator[Outcome]:
    genotypes = ByDonor(unit.dosages)
    return (fit_by_gram(unit, genotypes, folds, solver.extend) for folds in unit.folds)


def _on_donors(units: Sequence[Unit], solve: Solve, splits_at_once: int) -> Iterator[Outcome]:
    pending = [(unit, folds) for unit in units for folds in unit.folds]
    for top in range(0, len(pending), splits_at_once):
        splits = [Split(*one) for one in pending[top : top + splits_at_once]]
        errors = list(map(Split.errors, splits, solve([split.inner() for split in splits])))
        paths = solve(list(map(Split.outer, splits, errors)))
        yield from map(Split.outcome, splits, errors, [whole for (whole,) in paths])
