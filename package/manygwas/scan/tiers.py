"""Sorting traits into tiers that have nearly the same samples, for the joint test."""

import numpy as np

MAX_TIERS = 32
SAME_SAMPLES = 0.8  # of those that either of two traits has, both have


def tiers(bits: np.ndarray, samples: int) -> list[np.ndarray]:
    """The traits of each, the tier with the most samples first.

    bits: (traits, bytes), from `np.packbits` of whether a trait has each sample.
    """
    counts = _count(bits)
    groups: list[list[int]] = []
    for trait in np.argsort(-counts, kind="stable").tolist():
        founders = bits[[group[0] for group in groups]]
        alike = _count(founders & bits[trait]) / _count(founders | bits[trait])
        if len(groups) == MAX_TIERS or alike.max(initial=0) >= SAME_SAMPLES:
            groups[alike.argmax()].append(trait)
        else:
            groups.append([trait])
    pending, found = [np.sort(group) for group in groups], list[np.ndarray]()
    while pending:
        group = pending.pop(0)
        held = _held_where_thin(bits[group], samples)
        if held.any() and not held.all() and len(pending) + len(found) + 2 <= MAX_TIERS:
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
