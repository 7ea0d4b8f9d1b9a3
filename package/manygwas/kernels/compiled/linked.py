"""The difference product in the compiled kernels. ../linkage.py is its reference."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.compiled.direct import Codes
from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.listed import Entries, Members, Words, new_sums
from manygwas.kernels.compiled.planes import (
    WORD_BITS,
    CompiledProduct,
    Planes,
    aligned,
    marks_of,
    stride_of,
)
from manygwas.kernels.planes import Genotypes
from manygwas.kernels.product import Weights
from manygwas.system.threads import unlocked_property

# A parent costs as much as this many entries, and those of this share of the samples.
PARENT_ENTRIES, PARENT_SHARE = 4, 0.001
# Fetching the dense weights costs as much as multiplying them with this many variants.
DENSE_START = 24
# With few traits, a block of dosages with a larger share of entries is not worth listing.
DIRECT_SHARE = 0.15
# Up to so many rows, dosages need no planes of bytes: for weights, and for the squares under masks.
DIRECT_ROWS, DIRECT_MASKS = 320, 64


@dataclass(frozen=True)
class LinkedProduct(CompiledProduct):
    """Each variant goes by its differences, or by the dense product where that costs less."""

    breakeven: float  # the share of a variant's samples whose entries cost as much as that
    is_narrow: bool = False  # whether the traits are few

    @property
    def name(self) -> str:
        return f"{self.dense.name} with linkage"

    @property
    def dense(self) -> CompiledProduct:
        return CompiledProduct(self.library)

    def weights(self, integers: Tensor, limbs: int) -> Weights:
        return Words.of(integers, self.library, partial(self.dense.weights, limbs=limbs))

    def unpacked(self, packed: Tensor, positions: Tensor) -> Genotypes:
        data = packed.numpy()
        return self._counted(data, marks_of(positions.numpy(), data.shape[1]), len(positions))

    def genotypes(self, codes: Tensor, unit: int) -> Genotypes:
        source, (variants, samples) = codes.numpy(), codes.shape
        if codes.dtype == torch.int32:  # too fine for an entry
            found = self.dense.genotypes(codes, unit)
            assert isinstance(found.called, Planes) and isinstance(found.missing, Planes | None)
            gaps = Unlinked(found.missing) if found.missing else None
            return replace(found, called=Unlinked(found.called), missing=gaps)
        packed = np.empty((variants, -(-samples // 4)), np.uint8)
        if codes.dtype == torch.int8:
            self.library.call("pack_calls", source, variants, samples, packed)
            return self._counted(packed, None, samples)
        squares, fractions = np.empty((1, variants)), np.empty(variants, np.int64)
        self.library.call("pack_dosages", source, *codes.shape, unit, packed, squares, fractions)
        nearest = self._counted(packed, None, samples)
        assert isinstance(nearest.called, Calls)
        called = Dosages(nearest.called, codes, unit, fractions)
        return Dosed(unit, called, nearest.missing, nearest.incomplete, torch.tensor(squares))

    def _counted(self, packed: np.ndarray, wanted: np.ndarray | None, samples: int) -> Genotypes:
        variants, stride = len(packed), stride_of(samples // 4 + 9)
        called, missing = aligned(variants, stride), aligned(variants, stride)
        incomplete, squares = np.empty(variants, np.int64), np.empty((1, variants))
        source, sizes = (packed, packed.shape[1], wanted), (variants, samples, stride)
        count = self.library.call(
            "count_calls", *source, *sizes, called, missing, incomplete, squares
        )
        gaps = Calls(self, missing[:count], samples) if count else None
        rest = map(torch.from_numpy, (incomplete[:count], squares))
        return Counted(1, Calls(self, called, samples), gaps, *rest)


@dataclass(frozen=True)
class Unlinked:
    planes: Planes

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Words)
        return self.planes.times(weights.dense)

    def add_sets(self, sets: Members, total: Tensor) -> None:
        for some in (sets.shared, sets.own):
            self.planes.add_sets(some, total)

    def squared(self) -> "Unlinked":
        return Unlinked(self.planes.squared())


@dataclass(frozen=True)
class Route:
    """For one plane of a block: the entries of some variants, and the dense planes of others."""

    links: np.ndarray  # with zeros for a variant that is not listed
    entries: Entries
    others: np.ndarray
    planes: Planes | None

    def add_to(self, sums: np.ndarray, weights: Words) -> None:
        """The others' sums replace what was there."""
        self.entries.add_to(sums, weights)
        if self.planes:
            sums[self.others, : weights.rows] = self.planes.times(weights.dense).T

    def add_parents(self, sums: np.ndarray, totals: np.ndarray) -> None:
        links = self.links, len(self.links), totals, totals.size
        self.entries.library.call("add_parents", *links, sums, sums.shape[1])


