"""Genotypes and weights in the layouts that the Triton kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.fused import layout, product
from manygwas.kernels.fused.launch import RUN, SEGMENT, launch, tile_of
from manygwas.kernels.fused.sets import ROWS, SET_RUN
from manygwas.kernels.planes import Genotypes, dosage_levels
from manygwas.kernels.product import Weights, padded, signed_digits
from manygwas.kernels.sets import in_pieces

# Missing calls are summed from a list up to this share of them, and while a tile of the weights
# stays in the cache. Otherwise they take a second dense product.
SPARSE_SHARE, SPARSE_SAMPLES = 1 / 32, 2**17


@dataclass(frozen=True)
class Limbs(Weights):
    """Its digits hold each row's limbs, as many as that row needs, so nothing overflows."""

    targets: Tensor
    places: Tensor
    by_sample: Tensor | None  # (samples, rows), whole and padded, for `Gaps`


@dataclass(frozen=True)
class Sets:
    """sets.py gives the layout."""

    listed: Tensor
    limbs: Tensor  # (runs, 3, rows, SET_RUN)
    runs: Tensor


@dataclass(frozen=True)
class Planes:
    digits: Tensor  # (levels, variants, bytes). layout.py gives the layout.
    bits: int
    places: tuple[float, ...]  # of the levels

    @property
    def shape(self) -> tuple[int, int]:
        """Variants and samples, both padded."""
        return self.digits.shape[1], self.digits.shape[2] * 8 // self.bits

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Limbs)
        (height, width), levels = self.shape, len(self.digits)
        if weights.digits.shape[1] != width:
            raise ValueError("the weights are for another number of samples")
        sums = self.digits.new_zeros((levels, weights.rows, height), dtype=torch.float64)
        tile, rows = tile_of(height), 64 if len(weights.digits) <= 64 else 128
        segments = -(-width // SEGMENT.value)
        launch(
            product.multiply,
            (-(-len(weights.digits) // rows), height // tile, levels * segments),
            *(self.digits, weights.digits, weights.targets, weights.places, sums),
            *(weights.rows, len(weights.digits), segments, height, width),
            BITS=self.bits,
            TILE=tile,
            ROWS=rows,
            num_warps=8,
        )
        if self.places == (1,):
            return sums[0]
        total = torch.zeros_like(sums[0])
        for level, place in zip(sums, self.places, strict=True):
            total.add_(level, alpha=place)
        return total

    def squared(self) -> "Planes":
        if self.bits == 2:  # a call's square is the call, and 2 more for two copies
            return Planes(torch.cat([self.digits, self.digits >> 1 & 0x55]), 2, (1, 2))
        negated = torch.stack([x.long() << 8 * level for level, x in enumerate(self.digits)]).sum(0)
        levels = 2 * len(self.digits)
        digits = torch.stack(signed_digits(-negated * negated, 8, levels)[0])
        return Planes(digits, 8, _dosage_places(levels))

    @cached_property
    def by_sample(self) -> Tensor:
        (height, width), by_sample = self.shape, torch.empty_like(self.digits)
        tile = tile_of(height)
        grid = width // RUN.value, height // tile, len(self.digits)
        launch(
            layout.transpose, grid, self.digits, by_sample, height, width, BITS=self.bits, TILE=tile
        )
        return by_sample


@dataclass(frozen=True)
class Gaps(Planes):
    """The plane of missing calls, with a list of them."""

    starts: Tensor
    listed: Tensor
    longest: int

    @staticmethod
    def of(plane: Planes, counts: Tensor, total: int, longest: int) -> "Gaps":
        (height, width), starts = plane.shape, counts.new_zeros(len(counts) + 1)
        torch.cumsum(counts, 0, out=starts[1:])
        listed, tile = counts.new_empty(total, dtype=torch.int32), tile_of(height, 8)
        launch(layout.list_gaps, (height // tile,), plane.digits, starts, listed, width, TILE=tile)
        return Gaps(plane.digits, plane.bits, plane.places, starts, listed, longest)

    def times(self, weights: Weights) -> Tensor:
        assert isinstance(weights, Limbs)
        if weights.by_sample is None:
            return super().times(weights)
        height, stride = self.shape[0], weights.by_sample.shape[1]
        sums = self.digits.new_zeros((weights.rows, height), dtype=torch.float64)
        tile = tile_of(height, 32)
        launch(
            product.add_gaps,
            (
                height // tile,
                stride // product.GAP_ROWS.value,
                -(-self.longest // product.GAPS.value),
            ),
            *(self.starts, self.listed, weights.by_sample, sums, weights.rows, height, stride),
            TILE=tile,
        )
        return sums


@dataclass(frozen=True, kw_only=True)
class Counted(Genotypes):
    counts: Tensor  # as `layout.split_codes` leaves them


@dataclass(frozen=True)
class FusedProduct:
    """As `TorchProduct`."""

    name = "int8 triton"

    def weights(self, integers: Tensor, limbs: int) -> Weights:
        rows, samples = integers.shape
        rest, own = integers.int(), torch.arange(rows, device=integers.device)
        digits, targets, places = (list[Tensor]() for _ in range(3))
        while len(own):
            [digit], rest = signed_digits(rest, 8, 1)
            places.append(torch.full_like(own, 256 ** len(digits)))
            digits.append(digit)
            targets.append(own)
            further = rest.any(1).nonzero()[:, 0]
            rest, own = rest[further], own[further]
        by_sample = None
        if samples <= SPARSE_SAMPLES and integers.dtype != torch.int8:  # masks meet no gaps
            kind = torch.int16 if int(integers.abs().max()) < 2**15 else torch.int32
            by_sample = pad(integers.T.to(kind), (0, -rows % product.GAP_ROWS.value)).contiguous()
        stacked = pad(torch.cat(digits), (0, -samples % RUN.value)).contiguous()
        order = torch.cat(targets), torch.cat(places).double()
        return Limbs(stacked, rows, len(digits), None, None, *order, by_sample)

    def sets(self, sets: Sequence[tuple[Tensor, Tensor]], limbs: int, device: torch.device) -> Sets:
        samples, digits, pieces = in_pieces(sets, SET_RUN.value, limbs, device)
        digits = pad(digits, (0, 0, 0, -digits.shape[2] % ROWS.value, 0, 3 - limbs))
        return Sets(samples.int(), digits, pad(pieces.cumsum(0), (1, 0)).int())

    def unpacked(self, packed: Tensor, positions: Tensor) -> Genotypes:
        return _split(packed, positions, len(positions), 1)

    def genotypes(self, codes: Tensor, unit: int) -> Genotypes:
        return _split(codes, None, codes.shape[1], unit)


def _dosage_places(levels: int) -> tuple[float, ...]:
    return tuple(-(256.0**level) for level in range(levels))


def _split(source: Tensor, positions: Tensor | None, samples: int, unit: int) -> Genotypes:
    source, variants = source.contiguous(), len(source)
    height, width = padded(variants, tile_of(variants)), padded(samples, RUN.value)
    bits, places = (2, (1.0,)) if unit == 1 else (8, _dosage_places(dosage_levels(unit)))
    called = source.new_empty((len(places), height, width * bits // 8), dtype=torch.int8)
    marks = called.new_empty((1, height, width // 4))
    counts, tile = called.new_zeros((3, height), dtype=torch.int64), tile_of(height, 16)
    launch(
        layout.split_codes,
        (height // tile, -(-width // layout.PIECE.value)),
        *(source, counts if positions is None else positions, called, marks, counts),
        *(source.shape[1], variants, samples, 2 * unit, len(places), height, width),
        PACKED=positions is not None,
        BITS=bits,
        TILE=tile,
    )
    missing: Planes | None = None
    by_variant = counts[0].cpu().numpy()
    if gaps := int(by_variant.sum()):
        missing = Planes(marks, 2, (1,))
        if gaps <= SPARSE_SHARE * variants * samples and samples <= SPARSE_SAMPLES:
            missing = Gaps.of(missing, counts[0], gaps, int(by_variant.max()))
    squares = counts[1:2].double().add_(counts[2:], alpha=2.0**layout.LOW_BITS.value)
    incomplete = torch.arange(height if gaps else 0, device=source.device)
    return Counted(unit, Planes(called, bits, places), missing, incomplete, squares, counts=counts)
