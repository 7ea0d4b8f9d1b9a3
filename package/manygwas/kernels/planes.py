"""A block of genotypes as integer planes, and its products with weights, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.packed import unpack
from manygwas.kernels.product import Weights, multiply, pad_to, padded, signed_digits, split
from manygwas.kernels.sets import Pieces
from manygwas.system.threads import unlocked_property


class Planes(Protocol):
    """Integers (variants, samples). The variants may be padded with rows of zeros."""

    def times(self, weights: Weights) -> Tensor:
        """Weighted sums over the samples, as (rows, variants) in float64."""

    def squared(self) -> "Planes": ...


@dataclass(frozen=True)
class Genotypes:
    """unit x dosage = called + mean x missing, so products are linear in two planes."""

    unit: int
    called: Planes  # 0 where the call is missing
    missing: Planes | None  # 1 where the call is missing, for the `incomplete` variants only
    incomplete: Tensor
    total_squares: Tensor | None = None  # (1, variants), where splitting found them anyway

    def spread(self, missing_sums: Tensor, variants: int) -> Tensor:
        """Sums over the `missing` plane, put back in the columns of their variants."""
        if len(self.incomplete) == variants:
            return missing_sums
        sums = missing_sums.new_zeros(*missing_sums.shape[:-1], variants)
        return sums.index_copy_(-1, self.incomplete, missing_sums[..., : len(self.incomplete)])

    def squares(self, weights: Weights, sums: Tensor) -> Tensor:
        """Weighted sums of the squared calls, for which `sums`, those of the calls, may help."""
        return self.squared.times(weights)

    @unlocked_property
    def squared(self) -> Planes:
        return self.called.squared()


@dataclass(frozen=True)
class TorchPlanes:
    digits: tuple[Tensor, ...]  # padded, in any of the forms that `multiply` takes
    dosages: Tensor | None = None  # where they are not hard calls; the digits are then negated
    base: float = 256

    def times(self, weights: Weights) -> Tensor:
        sums = multiply(weights, self.digits, self.base)
        return sums if self.dosages is None else 0 - sums  # which leaves no -0

    def add_sets(self, sets: Pieces, total: Tensor) -> None:
        """Add the weighted sums over each set of samples to (sets, rows, variants)."""
        for level, plane in enumerate(self._by_sample):
            sets.add_to(total, plane, 256.0**level * (1 if self.dosages is None else -1))

    def squared(self) -> "TorchPlanes":
        if self.dosages is None:
            return TorchPlanes((self.digits[0] * self.digits[0],))
        squares = self.dosages.double().square_()
        if self.dosages.dtype == torch.int16 or self.dosages.max() <= 2**15:
            return TorchPlanes((squares,))
        high = (squares * 2.0**-24).floor_()  # in two parts, each of whose sums is exact
        return TorchPlanes((squares.sub_(high, alpha=2.0**24), high), base=2.0**24)

    @unlocked_property
    def _by_sample(self) -> list[Tensor]:
        # With samples in rows, a gather copies whole runs of memory. On a CPU, strips keep the
        # transposition within the cache.
        width = 64 if self.digits[0].is_cpu else self.digits[0].shape[1]
        return [
            torch.cat([strip.T for strip in plane.split(width, 1)]).contiguous()
            for plane in self.digits
        ]


@dataclass(frozen=True)
class TorchProduct:
    """Makes weights and planes that can be multiplied together, on any device."""

    use_int8: bool

    @property
    def name(self) -> str:
        return "int8" if self.use_int8 else "float32"

    def weights(self, integers: Tensor, limbs: int) -> Weights:
        return split(integers, limbs, self.use_int8)

    def sets(
        self, sets: Sequence[tuple[Tensor, Tensor]], limbs: int, device: torch.device
    ) -> Pieces:
        """From each set's samples and its weights (rows, those samples), both on the host."""
        return Pieces.of(sets, limbs, device)

    def unpacked(self, packed: Tensor, positions: Tensor) -> Genotypes:
        """From a .bed's bytes, and the places in it of the samples wanted, in increasing order."""
        return self.genotypes(unpack(packed, positions), 1)

    def genotypes(self, codes: Tensor, unit: int) -> Genotypes:
        """From codes (variants, samples) that count 1/unit copies, as `signed` takes them."""
        variants, samples = codes.shape
        codes = signed(pad_to(codes, padded(variants), padded(samples)), unit)
        incomplete = (codes.amin(1) < 0).nonzero()[:, 0]
        missing = None
        if count := len(incomplete):
            rows = codes.index_select(0, pad(incomplete, (0, padded(count) - count)))
            missing = TorchPlanes((rows.clamp_(-1, 0).neg_().to(torch.int8),))
            codes = codes.clamp(min=0)
        if unit == 1:
            return Genotypes(1, TorchPlanes((codes,)), missing, incomplete)
        digits = signed_digits(-codes, 8, dosage_levels(unit))[0] if self.use_int8 else [-codes]
        return Genotypes(unit, TorchPlanes(tuple(digits), codes), missing, incomplete)


def dosage_levels(unit: int) -> int:
    """Signed bytes for a negated dosage. They reach further below zero than above it, which saves
    a whole byte of PGEN's dosages."""
    return (unit.bit_length() + 8) // 8


def signed(codes: Tensor, unit: int) -> Tensor:
    """Negative where the call is missing. int16 is read as unsigned, since PGEN's dosages need all
    16 bits, and is missing above two copies."""
    if codes.dtype != torch.int16:
        return codes
    if 2 * unit >= 2**15:
        codes = codes.int().bitwise_and_(0xFFFF)
    return codes.masked_fill(codes > 2 * unit, -1)


def haploid_calls(haploid: Tensor, codes: Tensor, unit: int) -> Tensor:
    """1 where a sample is haploid and called. `haploid` is (1 or variants, samples), int8."""
    called = signed(codes, unit).clamp(-1, 0).add_(1).to(torch.int8)
    return called.mul_(pad_to(haploid, len(haploid), codes.shape[1]))
