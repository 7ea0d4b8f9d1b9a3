"""The inflation that a mixed model leaves, where its relationship matrix has few variants.

Such a matrix is K plus sampling noise. A trait that runs in families does not follow the noise, so
the fit takes too little of it out. The model is fitted here, and its scores P y are held against
K: variants with no effect get a mean chi-square of y'P K P y / tr(P K). A matrix that the user gave
is judged in the same way, since it may be of a pedigree alone, or have its rows in another order.
"""

from dataclasses import dataclass

import numpy as np

from manygwas.analyses.prepare.inflation.estimate import MARGIN, Estimates, Structure, beyond_chance
from manygwas.analyses.prepare.inflation.markers import Markers, Thinned
from manygwas.analyses.prepare.inflation.traits import Traits
from manygwas.compute.residuals import patterns

SHARES = np.linspace(0, 0.99, 100)
# As in cohort/reml.py, which needs torch. The first is a place in SHARES.
INSIDE, MAX_GAIN = 90, 6.6
# Each set of samples costs the cube of its size, which decides how many traits are fitted.
WORK, MOST_TRAITS = 2**35, 128
MAX_VALUES, MAX_SIDE = 2**28, 8192


@dataclass(frozen=True)
class Given:
    """A matrix that the user gave, and variants that are tested under it."""

    values: np.ndarray
    tested: Markers
    unlinked: np.ndarray  # as `Thinned` has them


def can_fit(samples: int, variants: int) -> bool:
    return samples * variants <= MAX_VALUES and min(samples, variants) <= MAX_SIDE


def leftover(
    matrix: Thinned | Given,
    structure: Structure,
    traits: Traits,
    fixed: Estimates,
    limit: float,
) -> Estimates:
    """Of the traits that are most inflated under the fixed model, and of some from all over.

    `matrix` has the relationship matrix's variants, or is that matrix.
    """
    codes = matrix.codes if isinstance(matrix, Thinned) else matrix.values
    count = int(np.clip(WORK // (codes.size * min(codes.shape)), 1, MOST_TRAITS))
    spread = np.unique(np.linspace(0, len(traits.numbers) - 1, count).astype(int))
    chosen = np.union1d(spread, np.lexsort((-fixed.inflation, ~fixed.is_past))[:count])
    blocks = (traits.block(number[None]) for number in traits.numbers[chosen])
    values, present = map(np.vstack, zip(*blocks, strict=True))
    columns = np.empty((5, len(chosen)))
    for rows in patterns(present):
        columns[:, rows] = _fitted(matrix, structure, values[rows], present[rows[0]])
    inflation, related, noise, by_chance, ceiling = columns

    margin = beyond_chance(len(traits.numbers))
    is_past = (inflation - MARGIN * noise**0.5 > limit) & (inflation - 1 > margin * by_chance**0.5)
    # What no one trait shows, their mean may.
    mean, _, mean_noise, mean_by_chance, _ = columns[:, np.isin(chosen, spread)].mean(axis=1)
    error = np.sqrt((mean_noise + mean_by_chance) / len(spread))
    if mean - MARGIN * error > limit and mean - 1 > 3 * error:
        is_past |= inflation > limit
    is_past &= fixed.is_past[chosen] & (ceiling > limit)
    return Estimates(traits.numbers[chosen], inflation, noise**0.5, related, is_past)


def _fitted(
    matrix: Thinned | Given, structure: Structure, traits: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """By trait: the inflation, the relatives' part, its variances from noise and by chance, and
    a ceiling: the mean chi-square of the matrix's own variants, were each left out in turn, or
    under a given matrix that of the tested ones, less its noise."""
    values, vectors, df = _eigenpairs(matrix, structure.markers.frame, present)
    variants = len(matrix.unlinked)
    along = traits @ vectors.T
    squares = np.square(along).astype(float)
    rest = (1 - squares.sum(axis=1, keepdims=True)).clip(0) * (len(values) < df)
    variances = SHARES[:, None] * (values - 1) + 1
    totals = squares @ (1 / variances).T + rest / (1 - SHARES)
    logs = np.log(variances).sum(axis=1) + (df - len(values)) * np.log(1 - SHARES)
    losses = df * np.log(totals) + logs
    best = losses.argmin(axis=1)

    # P is `outside` times the identity, plus `inside` along the eigenvectors.
    outside = isinstance(matrix, Thinned) / (1 - SHARES[best])
    inside = 1 / variances[best] - outside[:, None]
    scores = (outside[:, None] * traits + (inside * along) @ vectors).astype(np.float32)
    axes, _, pairs, *_ = structure.shares(vectors)
    usual, [own] = structure.usual, structure.own(present[None])
    trace = outside * df * own + inside @ (usual + axes + pairs)
    divisor = trace * totals[np.arange(len(best)), best] / df
    of_axes, axes_noise, of_pairs, noise, by_chance = structure.shares(scores)
    inflation = (usual * np.square(scores).sum(axis=1) + of_axes + of_pairs) / divisor
    related = of_pairs / divisor - inside @ pairs / trace
    # The fit follows chance too, as far as the matrix is K and not noise.
    sampling = df**2 / variants
    by_chance *= min(1, sampling / (np.square(values - 1).sum() + df - len(values)))
    noise, by_chance = (axes_noise + noise) / divisor**2, by_chance / divisor**2

    fitted = SHARES[best] * (values / variances[best]).sum(axis=1)
    ceiling = 1 / (1 - fitted / variants).clip(0.01)
    if isinstance(matrix, Given):
        found, along = (np.square(matrix.tested.loadings(x.T)).mean(0) for x in (scores, vectors))
        ceiling = found / (inside @ along * divisor / trace) - MARGIN * (2 / variants) ** 0.5
    # A fit that demands the bound leaves its trait a status, and no tests to inflate.
    ceiling[(best == len(SHARES) - 1) & (losses[:, INSIDE] - losses[:, -1] > MAX_GAIN)] = 1
    return np.stack([inflation, related, noise, by_chance, ceiling])


def _eigenpairs(
    matrix: Thinned | Given, frame: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The matrix's, on these samples and beyond the covariates, and the degrees of freedom.

    The vectors are (eigenvalues, all samples). Of a matrix of variants, only those above 0 count.
    """
    basis, lengths, _ = np.linalg.svd(frame[present], full_matrices=False)
    basis = basis[:, lengths > 1e-4]
    if isinstance(matrix, Given):
        own = matrix.values[np.ix_(present, present)]
        own -= basis @ (basis.T @ own)
        own -= (own @ basis + basis) @ basis.T  # the covariates get an eigenvalue of -1
        values, turn = (x[..., basis.shape[1] :] for x in np.linalg.eigh(own))
        vectors = np.zeros((len(values), len(present)), np.float32)
        vectors[:, present] = turn.T
        return values.astype(float).clip(0), vectors, len(values)
    codes = matrix.codes
    squares = np.einsum("ij,ij->j", codes, codes, dtype=np.float32)
    z = codes[present] * np.sqrt(len(codes) / codes.shape[1] / squares)
    z -= basis @ (basis.T @ z)
    is_wide = len(z) <= z.shape[1]
    values, turn = np.linalg.eigh(z @ z.T if is_wide else z.T @ z)
    values, turn = values[kept := values > 1e-5 * values[-1]], turn[:, kept]
    vectors = np.zeros((len(values), len(codes)), np.float32)
    vectors[:, present] = (turn if is_wide else z @ (turn / np.sqrt(values))).T
    return values.astype(float), vectors, len(z) - basis.shape[1]
