"""A relationship matrix of close relatives only, as a block for each family."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rotation:
    """K's eigenvectors. A sample with no relative is its own, so only the last rows turn,
    and they do so in place."""

    values: Tensor  # by `Families.order`
    vectors: list[Tensor]  # for each size: (families, members, eigenvectors)

    def along(self, columns: Tensor) -> Tensor:
        return _multiply_last([blocks.mT for blocks in self.vectors], columns)

    def back(self, columns: Tensor) -> Tensor:
        return _multiply_last(self.vectors, columns)


@dataclass(frozen=True)
class Families:
    """A `Relationship`, of which no chromosome can be left out."""

    diagonal: Tensor
    order: Tensor  # the samples, by the size of their family and then by family
    blocks: list[Tensor]  # for each size from 2: (families, size, size)

    @staticmethod
    def of(by_size: Iterable[tuple[Tensor, Tensor]]) -> "Families":
        """From the members (families, size) and the blocks of each size, in increasing order."""
        members, blocks = zip(*by_size, strict=True)
        order = torch.cat([one.flatten() for one in members])
        diagonal = torch.cat([one.diagonal(0, 1, 2).flatten() for one in blocks])
        larger = [one for one in blocks if one.shape[1] > 1]
        return Families(diagonal.index_copy(0, order, diagonal), order, larger)

    @property
    def alone(self) -> int:
        """How many samples have no relative."""
        return len(self.order) - sum(_sizes(self.blocks))

    def times(
        self, vectors: Tensor, left_out: Tensor | None = None, rough: Tensor | None = None
    ) -> Tensor:
        related = self.order[self.alone :]
        product = _multiply_last(self.blocks, vectors.index_select(1, related).T.contiguous())
        return (vectors * self.diagonal).index_copy_(1, related, product.T)

    def on(self, present: Tensor) -> Rotation:
        """An absent sample stands apart, with an eigenvalue of 1. `present` goes by `order`.

        Only the families that lack someone are decomposed again.
        """
        alone, *by_size = present.split([self.alone, *_sizes(self.blocks)])
        values, vectors = [self.diagonal[self.order[: len(alone)]].where(alone, 1)], []
        for blocks, whole, has in zip(self.blocks, self._whole, by_size, strict=True):
            rows = (~(has := has.view(blocks.shape[:2]))).any(1).nonzero()[:, 0]
            own = blocks[rows] * (has[rows, :, None] & has[rows, None])
            own.diagonal(0, 1, 2).add_(~has[rows])
            again = torch.linalg.eigh(own)
            values.append(whole[0].index_copy(0, rows, again[0]).flatten())
            vectors.append(whole[1].index_copy(0, rows, again[1]))
        return Rotation(torch.cat(values).clamp_(min=0), vectors)

    @cached_property
    def _whole(self) -> list[tuple[Tensor, Tensor]]:
        return [(x, vectors.contiguous()) for x, vectors in map(torch.linalg.eigh, self.blocks)]


def _sizes(by_size: list[Tensor]) -> list[int]:
    return [blocks.shape[:2].numel() for blocks in by_size]


def _multiply_last(by_size: list[Tensor], columns: Tensor) -> Tensor:
    """In place: each family's rows, which are the last, by its block."""
    sizes = _sizes(by_size)
    parts = columns.split([len(columns) - sum(sizes), *sizes])[1:]
    for blocks, own in zip(by_size, parts, strict=True):
        own = own.unflatten(0, blocks.shape[:2])
        own.copy_(torch.bmm(blocks.to(own.dtype), own))
    return columns
