"""Sorting traits into tiers that have nearly the same samples, for the joint test."""

import numpy as np

from manygwas.errors import InputError

MAX_TIERS = 256
# Of the samples that either of two traits has, the share that both have: to be in one tier, and
# to be put in one once there are so many. The second is that of two independent halves.
SAME_SAMPLES, FEWEST_SHARED = 0.8, 0.3


def tiers(bits: np.ndarray, samples: int) -> list[np.ndarray]:
    """The traits of each, the tier with the most samples first.

    bits: (traits, bytes), from `np.packbits` of whether a trait has each sample.
    """
    counts = _count(bits)
    groups: list[list[int]] = []
    for trait in np.argsort(-counts, kind="stable").tolist():
        founders = bits[[group[0] for group in groups]]
        alike = _count(founders & bits[trait]) / _count(founders | bits[trait])
        is_full = len(groups) == MAX_TIERS
        if alike.max(initial=0) >= (FEWEST_SHARED if is_full else SAME_SAMPLES):
            groups[alike.argmax()].append(trait)
        elif is_full:
            raise InputError(
                f"The traits were measured on more than {MAX_TIERS} sets of samples that hardly "
                "overlap, which is too many for a joint test. Choose fewer with "
                "`phenotypes.traits: [NAMES]`, or set `scan.multivariate: false`."
            )
        else:
            groups.append([trait])
    pending, found = [np.sort(group) for group in groups], list[np.ndarray]()
    while pending:
        group = pending.pop(0)
        held = _held_where_thin(bits[group], samples)
        if held.any() and not held.all():
            pending += [group[held], group[~held]]
        else:
            found.append(group)
    return sorted(found, key=lambda group: -_count(np.bitwise_or.reduce(bits[group])))


def _held_where_thin(bits: np.ndarray, samples: int) -> np.ndarray:
    """Which traits remain in the samples that lack most of them, as those without a scan do."""
    held = np.zeros(samples, int)
    for top in range(0, len(bits), 256):
        held += np.unpackbits(bits[top : top + 256], axis=1, count=samples).sum(0, dtype=int)
    thin = np.packbits((held > 0) & (2 * held < len(bits)))
    return 2 * _count(bits & thin) > _count(thin)


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(-1, dtype=int)
