"""A block of genotypes as the integer planes that `multiply` takes."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.product import Weights, multiply, pad_to, padded, signed_digits


@dataclass(frozen=True)
class Planes:
    """Integers (variants, samples), padded, in any of the forms that `multiply` takes."""

    digits: tuple[Tensor, ...]

    def times(self, weights: Weights, samples: Tensor | None = None) -> Tensor:
        """Weighted sums (rows, variants) over every sample, or over the ones listed."""
        if samples is None:
            return multiply(weights, self.digits)
        return multiply(weights, [plane.index_select(0, samples).T for plane in self._by_sample])

    @cached_property
    def _by_sample(self) -> list[Tensor]:
        # With samples in rows, a gather copies whole runs of memory. Strips keep the
        # transposition within the cache.
        return [torch.cat([strip.T for strip in plane.split(64, 1)]) for plane in self.digits]


@dataclass(frozen=True)
class Genotypes:
    """unit x dosage = origin + called + mean x missing, so products are linear in two planes."""

    unit: int
    origin: int
    called: Planes  # 0 where the call is missing
    squared: Planes
    missing: Planes | None  # 1 where the call is missing, for the `incomplete` variants only
    incomplete: Tensor

    def spread(self, missing_sums: Tensor) -> Tensor:
        """Sums over the `missing` plane, put back in the columns of their variants."""
        sums = missing_sums.new_zeros(*missing_sums.shape[:-1], len(self.called.digits[0]))
        return sums.index_copy_(-1, self.incomplete, missing_sums[..., : len(self.incomplete)])


def to_planes(codes: Tensor, unit: int, use_int8: bool) -> Genotypes:
    """Split codes (variants, samples) that count 1/unit copies and are negative where missing."""
    variants, samples = codes.shape
    codes = pad_to(codes, padded(variants), padded(samples))
    incomplete = (codes.amin(1) < 0).nonzero()[:, 0]
    missing = None
    if len(incomplete):
        rows = codes.index_select(0, pad(incomplete, (0, -len(incomplete) % 8)))
        missing = Planes((rows.clamp_(-1, 0).neg_().to(torch.int8),))
    if unit == 1:
        codes = codes.clamp(min=0) if len(incomplete) else codes
        return Genotypes(1, 0, Planes((codes,)), Planes((codes * codes,)), missing, incomplete)
    # Counting from the heterozygote saves a bit, and with it a whole limb for PGEN's dosages.
    codes = (codes - unit).masked_fill_(codes < 0, 0) if len(incomplete) else codes - unit
    limbs = (unit.bit_length() + 8) // 8
    called = Planes(tuple(signed_digits(codes, 8, limbs)[0]) if use_int8 else (codes,))
    return Genotypes(unit, unit, called, Planes((codes.double().square_(),)), missing, incomplete)


def haploid_plane(haploid: Tensor, codes: Tensor) -> Planes:
    """1 where a sample is haploid and called. `haploid` is (1 or variants, samples), int8."""
    variants, samples = codes.shape
    plane = (codes.clamp(-1, 0).add_(1).to(torch.int8)).mul_(pad_to(haploid, len(haploid), samples))
    return Planes((pad_to(plane, padded(variants), padded(samples)),))
