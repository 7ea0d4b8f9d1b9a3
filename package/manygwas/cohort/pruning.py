"""Leaving out variants for their LD: with a neighbour, or throughout a long region."""

import numpy as np

MAX_R2 = 0.2
# Human regions of long-range LD, in Mb, wide enough for GRCh37 and GRCh38 alike: around LCT, two
# centromeres, the MHC, and the inversions at 8p23 and 17q21.
HUMAN_REGIONS = (
    ("2", 133.5, 138),
    ("5", 44, 51.5),
    ("6", 25, 35),
    ("8", 7, 13.5),
    ("11", 45, 57.5),
    ("17", 43, 47.5),
)
# A component is local where the squared loadings of so many variants in a row have such a mean,
# against 1 over the genome. They are capped, since single variants may differ much by ancestry.
STRETCH, LOCAL_MEAN, CAP = 25, 4, 9


def unlinked_variants(codes: np.ndarray, reach: int | None = None) -> np.ndarray:
    """The variants that are in no strong LD with an earlier one of those, among the `reach`
    before them or however far away. codes: (samples, variants), centred and 0 where missing."""
    unit = codes.T.astype(np.float32, order="C")
    unit -= unit.mean(axis=1, keepdims=True)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(1)
    limit = np.clip(25 / len(codes), MAX_R2, 0.8) ** 0.5  # beyond chance among few samples
    kept = np.ones(len(unit), bool)
    for top in range(0, len(unit), 256):
        start = max(0, top - (reach or top))
        linked = np.abs(unit[top : top + 256] @ unit[start : top + 256].T) > limit
        linked[:, top - start :] &= np.tri(len(linked), k=-1, dtype=bool)  # with earlier ones only
        for row in np.flatnonzero(linked.any(axis=1)):
            kept[top + row] = not (linked[row] & kept[start : top + 256]).any()
    return np.flatnonzero(kept)


def in_human_regions(chromosomes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    inside = (
        (chromosomes == chrom) & (positions >= 1e6 * start) & (positions <= 1e6 * end)
        for chrom, start, end in HUMAN_REGIONS
    )
    return np.any(list(inside), axis=0)


def in_local_components(loadings: np.ndarray) -> np.ndarray:
    """Which variants lie in a stretch that drives a component, as an inversion's do.

    loadings: (components, variants), in the genome's order.
    """
    squares, window = np.square(loadings), np.ones(STRETCH)
    if squares.shape[1] < STRETCH:
        return np.zeros(squares.shape[1], bool)
    squares = np.minimum(squares / squares.mean(axis=1, keepdims=True), CAP)
    means = np.array([np.convolve(row, window / STRETCH, "valid") for row in squares])
    return np.convolve((means > LOCAL_MEAN).any(axis=0), window) > 0