@dataclass(frozen=True)
class Calls:
    product: LinkedProduct
    counts: np.ndarray  # as in counts.c
    samples: int

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Words)
        if len(self._route.others) == len(self.counts):
            return self.whole.times(weights.dense)
        return _by_row(self.sums(self._route, weights), weights.rows, self.product.library)

    def by_variant(self, weights: Words) -> np.ndarray:
        """As `times`, but (variants, rows), which saves turning it."""
        if len(self._route.others) == len(self.counts):
            return self.whole.times(weights.dense).numpy().T
        return self.sums(self._route, weights)[:, : weights.rows]

    def add_sets(self, sets: Members, total: Tensor) -> None:
        route, (count, rows, variants) = self._route, total.shape
        if len(route.others) == variants:
            return Unlinked(self.whole).add_sets(sets, total)
        route.entries.add_members(sums := new_sums(variants, count * rows), sets)
        if route.planes:
            route.planes.add_sets(
                sets.shared, known := total.new_zeros(count, rows, len(route.others))
            )
            sums[route.others, : count * rows] = known.flatten(0, 1).T
        route.add_parents(sums, sets.totals)
        self.product.library.call("turn", sums, *sums.shape, count * rows, total.numpy(), True)
        if sets.own.starts[-1]:
            self.whole.add_sets(sets.own, total)

    def squared(self) -> Unlinked:
        return Unlinked(self.whole.squared())

    @unlocked_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """(variants, 1 + parents), and the share of each remainder that is likely not zero."""
        library, (variants, stride) = self.product.library, self.counts.shape
        links, shares = np.empty((variants, 1 + library.most_parents), np.int32), np.empty(variants)
        sizes = variants, self.samples, stride, PARENT_SHARE + PARENT_ENTRIES / self.samples
        library.call("choose_parents", self.counts, *sizes, links, shares)
        return links, shares

    def route(self, wanted: np.ndarray) -> Route:
        """For the marked variants, and so for their forebears."""
        (links, shares), needed, new = self.links, wanted.copy(), wanted
        is_dense = _better_dense(shares, self.product.breakeven)
        links = links * ~is_dense[:, None]
        while new.any():
            parents = np.bincount(np.abs(links[new, 1:]).ravel(), minlength=len(links) + 1)[1:]
            needed |= (new := (parents > 0) & ~needed)
        listed, others = np.flatnonzero(needed & ~is_dense), np.flatnonzero(needed & is_dense)
        source, likely = (self.counts, self.counts.shape[1], links), shares[listed].sum()
        lists = source, self.samples, listed, likely * self.samples
        entries = Entries.of(self.product.library, "list_remainders", *lists)
        if len(others) == len(links):
            return Route(links, entries, others, self.whole)
        planes = self._planes(self.counts[others]) if len(others) else None
        return Route(links * needed[:, None], entries, others, planes)

    def sums(self, route: Route, weights: Words) -> np.ndarray:
        route.add_to(sums := new_sums(len(self.counts), weights.height), weights)
        route.add_parents(sums, weights.totals)
        return sums

    @unlocked_property
    def whole(self) -> Planes:
        return self._planes(self.counts)

    @unlocked_property
    def _route(self) -> Route:
        return self.route(np.ones(len(self.counts), bool))

    def _planes(self, counts: np.ndarray) -> Planes:
        calls = aligned(1, len(counts), stride_of(self.samples))
        self.product.library.call("expand_counts", counts, *counts.shape, calls.shape[2], calls)
        return Planes(self.product.library, calls, 2)


class Counted(Genotypes):
    """Of hard calls."""

    def squares(self, weights: Weights, sums: Tensor) -> Tensor:
        """A call's square is the call, and 2 more if it is 2. The twos have their own linkage."""
        return self._twos.times(weights).mul_(2).add_(sums)

    @unlocked_property
    def _twos(self) -> Calls:
        calls = self.called
        assert isinstance(calls, Calls)
        twos = np.right_shift(calls.counts, 1, out=aligned(*calls.counts.shape))
        return replace(calls, counts=np.bitwise_and(twos, 0x55, out=twos))


