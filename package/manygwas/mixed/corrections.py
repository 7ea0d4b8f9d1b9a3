"""What the score test of a binary trait needs in its tails: a saddlepoint p, and Firth's beta."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.firth import Firth
from manygwas.kernels.linear import snap
from manygwas.kernels.saddlepoint import Scores, normal_deviate
from manygwas.results.store import METHODS

SADDLEPOINT_Z = 2
# A dosage this near to no copy of the minor allele is no carrier. No file's grid has this value.
CARRIER = 0.049
# Work on fewer values than this is done sooner on the host than it could be sent to a GPU.
DEVICE_VALUES = 2**16
HOST_BATCH, DEVICE_BATCH = 2**16, 2**24
HOST = torch.device("cpu")
SCORE, SADDLEPOINT, FIRTH, UNCORRECTED = map(
    METHODS.index, ("score", "saddlepoint", "firth", "score-uncorrected")
)


@dataclass(frozen=True)
class Uncorrected:
    """All but the block are (traits, variants), in copies of the allele."""

    block: Block | PackedBlock
    score: Tensor
    variance: Tensor
    information: Tensor  # the variance without a random effect
    coordinates: Tensor  # (traits, frame, variants)
    mean: Tensor


@dataclass(frozen=True)
class Chosen:
    """The tests to correct, in the order of their variants, on the host."""

    traits: np.ndarray
    columns: np.ndarray
    mean: Tensor
    coefficients: Tensor  # (tests, frame): the covariates' part of the centred variant
    information: Tensor
    ratio: Tensor  # the variance over the information
    cut: Tensor  # the score's size over the root of that ratio


@dataclass(frozen=True)
class Arrays:
    risks: Tensor  # (traits, samples), and 0 where the trait is missing
    cases: Tensor
    frame: Tensor  # (samples, frame), with rows of length at most 1, on a grid


class Corrections:
    def __init__(
        self,
        risks: Tensor,
        cases: Tensor,
        frame: Tensor,
        whitening: Tensor,
        firth_p: float,
    ) -> None:
        self.device, self.firth_z = risks.device, -NormalDist().inv_cdf(firth_p / 2)
        self._samples = risks.count_nonzero(1).cpu().numpy()
        longest = frame.square().sum(0).max().sqrt()
        self._to_frame = (whitening * longest).cpu()
        arrays = risks, cases, snap((frame / longest).T.contiguous(), 2.0**-26)
        self._on = cache(lambda device: Arrays(*(array.to(device) for array in arrays)))

    def applied(self, tests: Uncorrected) -> dict[str, Tensor]:
        z, se = tests.score / tests.variance.sqrt(), tests.variance.rsqrt()
        method = torch.full_like(z, SCORE, dtype=torch.int8)
        columns, traits = (z.abs() > SADDLEPOINT_Z).T.nonzero().unbind(1)
        if len(traits):
            normal, chosen = z[traits, columns].cpu(), self._chosen(tests, traits, columns, z)
            beta = normal * se[traits, columns].cpu()
            size = self._deviates(tests.block, chosen)
            codes = torch.where(size.isnan(), UNCORRECTED, SADDLEPOINT)
            size = torch.where(size.isnan(), normal.abs(), size)
            # With room for the rounding of t, so that every hit is among them.
            wanted = ((codes == SADDLEPOINT) & (size >= self.firth_z * (1 - 1e-6))).nonzero()[:, 0]
            for rows, estimates in self._firth(tests.block, chosen, wanted):
                # The fitted random effect has taken the rest of the variant's effect.
                estimates = estimates / chosen.ratio[rows]
                usable = estimates * beta[rows] > 0
                beta[rows[usable]], codes[rows[usable]] = estimates[usable], FIRTH
            found = size.copysign(beta), beta.abs() / size, codes
            for array, values in zip((z, se, method), found, strict=True):
                array[traits, columns] = values.to(array)
        return {
            "t": z.float(),
            "se": se.masked_fill_(z.isnan(), torch.nan).float(),
            "method": method,
        }

    def _chosen(self, tests: Uncorrected, traits: Tensor, columns: Tensor, z: Tensor) -> Chosen:
        arrays = tests.mean, tests.information, tests.variance, z
        mean, information, variance, size = (x[traits, columns].cpu() for x in arrays)
        coordinates, traits = tests.coordinates[traits, :, columns].cpu(), traits.cpu()
        coefficients = torch.zeros_like(coordinates)
        for row, along in enumerate(coordinates.unbind(1)):
            coefficients += self._to_frame[traits, row] * along[:, None]
        scales = information, variance / information, size.abs() * information.sqrt()
        return Chosen(traits.numpy(), columns.cpu().numpy(), mean, coefficients, *scales)

    def _deviates(self, block: Block | PackedBlock, chosen: Chosen) -> Tensor:
        """The z with each test's saddlepoint p.

        SAIGE scales the score up by the ratio. That can carry it past all that a few carriers
        could give, where p collapses, so the deviate of the plain score, scaled up, is a cap.
        """
        found, limit = torch.empty_like(chosen.cut), self._batch
        held: list[tuple[np.ndarray, Scores]] = []

        def solve() -> None:
            rows = np.hstack([rows for rows, _ in held])
            device = self._place(sum(scores.risks.numel() for _, scores in held))
            scores = Scores.joined([scores for _, scores in held], device)
            cut, root = chosen.cut[rows].to(device), chosen.ratio[rows].sqrt().to(device)
            size = normal_deviate(scores.log_p(cut))
            if (root != 1).any():
                size = size.fmin(normal_deviate(scores.log_p(cut * root)) / root)
            found[rows] = size.cpu()
            held.clear()

        values = 0
        for rows, dosages, samples in self._groups(block, chosen):
            genotypes, risks = self._adjusted(chosen, rows, dosages, samples)
            given = (x[rows].to(risks.device) for x in (chosen.information, chosen.cut))
            held.append((rows, Scores.of(genotypes, risks, *given)))
            if (values := values + held[-1][1].risks.numel()) >= limit:
                solve()
                values = 0
        if held:
            solve()
        return found

    def _groups(
        self, block: Block | PackedBlock, chosen: Chosen
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Tests of one variant, its dosages, and the only samples that they need, if not all."""
        starts, means = np.flatnonzero(np.diff(chosen.columns, prepend=-1)), chosen.mean.numpy()
        for rows in np.split(np.arange(len(means)), starts[1:]):
            [dosages], rest = block.dosages(chosen.columns[rows[:1]]), np.ones(len(rows), bool)
            for major, side in ((0, means[rows] < 1), (2, means[rows] > 1)):
                if not side.any():
                    continue
                carriers = np.flatnonzero(~(np.abs(dosages - major) < CARRIER))
                side[side] = self._are_few(carriers, chosen.traits[rows[side]])
                rest &= ~side
                for run in self._runs(rows[side], len(carriers)):
                    yield run, dosages[carriers], carriers
            for run in self._runs(rows[rest], len(dosages)):
                yield run, dosages, None

    def _are_few(self, carriers: np.ndarray, traits: np.ndarray) -> np.ndarray:
        """Whether they are at most half of each trait's samples."""
        risks, samples = self._on(HOST).risks.numpy(), self._samples[traits]
        counts = np.full(len(traits), len(carriers))
        unsure = (2 * counts > samples) & (2 * (counts - risks.shape[1] + samples) <= samples)
        counts[unsure] = [np.count_nonzero(risks[trait][carriers]) for trait in traits[unsure]]
        return 2 * counts <= samples

    def _adjusted(
        self, chosen: Chosen, rows: np.ndarray, dosages: np.ndarray, samples: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        """One variant freed of each test's covariates, and their risks, as (tests, samples)."""
        device = self._place(len(rows) * len(dosages))
        arrays, traits = self._on(device), chosen.traits[rows].tolist()
        frame, risks = arrays.frame, [arrays.risks[trait] for trait in traits]
        if samples is not None:
            places = torch.from_numpy(samples).to(device)
            frame, risks = frame.index_select(0, places), [x.index_select(0, places) for x in risks]
        # On this grid the product is exact, whatever its shape.
        coefficients = chosen.coefficients[rows]
        size = coefficients.abs().amax(1, keepdim=True).clamp_(min=1e-100) * frame.shape[1] ** 0.5
        fitted = snap(coefficients / size, 2.0**-26).to(device) @ frame.T
        centred = torch.from_numpy(dosages).to(device) - chosen.mean[rows, None].to(device)
        return centred.nan_to_num_().sub_(fitted.mul_(size.to(device))), torch.stack(risks)

    def _firth(
        self, block: Block | PackedBlock, chosen: Chosen, wanted: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        samples = self._on(HOST).risks.shape[1]
        for rows in self._runs(wanted.numpy(), samples):
            device = self._place(len(rows) * samples)
            designs = []
            for row, dosages in zip(rows, block.dosages(chosen.columns[rows]), strict=True):
                genotypes, risks = self._adjusted(chosen, np.array([row]), dosages, None)
                designs.append(
                    (torch.cat([torch.ones_like(risks), genotypes]) * (risks > 0)).to(device)
                )
            arrays, traits = self._on(device), torch.from_numpy(chosen.traits[rows]).to(device)
            offsets = arrays.risks[traits].logit_().nan_to_num_(neginf=0.0)
            fits = Firth(torch.stack(designs), offsets, arrays.cases[traits].double())
            yield torch.from_numpy(rows), fits.estimates()[:, 1].cpu()

    def _runs(self, rows: np.ndarray, samples: int) -> list[np.ndarray]:
        height = max(1, self._batch // max(1, samples))
        return [rows[top : top + height] for top in range(0, len(rows), height)]

    @property
    def _batch(self) -> int:
        return HOST_BATCH if self.device == HOST else DEVICE_BATCH

    def _place(self, values: int) -> torch.device:
        return self.device if values >= DEVICE_VALUES else HOST
