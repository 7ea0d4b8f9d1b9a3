"""An outer split of the elastic net for many donors, from each inner fold's sums.

One pass over the training donors gives each fold's Gram matrix. A fold's model is fitted on the
total less its own, and its own gives that model's error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import csr_array

from manygwas.analyses.cis.splits import Errors, Model, Outcome, Unit, choose, on_grid
from manygwas.kernels.net import ALPHAS, STEPS
from manygwas.kernels.net_gram import Extend, GramPaths, Moments

CACHED_CELLS = 2**15
# Rounding in float32 hides the variation of a variant that has less than this share of the
# training donors' sum of squares.
LEAST_SHARE = 1e-4
# The grid's deep end is most of the work. Paths first go to where a variant enters at this z, and
# then on, some steps at a time, until the error has risen by as much as this many useless
# variants would add.
FIRST_Z, FEWEST_STEPS, USELESS = 1.5, 4, 64


class ByDonor:
    """A window as (donors, variants), so that a fold is a set of rows. A missing call is 0."""

    def __init__(self, dosages: np.ndarray) -> None:
        self.values = np.empty(dosages.shape[::-1], np.float32)
        for top in range(0, len(self.values), 64):
            self.values[top : top + 64] = dosages[:, top : top + 64].T
        places = np.flatnonzero(np.isnan(self.values))
        self.values.ravel()[places] = 0
        cells = np.ones(len(places), np.int8), np.divmod(places, len(dosages))
        self.gaps = csr_array(cells, self.values.shape)

    def sums(self, donors: np.ndarray, y: np.ndarray) -> np.ndarray:
        """By variant: of x, xy and xx over the calls, and of 1 and y over the missing ones."""
        weights, found = np.stack([np.ones(len(donors)), y[donors]]), np.zeros((5, self.width))
        for some in self._pieces(len(donors)):
            x = self.values.take(donors[some], axis=0).astype(np.float64)
            found[:2] += weights[:, some] @ x
            found[2] += weights[0, some] @ np.square(x, out=x)
        if self.gaps.nnz:
            found[3:] = weights @ self.gaps[donors]
        return found

    def rows(self, donors: np.ndarray, variants: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """(donors, variants), where `fill` has a value for every variant of the window."""
        found = self.values.take(donors, axis=0)
        if self.gaps.nnz:
            rows, columns = self.gaps[donors].nonzero()
            found[rows, columns] = fill[columns]
        is_all = np.array_equal(variants, np.arange(self.width))
        return found if is_all else found.take(variants, axis=1)

    @property
    def width(self) -> int:
        return len(self.values.T)

    def _pieces(self, donors: int) -> Iterator[slice]:
        size = max(16, CACHED_CELLS // self.width)
        return (slice(top, top + size) for top in range(0, donors, size))


def fit_by_gram(unit: Unit, genotypes: ByDonor, folds: np.ndarray, extend: Extend) -> Outcome:
    (y, deviation), held = unit.adjusted(folds > 0), np.flatnonzero(folds == 0)
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds > 0])]
    fill, shift, parts = _sums(genotypes, members, y)
    scale, _, correlations = (total := reduce(add, parts)).standardised()
    if not len(variants := unit.screened(scale, correlations, total.count)):
        return Outcome(Model(ALPHAS[0], 0, variants, np.zeros(0)), y[held], np.zeros(len(held)))
    for number, (donors, part) in enumerate(zip(members, parts, strict=True)):
        x = genotypes.rows(donors, variants, fill)
        x -= shift[variants]
        own = {key: vars(part)[key][variants] for key in ("x", "xx", "xy")}
        parts[number] = replace(part, **own, gram=x.T @ x)
    whole = GramPaths(reduce(add, parts))
    errors = _inner_errors(whole, parts, extend)
    extend([whole], np.array([[one.needed for one in errors]]))
    alpha, step = choose(errors, whole.steps.tolist())
    used, [weights], [intercept] = whole.models(whole.betas[alpha, step, None])
    variants = variants[used]
    predicted = (genotypes.rows(held, variants, fill) - shift[variants]) @ weights + intercept
    model = Model(ALPHAS[alpha], whole.penalties[alpha, step], variants, weights * deviation)
    return Outcome(model, y[held], predicted)


def _sums(
    genotypes: ByDonor, members: Sequence[np.ndarray], y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Moments]]:
    """By variant, the training donors' mean and a shift near it; and each fold's shifted sums."""
    counts = np.array([[len(donors)] for donors in members])
    ys, yy = np.array([[y[donors].sum(), y[donors] @ y[donors]] for donors in members]).T
    x, xy, xx, gaps, gap_y = np.stack([genotypes.sums(donors, y) for donors in members], axis=1)
    called = (counts - gaps).sum(axis=0).clip(1)
    fill = (mean := x.sum(axis=0) / called).astype(np.float32)
    # A whole number keeps hard calls' products exact, and is always within a deviation of the mean.
    is_near = np.square(mean - mean.round()) <= 2 * (xx.sum(axis=0) / called - mean**2)
    shift = np.where(is_near, mean.round(), fill)
    x, xy, xx = x + gaps * fill, xy + gap_y * fill, xx + gaps * fill * fill
    x, xx, xy = x - counts * shift, xx - shift * (2 * x - counts * shift), xy - np.outer(ys, shift)
    parts = [
        Moments(len(donors), ys[n], yy[n], x[n], xx[n], xy[n], np.zeros(0))
        for n, donors in enumerate(members)
    ]
    return fill, shift.astype(np.float32), parts


def _inner_errors(whole: GramPaths, parts: Sequence[Moments], extend: Extend) -> list[Errors]:
    total, grids, sizes = whole.moments, whole.penalties, [part.count for part in parts]
    folds = [GramPaths(total - part, LEAST_SHARE * total.xx) for part in parts]
    stride = max(FEWEST_STEPS, 3200 // len(total.x))  # with few variants a step is cheap
    rise = 1 + max(USELESS / total.count, (2 / total.count) ** 0.5)
    first = np.count_nonzero(whole.lambdas[-1] * ALPHAS[-1] > FIRST_Z / total.count**0.5)
    squares, lengths = np.zeros((len(parts), len(ALPHAS), STEPS)), np.zeros(len(ALPHAS), int)
    going, known, last = np.ones(len(ALPHAS), bool), 0, min(max(int(first), stride), STEPS)
    while going.any():
        above = [(one.penalties > grids[:, last - 1, None]).sum(axis=1) for one in folds]
        extend(folds, (np.array(above) + 1) * going)
        for own, one, part in zip(squares, folds, parts, strict=True):
            betas = [
                on_grid(grids[n, known:last], one.penalties[n, : one.steps[n]], one.betas[n])
                for n in np.flatnonzero(going)
            ]
            found = part.mean_squares(*one.models(np.concatenate(betas)))
            own[going, known:last] = found.reshape(len(betas), -1)
        lengths[going], means = last, np.tensordot(sizes, squares[..., :last], 1)
        going &= (last < STEPS) & (means[:, -1] <= rise * means.min(axis=1))
        known, last = last, min(last + stride, STEPS)
    return [Errors.of(squares[:, n, :length], sizes) for n, length in enumerate(lengths)]
