"""Telling one region's LD from ancestry and relatives, where it does not fade along the region.

Haplotypes that pair at random leave as many heterozygotes as are due, which a mix of populations
does not. And sharing them joins most people into one chain, which families do not.
"""

import numpy as np

from manygwas.analyses.prepare.inflation.estimate import MARGIN, Estimates, Structure
from manygwas.analyses.prepare.inflation.markers import MAX_MISSING, MIN_MAFS, Thinned
from manygwas.cohort.sparse_matrix import SparseMatrix, as_pairs
from manygwas.cohort.thinning import common_calls, thinned

MOST_CALLS = 2**28
SHARING = 0.3  # the relationship of a pair with a haplotype in common, less its noise


def without_ld(
    found: Thinned, fixed: Estimates, structure: Structure
) -> tuple[Estimates, Structure] | None:
    """None if LD accounts for every trait that is past the limit."""
    inbreeding, se = _inbreeding(found)
    is_chain = _is_one_chain(structure)
    # Ancestry gives half the share that its axes explain. Uncertain dosages give far below 0.
    bound = max(structure.from_axes / 4, (2 * MARGIN if is_chain else MARGIN) * se)
    if not -2 * bound < inbreeding < bound:
        return fixed, structure
    fixed = fixed.for_relatives_only()
    return (fixed, structure) if fixed.is_past.any() and not is_chain else None


def _inbreeding(found: Thinned) -> tuple[float, float]:
    """The correlation between a person's two copies, and its standard error."""
    samples = len(found.positions)
    wanted = min(len(found.places), MOST_CALLS // samples)
    encode = common_calls(MIN_MAFS[-1], MAX_MISSING)
    calls, _ = thinned(found.files, found.positions, wanted, encode)
    if not calls.size:
        return np.inf, 0
    by_sample = np.zeros(samples)
    for variant in calls.T.clip(-1):
        mean = variant[variant >= 0].mean()
        odds = mean / (2 - mean)
        by_sample += np.array([odds, -1, 1 / odds, 0])[variant] / calls.shape[1]
    return by_sample.mean() + 1 / (2 * samples), by_sample.std() / samples**0.5


def _is_one_chain(structure: Structure) -> bool:
    pairs, samples = structure.pairs, structure.markers.samples
    links = as_pairs(pairs.first, pairs.second, pairs.relationship)[pairs.relationship > SHARING]
    return 2 * SparseMatrix(links, np.ones(samples)).largest_family > samples
