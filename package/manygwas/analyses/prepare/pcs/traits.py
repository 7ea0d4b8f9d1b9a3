"""The traits' components: of their standardised residuals, which are streamed from a file."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.pcs.fit import LEAST_SHARE, Fit, noise, rank, require_room
from manygwas.cohort.covariates import Covariate, design_matrix
from manygwas.cohort.transforms import transform
from manygwas.compute.projection import Covariates
from manygwas.compute.residuals import Checks, residualise
from manygwas.kernels.eigen import leading_eigenpairs
from manygwas.kernels.relationship import Workers
from manygwas.steps.job import Job
from manygwas.system.progress import Progress
from manygwas.tables.ids import SampleIds
from manygwas.tables.spool import Spool

TILE_VALUES = 2**21
FEW_TRAITS = 10  # for each component


@dataclass(frozen=True)
class Spilled:
    """(traits, samples) in float32, with 0 for a missing value."""

    stream: IO[bytes]
    traits: int
    samples: int
    pool: Workers

    def summed(self, work: Callable[[Tensor], Tensor]) -> Tensor:
        """Over tiles of traits, in order. They are read, so that no page stays resident."""
        height = max(1, TILE_VALUES // self.samples)

        def on_tile(top: int) -> Tensor:
            tile = np.empty((min(height, self.traits - top), self.samples), np.float32)
            os.preadv(self.stream.fileno(), [tile.data], 4 * top * self.samples)
            return work(torch.from_numpy(tile))

        tops = range(0, self.traits, height)
        return sum(self.pool(on_tile, tops), torch.zeros(1, 1, dtype=torch.float64))

    def times(self, vectors: Tensor) -> Tensor:
        rows = vectors.float()
        return self.summed(lambda tile: rows @ tile.T @ tile)

    def held(self, vectors: Tensor) -> Tensor:
        """By component and sample: the squared loadings of the traits that it has, added up."""
        rows = vectors.float()
        return self.summed(lambda tile: (rows @ tile.T).square() @ (tile != 0).float())


def fit_traits(
    job: Job[PrepareLayout],
    everyone: SampleIds,
    analysed: np.ndarray,
    ancestry: np.ndarray,
    pool: Workers,
) -> Fit:
    """`ancestry` is the genotypes' components, (components, everyone)."""
    count, samples = job.config.covariates.trait_pcs, int(analysed.sum())
    rows, covariates = _tables(job.layout, everyone, analysed, ancestry)
    job.out.private.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=job.out.private) as stream:
        traits, total = 0, 0.0
        for values in _quantitative(job, rows):
            for found in residualise(values, covariates, Checks.empty(len(values))):
                stream.write(found.values.astype(np.float32).tobytes())
                traits += len(found.traits)
                total += len(found.traits) * found.projection.df
        stream.flush()
        given = f"{traits:,} quantitative trait(s) on {samples:,} samples"
        room = partial(require_room, "trait_pcs", count, given=given)
        room(min(traits - 1, (samples - len(covariates.basis)) // 2))
        matrix = Spilled(stream, traits, samples, pool)
        start = noise(job.config.seed, count, samples)
        variances, vectors = leading_eigenpairs(matrix.times, start, count, traits * samples)
        room(rank(variances) - 1)
        variances, vectors = variances[:count], vectors[:count]
        shares = (matrix.held(vectors) / variances[:, None]).clamp(min=LEAST_SHARE)
    scores = np.full((count, len(analysed)), np.nan)
    scores[:, analysed] = (vectors / shares).numpy()
    warning = (
        f"covariates.trait_pcs: {count} component(s) of only {traits:,} traits hold much of each "
        "trait itself. That costs power, and a variant that acts on one trait may seem to act on "
        "others. Use fewer, or none."
    )
    summary = {"traits": traits, "samples": samples}
    warnings = [warning] * (traits < FEW_TRAITS * count)
    return Fit(scores, (variances / total).tolist(), summary, warnings)


def _tables(
    layout: PrepareLayout, everyone: SampleIds, analysed: np.ndarray, ancestry: np.ndarray
) -> tuple[np.ndarray, Covariates]:
    """Of the analysed samples: their rows in each table of traits, and their covariates."""
    aligned, size = layout.alignment(), len(analysed)
    rows = np.full((len(aligned.trait_tables), size), -1)
    values = np.zeros((len(aligned.covariates), size))
    for samples in layout.lists():
        numbers = samples.numbers_among(everyone)
        rows[:, numbers], values[:, numbers] = samples.trait_rows, samples.covariates
    pairs = zip(aligned.covariates, values[:, analysed], strict=True)
    given = [Covariate(values=own, **about) for about, own in pairs]
    given += [Covariate("genotype_pcs", "", own, None) for own in ancestry[:, analysed]]
    design, names = design_matrix(given, int(analysed.sum()))
    return rows[:, analysed], Covariates.of(design, [column for _, column in names])[0]


def _quantitative(job: Job[PrepareLayout], rows: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks (traits, samples), as they will be tested. A binary trait would put its own cases
    apart in the covariates."""
    aligned, height = job.layout.alignment(), max(1, TILE_VALUES // rows.shape[1])
    progress = Progress("traits read", len(aligned.names))
    for table, own in zip(aligned.trait_tables, rows, strict=True):
        spool = Spool(job.layout.aligned.with_name(table.spool), table.pieces)
        for top in range(0, len(table.names), height):
            is_binary = np.array(table.binary[top : top + height])
            if not is_binary.all():
                values = spool.read(top, top + len(is_binary), own)[~is_binary]
                transform(values, job.config.phenotypes)
                yield values
            progress.advance(len(is_binary))
