"""The samples' own terms in some score tests, for the corrections that sums cannot give."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.firth import Firth
from manygwas.kernels.linear import snap
from manygwas.kernels.packed import unpack
from manygwas.kernels.planes import signed
from manygwas.kernels.saddlepoint import Listed, cumulants_of

# A dosage this near to no copy of the minor allele is no carrier. No file's grid has this value.
CARRIER = 0.049
# Values in a batch: of all samples, and of listed terms.
HOST_BATCH, HOST_LISTED, DEVICE_BATCH = 2**16, 2**22, 2**24
# The columns of `Terms.summed`.
CARRIERS, LARGEST, CARRIED, CUMULANTS = 0, 1, 2, slice(3, None)


@dataclass(frozen=True)
class Uncorrected:
    """All but the block are (traits, variants), in copies of the allele."""

    block: Block | PackedBlock
    score: Tensor
    variance: Tensor
    information: Tensor  # the variance without a random effect
    coordinates: Tensor  # (traits, frame, variants)
    mean: Tensor
    # Sums of w, w d, w d² and w d x risk over the samples with a call. d is the dosage less `mean`.
    sums: tuple[Tensor, ...]


@dataclass(frozen=True)
class Chosen:
    """Some tests of a block, in the order of their variants."""

    traits: Tensor
    columns: Tensor
    mean: Tensor
    # (tests, frame or 0): the covariates' part of each centred variant, which is nowhere larger
    # than its row's length.
    coefficients: Tensor
    # Whether it takes every sample, or those who carry the minor allele or lack a call.
    whole: Tensor

    def __len__(self) -> int:
        return len(self.traits)

    def __getitem__(self, rows: Tensor | slice) -> "Chosen":
        return Chosen(*(x[rows] for x in vars(self).values()))


class Terms:
    """On any device, from the chosen variants' codes as their file holds them."""

    def __init__(self, risks: Tensor, frame: Tensor, whitening: Tensor) -> None:
        """`risks` are the null models', as (traits, samples), and 0 where a trait is missing."""
        self.risks, self.samples = risks, risks.count_nonzero(1)
        self._longest, self._rows = frame.square().sum(0).max().sqrt(), frame
        self._to_frame = whitening * self._longest

    def chosen(self, tests: Uncorrected, traits: Tensor, columns: Tensor) -> Chosen:
        """Adjusted for the covariates, and with every sample."""
        coordinates = tests.coordinates[traits, :, columns]
        found = torch.zeros_like(coordinates)
        for row, along in enumerate(coordinates.unbind(1)):
            found += self._to_frame[traits, row] * along[:, None]
        return Chosen(traits, columns, tests.mean[traits, columns], found, traits >= 0)

    def prepared(self, risks: Tensor) -> Tensor:
        """Risks of the same samples, in the form that `summed` and `listed` take."""
        return risks

    def summed(self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor) -> Tensor:
        """By test: how many of its samples are carriers, its largest term, its terms' variance
        under the null model's risks, and their cumulants under these."""
        found = []
        for some, genotypes, kept, carriers in self._adjusted(block, chosen):
            weights = (fitted := self.risks[some.traits]) - fitted * fitted
            carried = weights.mul_(genotypes).mul_(genotypes).sum(1)
            columns = carriers.sum(1), genotypes.abs().amax(1), carried
            found.append(
                torch.column_stack([*columns, cumulants_of(genotypes, risks[some.traits] * kept)])
            )
        return torch.cat(found)

    def listed(
        self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor, carriers: Tensor
    ) -> Iterator[tuple[slice, Listed]]:
        """A run of the tests at a time. `carriers` are as `summed` counted them."""
        counts = self.samples[chosen.traits].where(chosen.whole, carriers.long())
        batches = (counts.cumsum(0) // (HOST_LISTED if counts.is_cpu else DEVICE_BATCH)).cpu()
        ends = batches.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
        for run in map(slice, [0, *ends], ends):
            yield run, self._listed(block, chosen[run], risks, counts[run])

    def everyone(
        self, block: Block | PackedBlock, chosen: Chosen
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """A run of the tests at a time: their dosages, with NaN for a missing call, and the
        covariates' part of the centred ones."""
        samples = self.risks.shape[1]
        height = max(1, (HOST_BATCH if self.risks.is_cpu else DEVICE_BATCH) // samples)
        for run in (slice(top, top + height) for top in range(0, len(chosen), height)):
            some = chosen[run]
            yield run, _dosages(block, some.columns), self._fitted(some.coefficients)

    def firth(self, design: Tensor, offset: Tensor, cases: Tensor) -> Firth:
        return Firth(design, offset, cases)

    def _listed(
        self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor, counts: Tensor
    ) -> Listed:
        parts = (
            vars(Listed.of(genotypes, risks[some.traits] * kept)).values()
            for some, genotypes, kept, _ in self._adjusted(block, chosen)
        )
        return Listed(*map(torch.cat, zip(*parts, strict=True)))

    def _adjusted(
        self, block: Block | PackedBlock, chosen: Chosen
    ) -> Iterator[tuple[Chosen, Tensor, Tensor, Tensor]]:
        """Some tests, with their genotypes, the samples that they take, and their carriers."""
        for run, dosages, fitted in self.everyone(block, chosen):
            some = chosen[run]
            present, mean = self.risks[some.traits] > 0, some.mean[:, None]
            carriers = ~(torch.where(mean > 1, 2 - dosages, dosages) < CARRIER) & present
            kept = torch.where(some.whole[:, None], present, carriers)
            yield some, dosages.sub_(mean).nan_to_num_().sub_(fitted).mul_(kept), kept, carriers

    def _fitted(self, coefficients: Tensor) -> Tensor:
        if not (rows := coefficients.shape[1]):
            return coefficients.new_zeros(len(coefficients), 1)
        # On this grid the product is exact, whatever its shape.
        size = coefficients.abs().amax(1, keepdim=True).clamp_(min=1e-100) * rows**0.5
        return (snap(coefficients / size, 2.0**-26) @ self._frame).mul_(size)

    @cached_property
    def _frame(self) -> Tensor:
        """No sample's column is longer than 1."""
        return snap(self._rows / self._longest, 2.0**-26)


def _dosages(block: Block | PackedBlock, columns: Tensor) -> Tensor:
    distinct, places = columns.unique_consecutive(return_inverse=True)
    rows, device = distinct.cpu().numpy(), columns.device

    def sent(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    if isinstance(block, PackedBlock):
        codes, unit = unpack(sent(block.data[rows]), sent(block.positions)), 1
    else:
        stored, unit = block.padded[rows, : block.samples], block.unit
        codes = signed(sent(stored.view(f"i{stored.itemsize}")), unit)
    return codes.double().div_(unit).masked_fill_(codes < 0, torch.nan)[places]
