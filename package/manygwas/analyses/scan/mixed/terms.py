"""The samples' own terms in some score tests, for the corrections that sums cannot give."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.linear import snap
from manygwas.kernels.saddlepoint import CHUNK

# A dosage this near to no copy of the minor allele is no carrier. No file's grid has this value.
CARRIER = 0.049
# Work on fewer values than this is done sooner on the host than it could be sent to a GPU.
DEVICE_VALUES = 2**16
HOST_BATCH, DEVICE_BATCH = 2**16, 2**24
HOST = torch.device("cpu")
# Variants share a batch of the least of these widths that their carriers fit. Firth's fits add a
# group, and have few widths since a small batch costs as much as a large one.
WIDTHS = (*range(CHUNK, 256, CHUNK), *range(256, 512, 64), *range(512, 1025, 128))
FIRTH_WIDTHS = (63, 255, 1023, 4095)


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
    """Some tests in the order of their variants, on the host."""

    traits: Tensor
    columns: Tensor
    score: Tensor
    variance: Tensor
    information: Tensor
    mean: Tensor
    coordinates: Tensor  # (tests, frame)

    @staticmethod
    def of(tests: Uncorrected, traits: Tensor, columns: Tensor) -> "Chosen":
        arrays = tests.score, tests.variance, tests.information, tests.mean
        values = *(x[traits, columns] for x in arrays), tests.coordinates[traits, :, columns]
        return Chosen(*(x.cpu() for x in (traits, columns, *values)))

    def __len__(self) -> int:
        return len(self.traits)

    def __getitem__(self, rows: Tensor) -> "Chosen":
        return Chosen(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Batch:
    """Some of the chosen tests. A first axis of 1 serves them all."""

    rows: np.ndarray
    dosages: np.ndarray  # (tests, width), with NaN for a missing call
    samples: np.ndarray | None  # likewise, and -1 to spare; None for every sample


@dataclass(frozen=True)
class Arrays:
    risks: Tensor  # (traits, samples), and 0 where the trait is missing
    cases: Tensor
    frame: Tensor  # (samples, frame), with rows of length at most 1, on a grid


class Terms:
    def __init__(self, risks: Tensor, cases: Tensor, frame: Tensor, whitening: Tensor) -> None:
        self.batch = HOST_BATCH if risks.device == HOST else DEVICE_BATCH
        self._samples, self._device = risks.count_nonzero(1).cpu().numpy(), risks.device
        longest = frame.square().sum(0).max().sqrt()
        self._to_frame = (whitening * longest).cpu()
        arrays = risks, cases, snap((frame / longest).T.contiguous(), 2.0**-26)
        self.on = cache(lambda device: Arrays(*(array.to(device) for array in arrays)))

    def place(self, values: int) -> torch.device:
        return self._device if values >= DEVICE_VALUES else HOST

    def coefficients(self, chosen: Chosen) -> Tensor:
        """(tests, frame): the covariates' part of each centred variant, which is nowhere larger
        than this row's length."""
        found = torch.zeros_like(chosen.coordinates)
        for row, along in enumerate(chosen.coordinates.unbind(1)):
            found += self._to_frame[chosen.traits, row] * along[:, None]
        return found

    def everyone(self, block: Block | PackedBlock, chosen: Chosen) -> Iterator[Batch]:
        columns = chosen.columns.numpy()
        for rows in self._runs(np.arange(len(chosen)), len(self.on(HOST).frame)):
            yield Batch(rows, block.dosages(columns[rows]), None)

    def carriers(
        self, block: Block | PackedBlock, chosen: Chosen, only_few: bool
    ) -> Iterator[Batch]:
        """Of the minor allele, or with a missing call. With `only_few`, a test takes every sample
        if more than half of its own are carriers."""
        columns, traits, means = (x.numpy() for x in (chosen.columns, chosen.traits, chosen.mean))
        # Each variant's tests, apart by which allele is the minor one among their samples.
        keys = 2 * columns + (means > 1)
        order = np.argsort(keys, kind="stable")
        ends = np.flatnonzero(np.diff(keys[order], append=-1)) + 1
        waiting: dict[int, list[tuple[int, np.ndarray, np.ndarray]]] = defaultdict(list)
        widths = WIDTHS if only_few else FIRTH_WIDTHS
        for start, end in pairwise([0, *ends.tolist()]):
            own = order[start:end]
            column, is_flipped = divmod(int(keys[own[0]]), 2)
            is_carrier, dosages = _variant(block, column, bool(is_flipped))
            if only_few and not (few := self._are_few(is_carrier, traits[own], means[own])).all():
                for run in self._runs(own[~few], len(is_carrier)):
                    yield Batch(run, dosages(slice(None))[None], None)
                if not len(own := own[few]):
                    continue
            values = dosages(samples := is_carrier.nonzero()[0])
            if len(samples) >= widths[-1]:
                for run in self._runs(own, len(samples)):
                    yield Batch(run, values[None], samples[None])
                continue
            # A test's width, and so the order of its sums, follows from its variant alone.
            width = widths[bisect(widths, len(samples))]
            waiting[width] += [(row, values, samples) for row in own.tolist()]
            if len(waiting[width]) * width >= self.batch:
                yield _stacked(waiting.pop(width), width)
        yield from (_stacked(tests, width) for width, tests in waiting.items() if tests)

    def centred(self, chosen: Chosen, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each test's dosages less their mean, and its risks, as (tests, width)."""
        device = self.place(len(batch.rows) * batch.dosages.shape[1])
        risks, traits = self.on(device).risks, chosen.traits[batch.rows].to(device)
        if batch.samples is None:
            risks = risks.index_select(0, traits)
        elif len(batch.samples) == 1 and batch.samples[0, -1] >= 0:
            samples = torch.from_numpy(batch.samples[0]).to(device)
            own = chosen.traits[batch.rows].tolist()
            risks = torch.stack([risks[trait].index_select(0, samples) for trait in own])
        else:
            samples = torch.from_numpy(batch.samples).to(device)
            risks = risks[traits[:, None], samples].masked_fill_(samples < 0, 0)
        mean = chosen.mean[batch.rows, None].to(device)
        return (torch.from_numpy(batch.dosages).to(device) - mean).nan_to_num_(), risks

    def fitted(self, coefficients: Tensor, batch: Batch) -> Tensor:
        """The covariates' part of the centred dosages."""
        device = self.place(len(batch.rows) * batch.dosages.shape[1])
        frame, coefficients = self.on(device).frame, coefficients[batch.rows]
        # On this grid the product is exact, whatever its shape.
        size = coefficients.abs().amax(1, keepdim=True).clamp_(min=1e-100) * frame.shape[1] ** 0.5
        snapped, size = snap(coefficients / size, 2.0**-26).to(device), size.to(device)
        if batch.samples is not None:
            frame = frame.index_select(
                0, torch.from_numpy(np.maximum(batch.samples, 0).ravel()).to(device)
            )
            if len(batch.samples) > 1:
                return (snapped[:, None] @ frame.view(*batch.samples.shape, -1).mT)[:, 0] * size
        return (snapped @ frame.T).mul_(size)

    def _are_few(self, is_carrier: np.ndarray, traits: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Whether they are at most half of each trait's samples, with a minor allele to carry."""
        count, samples = np.count_nonzero(is_carrier), self._samples[traits]
        if not (few := 2 * count <= samples).all():
            risks = self.on(HOST).risks.numpy()
            for row in np.flatnonzero(~few & (2 * (len(is_carrier) - count) >= samples)):
                few[row] = 2 * np.count_nonzero(risks[traits[row]][is_carrier]) <= samples[row]
        return few & (means != 1)

    def _runs(self, rows: np.ndarray, samples: int) -> list[np.ndarray]:
        height = max(1, self.batch // samples)
        return [rows[top : top + height] for top in range(0, len(rows), height)]


def _variant(
    block: Block | PackedBlock, column: int, is_flipped: bool
) -> tuple[np.ndarray, Callable[[np.ndarray | slice], np.ndarray]]:
    """Who is a carrier, and what gives some samples' dosages. Most never need to be floats."""
    if isinstance(block, PackedBlock):
        [dosages] = block.dosages(np.array([column]))
        return ~(dosages > 2 - CARRIER if is_flipped else dosages < CARRIER), dosages.__getitem__
    # Without its sign, a missing call is larger than any dosage.
    codes = block.padded[column, : block.samples].view(f"u{block.padded.itemsize}")
    unit, near = block.unit, int(CARRIER * block.unit)

    def some(samples: np.ndarray | slice) -> np.ndarray:
        if block.unrounded is not None:
            return block.unrounded[column, samples].astype(np.float64)
        values = codes[samples] / unit
        values[values > 2] = np.nan
        return values

    return (codes < 2 * unit - near) | (codes > 2 * unit) if is_flipped else codes > near, some


def _stacked(tests: list[tuple[int, np.ndarray, np.ndarray]], width: int) -> Batch:
    dosages, samples = np.zeros((len(tests), width)), np.full((len(tests), width), -1)
    for place, (_, values, own) in enumerate(tests):
        dosages[place, : len(own)], samples[place, : len(own)] = values, own
    return Batch(np.array([row for row, _, _ in tests]), dosages, samples)
