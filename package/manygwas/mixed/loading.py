"""A block's null models, as a shard needs them for one chromosome."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from manygwas.layout import Layout
from manygwas.mixed.corrections import Corrections
from manygwas.mixed.quadratic import Eigenbasis, Quadratic, own_factor
from manygwas.mixed.ratio import Ratio
from manygwas.mixed.score import Score, Weighted
from manygwas.mixed.stored import StoredNull, StoredRelationship, fit_name
from manygwas.mixed.wald import Wald
from manygwas.scan.engine import LoadedPanel, Scanner
from manygwas.scan.operands import PanelOperands
from manygwas.scan.panel import Panel
from manygwas.scan.plan import NullBlock, Plan
from manygwas.scan.prepared import PreparedCohort, read_columns


def load_model(
    layout: Layout, plan: Plan, block: NullBlock, chrom: str, scanner: Scanner
) -> LoadedPanel:
    torch.set_num_threads(1)  # or their number could change the bits of a factorisation
    stored, cohort = StoredNull(layout, block), PreparedCohort(layout.cohort(block.cohort))
    left_out, manifest, backend = block.fits[chrom], stored.manifest(), scanner.backend
    constants, genetic = manifest["fits"][fit_name(left_out)], manifest["traits"].get("genetic")
    reported = Panel.load(cohort.panel(block.panel))
    matrices = StoredRelationship(layout, block.cohort)
    is_exact = plan.is_mixed and "ratio" not in constants
    scores = partial(read_columns, [stored.scores(left_out)])
    loaded = scanner.load_scores(Panel.load(stored.panel(left_out)), scores, reported)
    with backend.stream():
        frame, count = backend.tensor(loaded.recomputer.covariates.frame), len(reported.traits)
        ratios = backend.column(np.array(constants.get("ratio", np.ones((2, count)))))
        variance: Quadratic | Ratio = Ratio(*ratios)
        if block.kind == "linear":
            if is_exact:
                variance = _linear_forms(scanner, loaded, matrices, left_out, genetic)
            return loaded.under(Wald(backend.column(np.array(constants["total"])), variance))
        risks = backend.tensor(np.load(stored.risks(left_out)).T)
        weighted = Weighted.of(risks, frame)
        if is_exact:
            matrix = backend.tensor(np.load(matrices.matrix(left_out)))
            variance = Quadratic(backend, count, None, _binary_rows(matrix, weighted, genetic))
        cases = backend.tensor(np.load(cohort.binary(block.panel), mmap_mode="r")[0] == 1)
        corrections = Corrections(risks, cases, frame, weighted.whitening)
        return loaded.under(Score(weighted, variance, corrections, scanner.dither, backend))


def _binary_rows(
    matrix: Tensor, weighted: Weighted, variances: list[float]
) -> Iterator[tuple[int, float, Tensor]]:
    for trait, (weights, variance) in enumerate(zip(weighted.weights, variances, strict=True)):
        yield trait, 1.0, own_factor(matrix, weights.sqrt(), weighted.basis(trait), 1, variance)


def _linear_forms(
    scanner: Scanner,
    loaded: LoadedPanel,
    matrices: StoredRelationship,
    left_out: int,
    shares: list[float],
) -> Quadratic:
    backend, covariates = scanner.backend, loaded.recomputer.covariates
    operands: PanelOperands = loaded.operands
    panel = operands.panel
    # A trait that has lost half the samples, or a level of a covariate, needs its own factor.
    full_rank = panel.samples - panel.df - 2 == len(covariates.basis)
    borrows, shared = (panel.shared & full_rank)[panel.pattern], None
    if borrows.any():
        paths = matrices.eigenvalues(left_out), matrices.eigenvectors(left_out)
        values, vectors = (backend.tensor(np.load(path)).double() for path in paths)
        weights = backend.column(borrows) / (backend.column(np.array(shares)) * (values - 1) + 1)
        shared = Eigenbasis(vectors, weights)

    def own() -> Iterator[tuple[int, float, Tensor]]:
        matrix = None if borrows.all() else backend.tensor(np.load(matrices.matrix(left_out)))
        frame = backend.tensor(covariates.frame)
        for trait, share in enumerate(shares):
            present = backend.tensor(operands.present[panel.pattern[trait]])
            if matrix is not None and not borrows[trait]:
                basis = Weighted.of(present[None] * frame.new_tensor(0.5), frame).basis(0)
                yield trait, 1.0, own_factor(matrix, present.double(), basis, 1 - share, share)
            elif shared and not present.all():
                yield trait, -1.0, shared.without(trait, ~present)

    return Quadratic(backend, len(shares), shared, own())
