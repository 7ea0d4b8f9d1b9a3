"""Products with a region's genotypes, in which a missing call takes each trait's own mean."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.compute.backend import Backend
from manygwas.compute.choice import for_relationship
from manygwas.genotypes.packed import pack
from manygwas.kernels.relationship import Streamed
from manygwas.kernels.rounded import InIntegers, Plane, Rounded

TILE_CELLS = 2**19
LIMBS = 4  # which leave 1e-9 of a factor
Tile = tuple[slice, slice, Tensor, Tensor | None]  # its variants, its samples, dosages and gaps


class Decoded:
    """In float64. The factors and `mean` have a row for each trait."""

    def __init__(self, calls: Calls, backend: Backend, holds: bool = False) -> None:
        """If it `holds` the tiles, they are decoded only once."""
        self.calls, self.backend = calls, backend
        self._held = [*tiles(calls, backend)] if holds else None

    def over_samples(self, values: Tensor, mean: Tensor) -> Tensor:
        sums = torch.zeros_like(mean)
        for rows, columns, tile, gaps in self._held or tiles(self.calls, self.backend):
            sums[:, rows].addmm_(values[:, columns], tile.T)
            if gaps is not None:
                sums[:, rows].addcmul_((gaps @ values[:, columns].T).T, mean[:, rows])
        return sums

    def over_variants(self, weights: Tensor, mean: Tensor) -> Tensor:
        values = weights.new_zeros(len(weights), self.calls.samples)
        for rows, columns, tile, gaps in self._held or tiles(self.calls, self.backend):
            values[:, columns].addmm_(weights[:, rows], tile)
            if gaps is not None:
                values[:, columns] += (gaps.T @ (mean[:, rows] * weights[:, rows]).T).T
        return values


@dataclass(frozen=True)
class Packed:
    """The same for hard calls, on the mixed model's integer kernels, with no decoding.

    A genotype is 2, less the plane of other alleles, plus the mean less 1 where it is missing.
    """

    matrix: InIntegers

    @staticmethod
    def of(calls: Calls, backend: Backend) -> "Packed | None":
        data = np.empty((calls.variants, -(-calls.samples // 4)), np.uint8)
        for rows, block in calls:
            if block.unit != 1:
                return None
            data[rows] = pack(block.codes)
        unused = backend.tensor(np.zeros(calls.variants))  # frequencies and chromosomes
        matrix = for_relationship(Streamed(backend.tensor(data), calls.samples, unused, unused))
        return Packed(matrix) if isinstance(matrix, InIntegers) else None

    def over_samples(self, values: Tensor, mean: Tensor) -> Tensor:
        factors = self._rounded(values)
        sums = self._called(factors, True)
        if self.matrix.has_gaps:
            sums.addcmul_(self.matrix.plane_sums(Plane.GAPS, factors, True), mean - 1)
        return sums

    def over_variants(self, weights: Tensor, mean: Tensor) -> Tensor:
        values = self._called(self._rounded(weights), False)
        if self.matrix.has_gaps:
            values += self.matrix.plane_sums(Plane.GAPS, self._rounded(weights * (mean - 1)), False)
        return values

    def _called(self, factors: Rounded, over_samples: bool) -> Tensor:
        others = self.matrix.plane_sums(Plane.OTHERS, factors, over_samples)
        return 2 * factors.values.sum(1, True) - others

    @staticmethod
    def _rounded(rows: Tensor) -> Rounded:
        return Rounded.of(rows, torch.full((len(rows),), LIMBS, device=rows.device), torch.float64)


def tiles(calls: Calls, backend: Backend, samples: np.ndarray | None = None) -> Iterator[Tile]:
    """Dosages in float64, with 0 for a missing call, and a sparse matrix that marks those."""
    for rows, block in calls if samples is None or len(samples) else ():
        chosen = block.signed if samples is None else block.signed.take(samples, 1)
        codes = backend.tensor(chosen)[:, : block.samples]
        width = TILE_CELLS * (64 if backend.is_gpu else 1) // len(codes)
        for left in range(0, codes.shape[1], width):
            part, gaps = codes[:, left : left + width], None
            if part.amin() < 0:
                places = (part < 0).nonzero().T
                ones = torch.ones(places.shape[1], dtype=torch.float64, device=part.device)
                gaps = torch.sparse_coo_tensor(
                    places, ones, part.shape, check_invariants=False, is_coalesced=True
                )
                part = part.clamp(min=0)
            tile = part.double() if block.unit == 1 else part.double().div_(block.unit)
            yield rows, slice(left, left + width), tile, gaps
