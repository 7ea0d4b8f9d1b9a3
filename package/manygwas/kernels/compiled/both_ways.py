"""../rounded.py's sums on a CPU, in the layouts of both_ways.c and tabulated.c."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.planes import aligned, aligned_zeros
from manygwas.kernels.product import padded
from manygwas.kernels.relationship import Streamed
from manygwas.kernels.rounded import BLOCK, Plane, Rounded

# From so many rows, looking up a whole panel of them is faster than multiplying.
FEWEST_TABULATED = 20


def plane_sums(
    library: Library, matrix: Streamed, plane: Plane, factors: Rounded, over_samples: bool
) -> Tensor:
    tiles = _Tiles(library, matrix, over_samples, 4 * library.tile_bytes)
    if plane == Plane.GAPS:
        return tiles.gaps(factors.values)
    if plane == Plane.OTHERS and library.tabulated_rows and len(factors.limbs) >= FEWEST_TABULATED:
        return tiles.looked_up(factors)
    return tiles.multiplied(plane, factors)


@dataclass(frozen=True)
class _Tiles:
    """A worker takes `size` results at a time."""

    library: Library
    matrix: Streamed
    over_samples: bool
    size: int

    def gaps(self, factors: Tensor) -> Tensor:
        count, places = factors.shape
        columns = padded(count, 8)
        values, sums = (aligned(rows, columns, dtype=np.float32) for rows in (places, self._width))
        torch.from_numpy(values)[:, :count] = factors.T
        values[:, count:] = sums[:] = 0
        total = torch.empty(count, self._width, dtype=torch.float64, device="cpu")

        def add(left: int) -> None:
            own = sums[left * self.over_samples :]
            self.library.call("gap_sums", *self._source(left), values, columns, own)
            for top in range(left, left + self.size, BLOCK):  # transposed within the cache
                total[:, top : top + BLOCK] = torch.from_numpy(sums[top : top + BLOCK, :count]).T

        list(self.matrix.workers(add, range(0, self._width, self.size)))
        return total

    def multiplied(self, plane: Plane, factors: Rounded) -> Tensor:
        limbs = factors.limbs.unflatten(2, (-1, 4, 4)).mT if self.over_samples else factors.limbs
        rows = [one.transpose(0, 1).contiguous().numpy() for one in (limbs, factors.scales)]

        def sums(left: int) -> Tensor:
            own = np.zeros((len(limbs), self.size + 8))  # whose rows fall in different cache sets
            self.library.call("plane_sums", *self._source(left), plane, *rows, own, *own.shape)
            return torch.from_numpy(own)[:, : self.size]

        return self._by_factor(factors, sums, 4)

    def looked_up(self, factors: Rounded) -> Tensor:
        (count, blocks), panel = factors.scales.shape, self.library.tabulated_rows
        panels, spare = -(-count // panel), -count % panel
        limbs = aligned(blocks, panels, BLOCK, panel // 2, 2, dtype=np.int16)
        halves = pad(factors.limbs, (0, 0, 0, 0, 0, spare)).view(panels, 2, -1, blocks, BLOCK)
        torch.from_numpy(limbs).copy_(halves.permute(3, 0, 4, 2, 1))
        scales = pad(factors.scales.T, (0, spare)).double().contiguous().numpy()

        def sums(left: int) -> Tensor:
            own = aligned_zeros(panels, self.size, panel, dtype=np.float64)
            self.library.call("tabulated_sums", *self._source(left), limbs, scales, panels, own)
            return torch.from_numpy(own).mT.flatten(0, 1)[:count]

        return self._by_factor(factors, sums, 32)

    def _by_factor(self, factors: Rounded, sums: Callable[[int], Tensor], ways: int) -> Tensor:
        """Adds up each factor's limbs. `sums` deals a tile's samples out in so many runs."""
        count, ways = len(factors.values), 1 if self.over_samples else ways
        total = torch.empty(count, self._width, dtype=torch.float64, device="cpu")

        def add(left: int) -> None:
            found = sums(left)
            found = found[:count].index_add_(0, factors.owners[count:], found[count:])
            found = found.unflatten(1, (ways, -1)).mT
            total[:, left : left + self.size].view(found.shape).copy_(found)

        list(self.matrix.workers(add, range(0, self._width, self.size)))
        return total

    def _source(self, left: int) -> tuple[object, ...]:
        calls = self.matrix.calls.numpy()
        own = calls[left : left + self.size] if self.over_samples else calls
        return own, *own.shape, -1 if self.over_samples else left // 4

    @property
    def _width(self) -> int:
        matrix = self.matrix
        return padded(len(matrix.calls) if self.over_samples else matrix.samples, self.size)
