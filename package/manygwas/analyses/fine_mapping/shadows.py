"""Which variants outside a region explain a credible set in it, which is then their shadow."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from manygwas.analyses.fine_mapping.calls import HELD_BYTES, Calls
from manygwas.analyses.fine_mapping.fitting import TIED, Fitted
from manygwas.analyses.fine_mapping.linkage import COMPARED_CELLS, directions
from manygwas.analyses.fine_mapping.regions import Region
from manygwas.analyses.fine_mapping.signals import Tester
from manygwas.analyses.loci.shadows import LEAST_LEFT, MOST_NEIGHBOURS
from manygwas.compute.projection import orthonormal_basis

LEAST_T = 4.4  # a p of 1e-5
LEAST_TAKEN = 0.2  # of a chi-square. Each of up to nine equal signals takes that of their shadow's.
MOST_TESTS = 2**23  # that are held at once
TESTED_VARIANTS = 2**13  # in a block. With few samples, most of a test's time goes by the block.
# Adds these planned variants to the calls, if they have its samples, and gives them with a `row`.
Read = Callable[[Calls, np.ndarray], pa.Table]


def find_casters(
    region: Region,
    inside: Calls,
    fits: Sequence[Fitted],
    known: Mapping[int, np.ndarray],
    tester: Tester,
    read: Read,
) -> dict[int, set[int]]:
    """By trait, among the planned variants: the strongest few of each set's. Those that are `known`
    were in its fit, and are given by their places in the calls."""
    by_trait, found = {one.signal.trait: one for one in fits if one.sets}, defaultdict(list)
    rows = region.outside(by_trait) if by_trait else np.zeros(0)
    height = max(1, min(HELD_BYTES // inside.samples // 4, MOST_TESTS // max(1, len(by_trait))))
    for top in range(0, len(rows), height):
        with Calls(inside.private, TESTED_VARIANTS) as outside:
            numbers = (variants := read(outside, rows[top : top + height]))["row"].to_numpy()
            for signal in tester.scan(outside, variants, [*by_trait]) if len(variants) else ():
                t = np.abs(np.asarray(signal.t))
                if region.neighbours is not None:  # so that no other trait's can matter
                    t *= np.isin(numbers, region.outside([signal.trait]))
                fit, strong = by_trait[signal.trait], np.flatnonzero(t >= LEAST_T)
                own = _explaining(fit, inside, known[signal.trait], outside, strong, tester)
                for lead, variant, strength in own:
                    found[signal.trait, lead].append((strength, int(numbers[variant])))
    casters = defaultdict[int, set[int]](set)
    for (trait, _), some in found.items():
        casters[trait] |= {row for _, row in sorted(some)[-MOST_NEIGHBOURS:]}
    return casters


def _explaining(
    fit: Fitted,
    inside: Calls,
    known: np.ndarray,
    outside: Calls,
    strong: np.ndarray,
    tester: Tester,
) -> Iterator[tuple[int, int, float]]:
    """Each set's best variant with any outside that is stronger, and takes some of its chi-square.

    Both are taken given the other sets' best and the `known`, since several signals may cast one
    shadow together. That is by least squares, which is linear in the LD whatever the trait's own
    test is. That test only says which variants are `strong` enough to be compared.
    """
    if not len(strong):
        return
    [residual] = tester.cohort.read_residuals(np.array([fit.signal.trait]))
    projection, trait = tester.projection(fit.signal, ~np.isnan(residual)), np.nan_to_num(residual)
    leads = np.unique([one.members[0] for one in fit.sets])
    fitted = directions(inside, np.r_[leads, known], projection)
    size = max(1, COMPARED_CELLS // len(trait))
    for place, lead in enumerate(leads):
        given, _ = orthonormal_basis(np.delete(fitted, place, 0))
        [first], rest = _freed(fitted[[place]], given), trait - given @ trait @ given
        rest *= projection.df**0.5 / np.linalg.norm(rest)  # so that scores are z
        score = first @ rest
        for some in (strong[top : top + size] for top in range(0, len(strong), size)):
            second = _freed(directions(outside, some, projection), given)
            r, others = second @ first, second @ rest
            left = (score - r * others) ** 2 / (1 - r * r).clip(LEAST_LEFT)
            is_stronger = np.abs(others) > max(abs(score) * (1 + TIED), LEAST_T)
            for one in np.flatnonzero(is_stronger & (left < (1 - LEAST_TAKEN) * score**2)):
                yield lead, some[one], abs(others[one])


def _freed(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What the basis leaves of each, with a length of 1 unless that is next to nothing."""
    rows = rows - rows @ basis.T @ basis
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(LEAST_LEFT**0.5)
