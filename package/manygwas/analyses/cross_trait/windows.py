"""Sums of LD over each variant's window, along one chromosome of one or two references."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from manygwas.compute.backend import Backend
from manygwas.kernels.ld import Left, covariances, keep_window, unbiased_product
from manygwas.system.progress import Progress
from manygwas.system.threads import in_order

if TYPE_CHECKING:  # the GPU tests run without the config's libraries
    from manygwas.analyses.cross_trait.genotypes import LdGenotypes

CPU_HEIGHT, GPU_HEIGHT = 384, 4096  # a tile then stays in the cache, or fills the device


@dataclass(frozen=True)
class Stretch:
    """Polymorphic variants of one chromosome, in order. A missing call counts as the mean."""

    genotypes: "LdGenotypes"
    samples: int
    variants: pa.Table
    total: np.ndarray  # copies of the effect allele
    centred_ss: np.ndarray
    missing: np.ndarray  # the share of calls

    @staticmethod
    def of(genotypes: "LdGenotypes", chrom: str) -> "Stretch":
        variants, samples, parts = genotypes.variants(chrom), len(genotypes.samples(chrom)), []
        for block in genotypes.blocks(variants, 2**20 // samples + 1):
            called, codes = samples - np.count_nonzero(block.codes < 0, axis=1), block.codes.clip(0)
            total = codes.sum(axis=1, dtype=np.float64)
            mean = total / called.clip(1)
            squares = np.einsum("ij,ij->i", codes, codes, dtype=np.float64) - total * mean
            total = np.where(called == samples, total, samples * mean)
            parts.append([total / block.unit, squares / block.unit**2, 1 - called / samples])
        whole = Stretch(genotypes, samples, variants, *np.hstack(parts))
        return whole[np.flatnonzero(whole.centred_ss > 1e-6)]

    def __getitem__(self, rows: np.ndarray) -> "Stretch":
        sums = (one[rows] for one in (self.total, self.centred_ss, self.missing))
        return Stretch(self.genotypes, self.samples, self.variants.take(rows), *sums)

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def eaf(self) -> np.ndarray:
        return self.total / (2 * self.samples)

    @property
    def precision(self) -> np.ndarray:
        """A tile's square, times this for its row and for its column, is r2."""
        return 1 / (self.samples * self.centred_ss)


@dataclass(frozen=True)
class Windows:
    reach: np.ndarray  # for each variant, the first later one that is beyond its window
    backend: Backend
    threads: int

    def scores(self, stretch: Stretch, values: np.ndarray) -> np.ndarray:
        """Sums of the unbiased r2 times `values` (variants, columns), itself included."""
        precision = stretch.precision[:, None]
        squares = self._sums([stretch], lambda *_, tiles: tiles[0].square_(), values * precision)
        running = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
        first = np.searchsorted(self.reach, np.arange(len(values)), side="right")
        squares = squares * precision + values
        return squares - (running[self.reach] - running[first] - squares) / (stretch.samples - 2)

    def cross_scores(
        self, stretches: Sequence[Stretch], signs: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """As `scores`, for the product of two references' correlations. `signs` is -1 where the
        references count different alleles."""
        first, second = stretches
        degrees = ((first.samples - 2) * (second.samples - 2)) ** 0.5
        scales = [first.precision**0.5, signs * second.precision**0.5]

        def products(rows: slice, columns: slice, tiles: list[Tensor]) -> Tensor:
            for tile, scale in zip(tiles, scales, strict=True):
                tile.mul_(self.backend.tensor(scale[rows, None]))
                tile.mul_(self.backend.tensor(scale[columns]))
            return unbiased_product(tiles[0], tiles[1], degrees)

        return self._sums(stretches, products, values) + values

    def largest_ahead(self, stretch: Stretch) -> np.ndarray:
        """Each variant's largest r2 with a later one in its window."""
        precision, largest = stretch.precision, np.zeros(len(stretch))

        def visit(rows: slice, columns: slice, tiles: list[Tensor]) -> np.ndarray:
            squares = tiles[0].square_().mul_(self.backend.tensor(precision[columns]))
            return self.backend.host(squares.amax(1))

        for rows, _, found in self._tiles([stretch], visit):
            np.maximum(largest[rows], found, out=largest[rows])
        return largest * precision

    def _sums(
        self, stretches: Sequence[Stretch], terms: Callable[..., Tensor], values: np.ndarray
    ) -> np.ndarray:
        with self.backend.stream():
            weights, total = self.backend.tensor(values), np.zeros(values.shape)

        def visit(rows: slice, columns: slice, tiles: list[Tensor]) -> list[np.ndarray]:
            tile = terms(rows, columns, tiles=tiles)
            sums = weights[columns].T @ tile.T, weights[rows].T @ tile
            return [self.backend.host(one).T for one in sums]

        for rows, columns, (ahead, behind) in self._tiles(stretches, visit):
            total[rows] += ahead
            total[columns] += behind
        return total

    def _tiles(
        self, stretches: Sequence[Stretch], visit: Callable[[slice, slice, list[Tensor]], Any]
    ) -> Iterator[tuple[slice, slice, Any]]:
        """What `visit` makes of each tile of pairs, in an order that no thread count changes."""
        backend, reach = self.backend, self.reach

        def work(item: tuple[slice, list[Left], slice, list[Any]]) -> tuple[slice, slice, Any]:
            rows, lefts, columns, rights = item
            with backend.stream():
                tiles = [covariances(a, *b) for a, b in zip(lefts, rights, strict=True)]
                if rows == columns or reach[rows.start] < columns.stop:
                    places = np.r_[rows], np.r_[columns], reach[rows]
                    keep_window(tiles[0], *map(backend.tensor, places))
                return rows, columns, visit(rows, columns, tiles)

        torch.set_num_threads(1)
        with ThreadPoolExecutor(self.threads) as pool:
            pairs = self._pairs(stretches)
            ahead = 2 * self.threads
            yield from map(work, pairs) if self.threads == 1 else in_order(pool, work, pairs, ahead)

    def _pairs(self, stretches: Sequence[Stretch]) -> Iterator[Any]:
        backend, start = self.backend, 0
        height = GPU_HEIGHT if backend.is_gpu and stretches[0].samples < 2**16 else CPU_HEIGHT
        held: deque[tuple[slice, list[Left]]] = deque()
        progress = Progress("variants' LD", len(self.reach))
        readers = [one.genotypes.blocks(one.variants, height) for one in stretches]
        for blocks in zip(*readers, strict=True):
            columns, lefts, rights = slice(start, start := start + len(blocks[0])), [], []
            with backend.stream():
                for block, stretch in zip(blocks, stretches, strict=True):
                    codes = backend.tensor(block.signed)
                    total = backend.tensor(stretch.total[columns])
                    lefts.append(Left.of(codes, block.unit, total, backend.product))
                    planes = backend.product.genotypes(codes, block.unit)
                    rights.append((planes, total, stretch.samples))
            held.append((columns, lefts))
            while self.reach[held[0][0].stop - 1] <= columns.start:
                held.popleft()
            for rows, earlier in held:
                yield rows, earlier, columns, rights
            progress.advance(len(blocks[0]))
