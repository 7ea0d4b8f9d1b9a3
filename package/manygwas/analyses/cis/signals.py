"""The strongest variant of each trait, and of each group of traits, given any other variants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.features import Columns
from manygwas.analyses.cis.permuting import ABSENT, Shuffle
from manygwas.analyses.cis.window_p import Permuted
from manygwas.analyses.cis.windows import Pattern, Piece
from manygwas.compute.projection import orthonormal_basis
from manygwas.config import Config
from manygwas.genotypes.source import LABELS

MIN_DF = 5
EXPLAINED = 1e-14  # of a trait's sum of squares. Below it only rounding is left.


@dataclass(frozen=True)
class Signal:
    """A trait's best variant."""

    row: int  # in the piece
    variant: int  # in the window
    test: dict[str, Any]
    permuted: Permuted | None


def association_of(pattern: Pattern, given: Sequence[int] = ()) -> Association:
    """With the `given` variants of the window as further covariates."""
    basis, df = pattern.basis, pattern.projection.df
    if given:
        chosen = pattern.filled[list(given)]
        basis = orthonormal_basis(np.vstack([basis, chosen - chosen.mean(1, keepdims=True)]))[0]
        df -= len(basis) - len(pattern.basis)
    return Association(pattern.filled, basis, df, pattern.stretches)


def best_signals(
    piece: Piece, pattern: Pattern, association: Association, config: Config
) -> Iterator[Signal]:
    """Of each trait that has something left to test."""
    squares = np.square(pattern.residuals).sum(axis=1)
    left = squares - np.square(pattern.residuals @ association.basis.T).sum(axis=1)
    kept = left > EXPLAINED * squares
    if association.df < MIN_DF or not (association.testable.any() and kept.any()):
        return
    rows, count = pattern.rows[kept], config.section(Cis).permutations
    kinds = np.where(pattern.projection.present, piece.males, ABSENT).astype(np.int8)
    shuffle = Shuffle(count, config.seed, kinds) if count else None
    best, test, permuted = association.best(
        pattern.residuals[kept], piece.units["scale"][rows], shuffle
    )
    labels = piece.variants.select(LABELS).take(best)
    columns = {key: labels[key].to_numpy() for key in LABELS}
    columns |= frequencies(pattern, best) | with_methods(piece, test)
    for place, (row, variant) in enumerate(zip(rows.tolist(), best.tolist(), strict=True)):
        own = {key: values[place] for key, values in columns.items()} | {"df": association.df}
        yield Signal(row, variant, own, permuted[place] if permuted else None)


def strongest(piece: Piece, signals: Sequence[Signal]) -> Iterator[tuple[Signal, Permuted]]:
    """Of each cluster: the signal of its strongest trait, and the permutations of all of them."""
    clusters = defaultdict(list)
    for signal in sorted(signals, key=lambda one: one.row):
        if signal.permuted:
            clusters[piece.units["cluster"][signal.row]].append((signal, signal.permuted))
    for members in clusters.values():
        lead, joint = Permuted.joined([permuted for _, permuted in members])
        yield members[lead][0], joint


def frequencies(pattern: Pattern, variants: np.ndarray) -> Columns:
    """Among the pattern's donors. A dosage counts if it is more than half a copy."""
    own = pattern.before or pattern
    eaf, dosages = own.filled[variants].mean(axis=1) / 2, own.dosages[variants]
    minor = np.where(eaf[:, None] <= 0.5, dosages, 2 - dosages)
    carries = minor > 0.5
    copies = np.rint(minor.sum(axis=1, where=carries)).astype(int)
    n = np.full(len(eaf), own.projection.samples)
    return {"eaf": eaf, "n": n, "minor_samples": carries.sum(axis=1), "minor_copies": copies}


def with_methods(piece: Piece, test: Columns) -> Columns:
    usual = "mixed-exact" if piece.relatedness else "least-squares"
    names = np.array([usual, "saddlepoint"], object)
    kept = {key: values for key, values in test.items() if key != "corrected"}
    return kept | {"method": names[test["corrected"].astype(int)]}
