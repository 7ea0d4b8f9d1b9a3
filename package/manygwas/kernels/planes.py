"""A block of genotypes as integer planes, and its products with weights, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.packed import unpack
from manygwas.kernels.product import Weights, multiply, pad_to, padded, signed_digits, split


class Planes(Protocol):
    """Integers (variants, samples). The variants may be padded with rows of zeros."""

    def times(self, weights: Weights) -> Tensor:
        """Weighted sums over the samples, as (rows, variants) in float64."""

    def add_sets(self, sets: Any, total: Tensor) -> None:
        """Add the weighted sums over each set of samples to (sets, rows, variants)."""

    def squared(self) -> "Planes": ...


@dataclass(frozen=True)
class Genotypes:
    """unit x dosage = origin + called + mean x missing, so products are linear in two planes."""

    unit: int
    origin: int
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

    @cached_property
    def squared(self) -> Planes:
        return self.called.squared()


@dataclass(frozen=True)
class TorchPlanes:
    digits: tuple[Tensor, ...]  # padded, in any of the forms that `multiply` takes
    dosages: Tensor | None = None  # the same numbers, where they are not hard calls

    def times(self, weights: Weights) -> Tensor:
        return multiply(weights, self.digits)

    def add_sets(self, sets: Sequence[tuple[Tensor, Weights] | None], total: Tensor) -> None:
        for one, sums in zip(sets, total, strict=True):
            if one is not None:
                samples, weights = one
                sums += multiply(weights, [p.index_select(0, samples).T for p in self._by_sample])

    def squared(self) -> "TorchPlanes":
        if self.dosages is None:
            return TorchPlanes((self.digits[0] * self.digits[0],))
        return TorchPlanes((self.dosages.double().square_(),))

    @cached_property
    def _by_sample(self) -> list[Tensor]:
        # With samples in rows, a gather copies whole runs of memory. Strips keep the
        # transposition within the cache.
        return [torch.cat([strip.T for strip in plane.split(64, 1)]) for plane in self.digits]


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
        self, sets: Sequence[tuple[Tensor, Tensor]], limbs: int
    ) -> list[tuple[Tensor, Weights] | None]:
        """From each set's samples and its weights (rows, those samples), which fit the limbs."""
        return [
            (pad(samples, (0, -len(samples) % 8)), self.weights(integers, limbs))
            if len(samples)
            else None
            for samples, integers in sets
        ]

    def unpacked(self, packed: Tensor, positions: Tensor) -> Genotypes:
        """From a .bed's bytes, and the places in it of the samples wanted, in increasing order."""
        return self.genotypes(unpack(packed, positions), 1)

    def genotypes(self, codes: Tensor, unit: int) -> Genotypes:
        """From codes (variants, samples) that count 1/unit copies; see `signed_codes`."""
        variants, samples = codes.shape
        codes = pad_to(signed_codes(codes, unit), padded(variants), padded(samples))
        incomplete = (codes.amin(1) < 0).nonzero()[:, 0]
        missing = None
        if len(incomplete):
            rows = codes.index_select(0, pad(incomplete, (0, -len(incomplete) % 8)))
            missing = TorchPlanes((rows.clamp_(-1, 0).neg_().to(torch.int8),))
        if unit == 1:
            codes = codes.clamp(min=0) if len(incomplete) else codes
            return Genotypes(1, 0, TorchPlanes((codes,)), missing, incomplete)
        # Counting from the heterozygote saves a bit, and with it a whole limb for PGEN's dosages.
        codes = (codes - unit).masked_fill_(codes < 0, 0) if len(incomplete) else codes - unit
        limbs = (unit.bit_length() + 8) // 8
        digits = tuple(signed_digits(codes, 8, limbs)[0]) if self.use_int8 else (codes,)
        return Genotypes(unit, unit, TorchPlanes(digits, codes), missing, incomplete)

    def marks(self, plane: Tensor) -> TorchPlanes:
        """From int8 zeros and ones."""
        return TorchPlanes((pad_to(plane, padded(len(plane)), padded(plane.shape[1])),))


def signed_codes(codes: Tensor, unit: int) -> Tensor:
    """Negative where missing. int16 is read as unsigned, and is missing above 2 x unit."""
    if codes.dtype != torch.int16:
        return codes
    if 2 * unit >= 2**15:
        codes = codes.int().bitwise_and_(0xFFFF)
    return codes.masked_fill(codes > 2 * unit, -1)


def haploid_calls(haploid: Tensor, codes: Tensor, unit: int) -> Tensor:
    """1 where a sample is haploid and called. `haploid` is (1 or variants, samples), int8."""
    called = signed_codes(codes, unit).clamp(-1, 0).add_(1).to(torch.int8)
    return called.mul_(pad_to(haploid, len(haploid), codes.shape[1]))
