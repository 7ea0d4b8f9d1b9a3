"""Which variants outside a region explain a credible set in it, which is then their shadow."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from manygwas.analyses.fine_mapping.calls import HELD_BYTES, Calls
from manygwas.analyses.fine_mapping.fitting import TIED, Fitted
from manygwas.analyses.fine_mapping.linkage import COMPARED_CELLS, directions
from manygwas.analyses.fine_mapping.regions import Region
from manygwas.analyses.fine_mapping.signals import Tester
from manygwas.analyses.loci.shadows import LEAST_LEFT, MOST_NEIGHBOURS

LEAST_T = 4.4  # a p of 1e-5
MOST_TESTS = 2**23  # that are held at once
# Adds these planned variants to the calls, if they have its samples, and gives them with a `row`.
Read = Callable[[Calls, np.ndarray], pa.Table]


def find_casters(
    region: Region, inside: Calls, fits: Sequence[Fitted], tester: Tester, read: Read
) -> dict[int, set[int]]:
    """By trait, among the planned variants: the strongest few of each set's."""
    by_trait, found = {one.signal.trait: one for one in fits if one.sets}, defaultdict(list)
    rows = region.outside(by_trait) if by_trait else np.zeros(0)
    height = max(1, min(HELD_BYTES // inside.samples // 4, MOST_TESTS // max(1, len(by_trait))))
    for top in range(0, len(rows), height):
        with Calls(inside.private) as outside:
            numbers = (variants := read(outside, rows[top : top + height]))["row"].to_numpy()
            for signal in tester.scan(outside, variants, [*by_trait]) if len(variants) else ():
                t = np.abs(np.asarray(signal.t))
                if region.neighbours is not None:  # so that no other trait's can matter
                    t *= np.isin(numbers, region.outside([signal.trait]))
                own = _explaining(by_trait[signal.trait], t, inside, outside, tester)
                for lead, variant, strength in own:
                    found[signal.trait, lead].append((strength, int(numbers[variant])))
    casters = defaultdict[int, set[int]](set)
    for (trait, _), some in found.items():
        casters[trait] |= {row for _, row in sorted(some)[-MOST_NEIGHBOURS:]}
    return casters


def _explaining(
    fit: Fitted, t: np.ndarray, inside: Calls, outside: Calls, tester: Tester
) -> Iterator[tuple[int, int, float]]:
    """Each set's best variant with any outside that is stronger, and takes half its chi-square.

    They are compared by least squares, which is linear in the LD whatever the trait's own test
    is. That test's `t` only spares most variants the comparison.
    """
    leads = np.unique([one.members[0] for one in fit.sets])
    least = max(LEAST_T, np.abs(np.asarray(fit.signal.t)[leads]).min() / 2)
    if not len(strong := np.flatnonzero(t >= least)):
        return
    [residual] = tester.cohort.read_residuals(np.array([fit.signal.trait]))
    projection, trait = tester.projection(fit.signal, ~np.isnan(residual)), np.nan_to_num(residual)
    scores = (first := directions(inside, leads, projection)) @ trait[:, None]
    size = max(1, COMPARED_CELLS // len(trait))
    for some in (strong[top : top + size] for top in range(0, len(strong), size)):
        second = directions(outside, some, projection)
        r, others = first @ second.T, second @ trait
        left = (scores - r * others) ** 2 / (1 - r * r).clip(LEAST_LEFT)
        explains = (np.abs(others) > np.abs(scores) * (1 + TIED)) & (2 * left < scores**2)
        for lead, one in zip(*explains.nonzero(), strict=True):
            yield leads[lead], some[one], abs(others[one])
