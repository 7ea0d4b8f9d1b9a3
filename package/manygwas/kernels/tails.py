"""Saddlepoint tails of a weighted sum of one trait's residuals. docs/method.md gives the method.

Under the null each sample's residual is a draw from the trait's residuals, so the score's cumulant
generating function is a sum of theirs. In NumPy, since preparation does without torch.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

# Residuals, over the largest of their sizes, are shared between the two nearest of these nodes.
NODE_SCALE, NODES = 4.5, 128
# The function is tabulated at 4 sinh(STEP x knot), which ends before an exponential overflows.
STEP, KNOTS = 0.035, 163
# Weights that differ by less than this share of the largest count as one.
WEIGHT_BINS = 32
# A trait is taken to be normal unless a check of it fails by this many standard errors.
NORMAL_SIGMAS = 4.2
# A test needs the saddlepoint if Student's p of 5e-8 is really twice that, at this deviate.
REFERENCE, DOUBLED = 5.4513, 5.3267
# A variant's class is the fourth root of the sum of its weights' fourth powers, which is about one
# over its carriers. The table has it in steps of 1 / CLASSES.
CLASSES = 32
# A variant with this deviate, a p of 1e-12, is no false hit. If it also explains this share of the
# trait, it may be what made the trait's tails.
SURE, LARGE_SHARE = 7.13, 0.02
OWN_STEPS = 64
SADDLEPOINT_T = 2  # as for a binary trait: below it, no p is worth the work
DEVIATES = np.arange(2.0, 4.6, 0.5)
# The ratio of the last two deviates; and how far the table ends before cuts that are closer.
CLOSEST_CUTS, CLIFF_MARGIN = 0.89, 2.5


@dataclass(frozen=True)
class Cumulants:
    """Of some traits' standardised residuals."""

    table: np.ndarray  # (3, traits, knots): K / x**2, K' / x and K'', of residuals / largest
    largest: np.ndarray  # (traits,)

    @staticmethod
    def of(residuals: np.ndarray) -> "Cumulants":
        """From (traits, samples), with a mean of 0, and NaN where missing."""
        nodes, knots, powers = _grids()
        shares, largest = np.empty((len(residuals), len(nodes))), np.empty(len(residuals))
        for row, own in enumerate(residuals):
            own = own[~np.isnan(own)]
            scaled = own / (most := np.abs(own).max())
            place = (np.arcsinh(scaled * np.sinh(NODE_SCALE)) / NODE_SCALE + 1) * NODES
            below = place.astype(int).clip(0, 2 * NODES - 1)
            upper = (scaled - nodes[below]) / np.diff(nodes)[below]
            counts = np.bincount(below, 1 - upper, len(nodes))
            shares[row] = (counts + np.bincount(below + 1, upper, len(nodes))).clip(0) / len(own)
            largest[row] = most / np.sqrt(np.square(own).mean())
        total, first, second = np.einsum("tn,pkn->ptk", shares, powers)
        slope = first / total
        curvature = (second / total - slope * slope).clip(1e-300)
        table = np.stack([np.log(total) / knots**2, slope / knots, curvature])
        return Cumulants(table, largest)

    @staticmethod
    def joined(some: list["Cumulants"]) -> "Cumulants":
        largest = np.concatenate([one.largest for one in some])
        return Cumulants(np.concatenate([one.table for one in some], 1), largest)

    def deviates(
        self, traits: np.ndarray, weights: np.ndarray, counts: np.ndarray, z: np.ndarray, steps: int
    ) -> np.ndarray:
        """The normal deviate with each score's two-sided p, as (tests, scores).

        traits: (tests,); weights, counts: (tests, bins), a histogram whose squares add up to 1;
        z: (tests, scores), their sizes. Each tail is followed through `steps` saddlepoints.
        """
        scaled = weights * self.largest[traits, None]
        size = np.abs(scaled).max(1, keepdims=True)
        ends = np.minimum(0.5, 2 / size), 4 * np.sinh(STEP * (KNOTS - 1)) / size
        tilts = ends[0] * (ends[1] / ends[0]) ** np.linspace(0, 1, steps)
        tails = []
        for side in (scaled, -scaled):
            reached, deviate = self._along(traits, side, counts, tilts)
            # Past the last saddlepoint the score is as far out as it can be, or further.
            beyond = np.where(z > 1.02 * reached[:, -1:], np.inf, 0)
            tails.append((interpolate(z, reached, deviate), beyond))
        impossible = np.minimum(tails[0][1], tails[1][1]) > 0
        high, low = (np.where(impossible, x, x + past) for x, past in tails)
        return _two_sided(np.logaddexp(_log_tail(high), _log_tail(low)))

    def of_tests(self, genotypes: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The deviate of each score, from variants that are freed of the covariates.

        Either one variant or one trait serves all the tests.
        """
        weights, counts = np.stack([histogram(one) for one in genotypes], 1)
        used = np.argsort(counts == 0, axis=1, kind="stable")[:, : (counts > 0).sum(1).max()]
        weights, counts = (np.take_along_axis(x, used, 1) for x in (weights, counts))
        traits = np.broadcast_to(np.arange(len(self.largest)), len(z))
        return self.deviates(traits, weights, counts, z[:, None], OWN_STEPS)[:, 0]

    def _along(
        self, traits: np.ndarray, scaled: np.ndarray, counts: np.ndarray, tilts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """At each tilt (tests, steps): the score whose saddlepoint it is, and that score's r*."""
        x = tilts[:, :, None] * scaled[:, None, :]
        place = np.arcsinh(x / 4) / STEP + (KNOTS - 0.5)
        below = place.astype(int).clip(0, 2 * KNOTS - 2)
        upper, at = place - below, below + traits[:, None, None] * (2 * KNOTS)
        squares = (counts * scaled * scaled)[:, None, :]
        low, high = (self.table.reshape(3, -1).take(knot, 1) for knot in (at, at + 1))
        value, slope, curvature = (((high - low) * upper + low) * squares).sum(3)
        w = tilts * np.sqrt(2 * (slope - value).clip(1e-12))
        # Near the largest possible score v falls to 0, and the tail is at most exp(-w**2 / 2).
        deviate = w + np.log((tilts * np.sqrt(curvature) / w).clip(0.4 / w, None)) / w
        # In the gap before a far outlier r* is too large. No tail is smaller than a further one.
        deviate = np.minimum.accumulate(deviate[:, ::-1], 1)[:, ::-1]
        return np.maximum.accumulate(tilts * slope, 1), deviate


def departs_from_normal(residuals: np.ndarray, samples: int) -> np.ndarray:
    """By trait: is it skewed, heavy-tailed or beset by an outlier, beyond what chance gives?

    residuals: (traits, at least `samples`), centred, and 0 where missing.
    """
    n, squares = float(samples), residuals * residuals
    variance = squares.sum(1) / n
    skewness = np.einsum("ij,ij->i", squares, residuals) / n / variance**1.5
    kurtosis = np.einsum("ij,ij->i", squares, squares) / n / variance**2
    if samples < 8:
        return np.zeros(len(residuals), bool)
    # D'Agostino's (1970), and Anscombe and Glynn's (1983), transforms to a normal deviate.
    peaked = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / (n - 2) / (n + 5) / (n + 7) / (n + 9)
    w = np.sqrt(2 * peaked - 2) - 1
    skewness *= np.sqrt((n + 1) * (n + 3) / 6 / (n - 2) * (w - 1) / 2)
    skewed = np.arcsinh(np.abs(skewness)) / np.sqrt(np.log(w) / 2)
    lean = 6 * (n * n - 5 * n + 2) / (n + 7) / (n + 9)
    lean *= np.sqrt(6 * (n + 3) * (n + 5) / n / (n - 2) / (n - 3))
    a = 6 + 8 / lean * (2 / lean + np.sqrt(1 + 4 / lean**2))
    spread = np.sqrt(24 * n * (n - 2) * (n - 3) / (n + 1) ** 2 / (n + 3) / (n + 5))
    excess = (kurtosis - 3 * (n - 1) / (n + 1)).clip(0) / spread * np.sqrt(2 / (a - 4))
    heavy = (1 - 2 / 9 / a - np.cbrt((1 - 2 / a) / (1 + excess))) / np.sqrt(2 / 9 / a)
    furthest = _log_tail(np.sqrt(squares.max(1) / variance)) + np.log(2 * n)
    return (np.maximum(skewed, heavy) > NORMAL_SIGMAS) | (furthest < _log_tail(NORMAL_SIGMAS))


def quantiles(cumulants: Cumulants, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """For each trait and class of variant: the scores that have the p values of `DEVIATES`, as
    (traits, CLASSES + 1, deviates); and by trait, the least class that needs them, or infinity.

    A class stands for the variant with one kind of carrier that is in it.
    """
    count, classes = len(cumulants.largest), np.arange(CLASSES + 1) / CLASSES
    spread = 1 / (np.maximum(samples * classes**4, 1) + 3)  # share x (1 - share), of carriers
    share = 0.5 - np.sqrt(0.25 - spread)
    weights = np.column_stack([1 - share, -share]) / np.sqrt(samples * spread)[:, None]
    counts = samples * np.column_stack([share, 1 - share])
    grid = np.r_[np.geomspace(1.5, REFERENCE, 8), np.geomspace(6.3, 2 * samples**0.5 + 7, 16)]
    z = np.broadcast_to(grid, (count * len(classes), len(grid)))
    traits = np.repeat(np.arange(count), len(classes))
    weights, counts = (np.tile(x, (count, 1)) for x in (weights, counts))
    found = cumulants.deviates(traits, weights, counts, z, 28)
    scores = interpolate(np.broadcast_to(DEVIATES, (len(z), len(DEVIATES))), found, z)
    # From the commonest variant that needs it on. Between two classes, by how near each comes.
    short = np.maximum.accumulate(DOUBLED - found[:, 7].reshape(count, -1), 1)
    least = interpolate(np.zeros((count, 1)), short, np.broadcast_to(classes, short.shape))[:, 0]
    return scores.reshape(count, len(classes), -1), np.where(short[:, -1] > 0, least, np.inf)


def with_ends(cuts: np.ndarray) -> np.ndarray:
    """Adds to each row of cuts the t beyond which a test needs a saddlepoint of its own.

    That is the last cut, unless two are closer than a normal score's. They then near the most that
    a few carriers can give, where p falls off a cliff that the table's steps would smooth over.
    """
    before, after = cuts[..., :-1], cuts[..., 1:]
    squeeze = before - after * CLOSEST_CUTS
    ends = np.where(squeeze > 0, after - squeeze * CLIFF_MARGIN, cuts[..., -1:])
    return np.concatenate([cuts, ends.min(-1, keepdims=True)], -1)


def is_large_effect(own: np.ndarray, t: np.ndarray, df: int) -> np.ndarray:
    """From the t that has a test's calibrated p, and Student's."""
    return (own > t_of_deviate(np.array(SURE), df)) & (score_of(t, df) ** 2 > LARGE_SHARE * df)


def made_the_tails(trait: np.ndarray, genotypes: np.ndarray) -> bool:
    """Whether a test would need no saddlepoint once the variant's own effect is taken out."""
    left = (trait - genotypes * ((genotypes * trait).sum() / np.square(genotypes).sum()))[None]
    if np.abs(left).max() < 1e-9 or not departs_from_normal(left, len(trait))[0]:
        return True
    return bool(Cumulants.of(left).of_tests(genotypes[None], np.array([REFERENCE]))[0] >= DOUBLED)


def histogram(genotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and counts for `Cumulants.deviates`, from a variant freed of the covariates."""
    unit = genotypes / np.sqrt(np.square(genotypes).sum())
    bins = np.floor(unit * (WEIGHT_BINS / np.abs(unit).max())).astype(int) + WEIGHT_BINS
    counts, squares = (np.bincount(bins, x, 2 * WEIGHT_BINS + 1) for x in (None, unit * unit))
    sides = np.where(np.arange(len(counts)) < WEIGHT_BINS, -1, 1)
    return sides * np.sqrt(squares / counts.clip(1)), counts


def score_of(t: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """The standardised score that gives Student's t."""
    return t * np.sqrt((df + 1) / (df + t * t))


def t_of_score(z: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """No t has a score beyond the root of df + 1."""
    return z * np.sqrt(df / (df + 1 - z * z).clip(1e-6))


def t_of_deviate(deviate: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """The t with the same p, by the first terms of Hill's expansion (1970, Algorithm 395)."""
    y = np.square(deviate / (1 + (deviate * deviate + 3) / (48 * (df - 0.5) ** 2)))
    return np.sqrt(df * np.expm1((y / (df - 0.5)).clip(max=150)))


def interpolate(x: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """As `np.interp` on each row."""
    above = (known[:, None, :] < x[:, :, None]).sum(2).clip(1, known.shape[1] - 1)
    (x0, x1), (y0, y1) = (
        [np.take_along_axis(rows, at, 1) for at in (above - 1, above)] for rows in (known, values)
    )
    return y0 + (y1 - y0) * ((x - x0) / (x1 - x0).clip(1e-300)).clip(0, 1)


@cache
def _grids() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, knots, and (3, knots, nodes): node**0, 1 and 2 times exp(knot x node)."""
    nodes = np.sinh(np.linspace(-NODE_SCALE, NODE_SCALE, 2 * NODES + 1)) / np.sinh(NODE_SCALE)
    knots = 4 * np.sinh(STEP * (np.arange(2 * KNOTS) - (KNOTS - 0.5)))
    return nodes, knots, nodes ** np.arange(3)[:, None, None] * np.exp(knots[:, None] * nodes)


def _log_tail(z: np.ndarray | float) -> np.ndarray:
    """Of the normal distribution, within 0.3% for z >= 0 (Börjesson and Sundberg, 1979)."""
    z = np.maximum(z, 0)
    return -z * z / 2 - np.log(np.sqrt(2 * np.pi) * (0.661 * z + 0.339 * np.sqrt(z * z + 5.51)))


def _two_sided(log_p: np.ndarray) -> np.ndarray:
    log_tail = np.minimum(log_p, 0) - np.log(2)
    z = np.sqrt(-2 * log_tail)
    for _ in range(4):
        z = (z + (_log_tail(z) - log_tail) / (0.661 * z + 0.339 * np.sqrt(z * z + 5.51))).clip(0)
    return z
