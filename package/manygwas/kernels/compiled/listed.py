"""Listed entries of genotypes, and weights by sample, in the layouts of linkage.h."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.compiled.direct import Pairs
from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.planes import SPARSE, CompiledProduct, Sets, aligned, aligned_zeros
from manygwas.kernels.product import Weights, padded, signed_digits


@dataclass(frozen=True)
class Words(Weights):
    """Its digits are (strips, samples, words of a strip), and its rows fill whole vectors."""

    totals: np.ndarray  # by row
    firsts: np.ndarray  # by sample, where its outliers start
    outliers: np.ndarray  # (outliers, 2): each one's row, and what remains above its words
    as_dense: Callable[[Tensor], Weights]
    library: Library

    @staticmethod
    def of(integers: Tensor, library: Library, as_dense: Callable[[Tensor], Weights]) -> "Words":
        (rows, samples), width = integers.shape, 2 * library.strip
        height, levels = padded(rows, width // 4), [integers.short()]
        far = (integers != levels[0]).view(torch.int8)
        outliers, owners = np.zeros((4, 2), np.int32), np.zeros(0, int)
        if SPARSE * (count := far.count_nonzero()) > far.numel():
            levels = signed_digits(integers, 16, 2)[0]
        elif count:
            owners, found = far.T.nonzero().T.numpy()
            rests = signed_digits(integers[found, owners], 16, 1)[1]
            outliers = np.vstack([np.column_stack([found, rests]), outliers], dtype=np.int32)
        shape = -(-len(levels) * height // width), padded(samples, 64), width
        strips = aligned_zeros(*shape, dtype=np.int16)
        for level, words in enumerate(levels):
            source = words.contiguous().numpy(), rows, samples
            library.call("lay_words", *source, level * height, strips, strips.shape[1])
        firsts = np.searchsorted(owners, np.arange(strips.shape[1] + 1)).astype(np.int32)
        totals = integers.numpy().sum(axis=1, dtype=np.int64).astype(np.float64)
        rest = totals, firsts, outliers, as_dense, library
        return Words(torch.from_numpy(strips), rows, len(levels), None, None, *rest)

    @property
    def height(self) -> int:
        return padded(self.rows, self.digits.shape[2] // 4)

    @cached_property
    def dense(self) -> Weights:
        """Made only if some variant needs it, since it takes as much memory again."""
        return self.as_dense(self._integers())

    @cached_property
    def pairs(self) -> Pairs:
        """Likewise."""
        return Pairs.of(self._integers(), 2 if self.firsts[-1] else self.levels, self.library)

    def _integers(self) -> Tensor:
        words = self.digits.mT.flatten(0, 1)
        integers = words[: self.rows].int()
        if self.levels > 1:
            integers += words[self.height :][: self.rows].int() << 16
        rows, rests = torch.from_numpy(self.outliers[:-4]).T
        owners = torch.repeat_interleave(torch.from_numpy(np.diff(self.firsts)))
        integers[rows, owners] += rests << 16
        return integers.contiguous()


@dataclass(frozen=True)
class Members:
    """Sets of samples, of which the `shared` ones all give a sample the same weights."""

    shared: Sets  # both number every set, and leave the others empty
    own: Sets
    weights: np.ndarray  # (samples, rows in whole vectors)
    firsts: np.ndarray  # by sample, where its sets start in `owners`
    owners: np.ndarray
    totals: np.ndarray  # (sets, rows)

    @staticmethod
    def of(
        sets: Sequence[tuple[Tensor, Tensor]],
        limbs: int,
        shared: np.ndarray,
        samples: int,
        library: Library,
    ) -> "Members":
        rows, none = len(sets[0][1]), (sets[0][0][:0], sets[0][1][:, :0])
        dense = CompiledProduct(library)
        common, own = (
            [one if mark else none for one, mark in zip(sets, marks, strict=True)]
            for marks in (shared, ~shared)
        )
        shape = padded(samples, 64), padded(rows, library.strip // 4)
        weights = aligned_zeros(*shape, dtype=np.int32)
        for listed, integers in common:
            weights[listed.numpy(), :rows] = integers.T
        everyone = np.concatenate([listed for listed, _ in common])
        owners = np.arange(len(sets), dtype=np.uint16).repeat([len(listed) for listed, _ in common])
        firsts = np.cumsum(np.bincount(everyone + 1, minlength=len(weights) + 1), dtype=np.int32)
        first, second = (dense.sets(some, limbs, torch.device("cpu")) for some in (common, own))
        totals = torch.stack([integers.sum(1) for _, integers in common]).double().numpy()
        return Members(first, second, weights, firsts, owners[everyone.argsort()], totals)

    @cached_property
    def largest(self) -> int:
        return int(np.abs(self.weights).max(initial=1))


def new_sums(variants: int, rows: int) -> np.ndarray:
    """Zeros, with an odd number of cache lines for each variant."""
    return aligned_zeros(variants, (-(-rows // 8) | 1) * 8, dtype=np.float64)


@dataclass(frozen=True)
class Entries:
    library: Library
    samples: int
    items: np.ndarray
    starts: np.ndarray  # of each tile's items

    @staticmethod
    def of(
        library: Library,
        lister: str,
        source: tuple,
        samples: int,
        chosen: np.ndarray,
        likely: float,
    ) -> "Entries":
        """Of the `chosen` variants, which are `likely` to have that many entries in all."""
        starts = np.empty(-(-samples // library.tile_samples) + 1, np.int64)
        room = int(0.6 * likely) + 2 * len(chosen) * len(starts) + 2 * library.tile_samples
        while True:
            items, loads = np.empty(room, np.uint64), np.zeros(len(chosen), np.int32)
            lists: Any = chosen, len(chosen), loads, items, room, starts
            if library.call(lister, *source, samples, *lists):
                return Entries(library, samples, items, starts)
            room *= 2

    def add_to(self, sums: np.ndarray, weights: Words) -> None:
        """sums (variants, rows and more) += entries @ weights.T"""
        entries, target = self._for(weights.digits.shape[1]), (sums, sums.shape[1])
        kept = aligned(len(sums), 4 * self.library.strip, dtype=np.int32)
        words = weights.digits.numpy(), weights.height, weights.levels
        self.library.call("multiply_listed", *words, *entries, len(sums), kept, *target)
        if weights.firsts[-1]:
            self.library.call("add_outliers", weights.firsts, weights.outliers, *entries, *target)

    def add_members(self, sums: np.ndarray, members: Members) -> None:
        """sums (variants, sets x rows and more) += the sums of calls over each shared set."""
        sets, (samples, lanes) = len(members.shared.starts) - 1, members.weights.shape
        held = aligned_zeros(sets, lanes, dtype=np.int32)
        self.library.call(
            "add_members",
            *(members.weights, members.largest, members.firsts, members.owners, sets),
            *(members.shared.rows, *self._for(samples), self.starts.copy()),
            *(len(sums), held, sums, sums.shape[1]),
        )

    def _for(self, samples: int) -> tuple[int, np.ndarray, np.ndarray]:
        if samples != padded(self.samples, 64):
            raise ValueError("the weights are for another number of samples")
        return samples, self.items, self.starts