class Dosed(Genotypes):
    """Of 16-bit dosages."""

    def squares(self, weights: Weights, sums: Tensor) -> Tensor:
        """g² = 2 g - g (2 - g), and the last is 0 for nearly everyone at a rare variant."""
        assert isinstance(weights, Words) and isinstance(self.called, Dosages)
        if weights.levels == 1 and weights.rows > DIRECT_MASKS:
            return super().squares(weights, sums)
        return 2 * self.unit * sums - self.called.whole.direct.times(weights.pairs, folded=True)


@dataclass(frozen=True)
class Unlisted:
    """Some variants' dosages, for the dense product."""

    direct: Codes

    def times(self, weights: Words) -> Tensor:
        if weights.rows <= DIRECT_ROWS:
            return self.direct.times(weights.pairs)
        return self.planes.times(weights.dense)

    @unlocked_property
    def planes(self) -> Planes:
        codes, chosen = self.direct.codes, np.sort(self.direct.order)
        some = torch.from_numpy(codes if len(chosen) == len(codes) else codes[chosen])
        planes = CompiledProduct(self.direct.library).genotypes(some, self.direct.unit).called
        assert isinstance(planes, Planes)
        return planes


@dataclass(frozen=True)
class Dosages:
    """unit x the nearest call + a fraction, which is zero for a sample that is imputed well."""

    nearest: Calls
    codes: Tensor
    unit: int
    fractions: np.ndarray  # by variant, how many are not zero

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Words)
        if not self._routes:
            return self.whole.times(weights)
        sums = self._sums(self._routes, weights)
        return _by_row(sums, weights.rows, self.nearest.product.library)

    def by_variant(self, weights: Words) -> np.ndarray:
        if not self._routes:
            return self.whole.times(weights).numpy().T
        return self._sums(self._routes, weights)[:, : weights.rows]

    def _sums(self, routes: tuple[Route, Entries, Unlisted], weights: Words) -> np.ndarray:
        calls, fractions, others = routes
        sums = self.nearest.sums(calls, weights)
        sums *= self.unit
        fractions.add_to(sums, weights)
        if len(rows := np.sort(others.direct.order)):
            sums[rows, : weights.rows] = others.times(weights).T
        return sums

    def add_sets(self, sets: Members, total: Tensor) -> None:
        Unlinked(self.whole.planes).add_sets(sets, total)

    def squared(self) -> Unlinked:
        return Unlinked(self.whole.planes.squared())

    @unlocked_property
    def whole(self) -> Unlisted:
        return self._unlisted(np.arange(len(self.codes)))

    @unlocked_property
    def _shares(self) -> np.ndarray:
        """Of each variant's samples, that would be entries."""
        calls = self.nearest.links[1].clip(max=self.nearest.product.breakeven)
        return calls + self.fractions / self.nearest.samples

    @unlocked_property
    def _routes(self) -> tuple[Route, Entries, Unlisted] | None:
        product, samples = self.nearest.product, self.nearest.samples
        planes = -(-(2 * self.unit).bit_length() // WORD_BITS)
        is_dense = _better_dense(self._shares, 1.2 * planes * product.breakeven)
        if is_dense.all() or (product.is_narrow and self._shares.mean() > DIRECT_SHARE):
            return None
        listed, others = np.flatnonzero(~is_dense), np.flatnonzero(is_dense)
        lists = (self.codes.numpy(), self.unit), samples, listed, 1.1 * self.fractions[listed].sum()
        entries = Entries.of(product.library, "list_fractions", *lists)
        return self.nearest.route(~is_dense), entries, self._unlisted(others)

    def _unlisted(self, chosen: np.ndarray) -> Unlisted:
        order = chosen[self._shares[chosen].argsort()]
        return Unlisted(Codes(self.nearest.product.library, self.codes.numpy(), self.unit, order))


def _better_dense(shares: np.ndarray, breakeven: float) -> np.ndarray:
    saved = shares - breakeven
    return (saved > 0) & (saved.clip(0).sum() > DENSE_START * breakeven)


def _by_row(sums: np.ndarray, rows: int, library: Library) -> Tensor:
    library.call("turn", sums, *sums.shape, rows, turned := np.empty((rows, len(sums))), False)
    return torch.from_numpy(turned)
