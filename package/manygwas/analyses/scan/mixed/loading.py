"""A panel's null models, as a shard needs them for one chromosome."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.prepare.prepared import read_columns
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.corrections import Corrections
from manygwas.analyses.scan.mixed.held_out import HeldOut
from manygwas.analyses.scan.mixed.quadratic import Eigenbasis, Quadratic, own_factor
from manygwas.analyses.scan.mixed.ratio import Ratio
from manygwas.analyses.scan.mixed.refit import Refit
from manygwas.analyses.scan.mixed.score import Score, Weighted
from manygwas.analyses.scan.mixed.stored import StoredNull
from manygwas.analyses.scan.mixed.wald import Wald
from manygwas.analyses.scan.plan import NullTask, Plan
from manygwas.cohort.axes import Axes
from manygwas.compute.backend import Backend
from manygwas.compute.engine import LoadedPanel, Model, Scanner, Tested
from manygwas.compute.operands import PanelOperands
from manygwas.compute.panel import Panel
from manygwas.kernels.relationship import WHOLE
from manygwas.kernels.solver import Space, Systems


@dataclass(frozen=True)
class Withheld:
    """A model that gives no test of the traits whose fit failed."""

    model: Model
    failed: Tensor  # (traits, 1)

    @property
    def gives_student(self) -> bool:
        return self.model.gives_student

    def test(self, tested: Tested) -> dict[str, Tensor]:
        score = tested.score.masked_fill(self.failed, torch.nan)
        return self.model.test(replace(tested, score=score))


def load_model(
    layout: ScanLayout, plan: Plan, task: NullTask, left_out: int, scanner: Scanner
) -> LoadedPanel:
    torch.set_num_threads(1)  # or their number could change the bits of a factorisation
    stored, cohort = StoredNull(layout, task), layout.cohort(task.cohort)
    found, backend = stored.estimates(), scanner.backend
    failed = np.array([[bool(status)] for status in found.traits["failure"]])
    constants, genetic = found.fits[left_out], found.traits.get("genetic", [])
    reported = Panel.load(cohort.panel(task.panel))
    matrices = StoredRelationship(layout, task.cohort)
    is_exact = plan.is_mixed and not constants.ratio
    scores = partial(read_columns, [stored.scores(left_out)])
    loaded = scanner.load_scores(Panel.load(stored.panel(left_out)), scores, reported)
    with backend.stream():
        frame, count = backend.tensor(loaded.operands.covariates.frame), len(reported.traits)
        common_and_rare = constants.ratio or [[1.0] * count] * 2
        ratios = backend.column(np.array(common_and_rare))
        errors = backend.column(np.array(constants.errors)) if constants.errors else None
        variance: Quadratic | Ratio = Ratio(ratios[0], ratios[1], errors)
        axes = np.load(matrices.axes) if constants.ratio else np.empty(0)

        def apart(weights: Tensor, pattern: np.ndarray, noise: list[float]) -> Ratio:
            ones = weights.new_ones(len(weights))
            systems = Space(frame, None, 1).systems(weights, ones, ones)
            variances = list(zip(noise, genetic, common_and_rare[0], strict=True))
            along = _along_axes(backend, backend.tensor(axes), systems, pattern, variances)
            return Ratio(ratios[0], ratios[1], errors, along)

        def under(model: Model) -> LoadedPanel:
            return loaded.under(Withheld(model, backend.tensor(failed)) if failed.any() else model)

        if task.kind == "linear" and plan.refit:
            whole = np.load(matrices.matrix(left_out))
            traits = cohort.read_residuals(reported.traits)
            return under(Refit(loaded.operands, whole, matrices.about().scale, traits))
        if task.kind == "linear":
            if len(axes):
                operands, noise = loaded.operands, [1 - share for share in genetic]
                present = backend.tensor(operands.present).double()
                variance = apart(present, operands.panel.pattern, noise)
            if is_exact:
                variance = _linear_forms(loaded.operands, matrices, left_out, genetic)
            return under(Wald(backend.column(np.array(constants.total)), variance))
        risks = backend.tensor(np.load(stored.risks(left_out)).T)
        weighted = Weighted.of(risks, frame)
        if constants.ratio:  # from tr(P Σ) = df
            typical = weighted.weights.square().sum(1, True) / weighted.weights.sum(1, True)
            errors = 1 - backend.column(np.array(genetic)) * ratios[0] * typical
            variance = Ratio(ratios[0], ratios[1], errors)
        if len(axes):
            variance = apart(weighted.weights, np.arange(count), [1.0] * count)
        if is_exact:
            matrix = backend.tensor(np.load(matrices.matrix(left_out)))
            variance = Quadratic(backend, count, None, _binary_rows(matrix, weighted, genetic))
        outcomes, plain = np.load(cohort.binary(task.panel), mmap_mode="c")
        cases, held_out = backend.tensor(outcomes == 1), None
        if plan.is_mixed:
            variants = (about := matrices.about()).variants * (about.kind == "dense")
            inside = ratios[..., 0] if left_out == WHOLE else None
            held_out = HeldOut.of(risks, cases, backend.tensor(plain), variants, inside)
        corrections = Corrections(risks, cases, frame, weighted.whitening, held_out)
        return under(Score(weighted, variance, corrections, scanner.dither, backend))


def _along_axes(
    backend: Backend,
    axes: Tensor,
    systems: Systems,
    pattern: np.ndarray,
    variances: list[tuple[float, float, float]],
) -> Quadratic:
    """`systems` are by pattern, and `variances` by trait: noise, genetic, and the common ratio."""

    def taken(seen: Axes, trait: int) -> Tensor:
        noise, genetic, ratio = variances[trait]
        return (1 - seen.ratios(noise, genetic) / ratio).clamp_(min=0)

    usual = int(np.bincount(pattern).argmax())
    [shared] = Axes.each(axes, systems[usual : usual + 1])
    weights = [taken(shared, trait) * (own == usual) for trait, own in enumerate(pattern.tolist())]

    def others() -> Iterator[tuple[int, float, Tensor]]:
        for number, seen in enumerate(Axes.each(axes, systems)):
            for trait in np.flatnonzero((pattern == number) & (number != usual)).tolist():
                if (rows := seen.rows * taken(seen, trait).sqrt()[:, None]).any():
                    yield trait, 1.0, rows.float()

    return Quadratic(backend, len(pattern), Eigenbasis(shared.rows, torch.stack(weights)), others())


def _binary_rows(
    matrix: Tensor, weighted: Weighted, variances: list[float]
) -> Iterator[tuple[int, float, Tensor]]:
    for trait, (weights, variance) in enumerate(zip(weighted.weights, variances, strict=True)):
        yield trait, 1.0, own_factor(matrix, weights.sqrt(), weighted.basis(trait), 1, variance)


def _linear_forms(
    operands: PanelOperands, matrices: StoredRelationship, left_out: int, shares: list[float]
) -> Quadratic:
    backend, covariates, panel = operands.backend, operands.covariates, operands.panel
    # A trait that has lost half the samples, or a level of a covariate, needs its own factor.
    full_rank = panel.samples - panel.df - 2 == len(covariates.basis)
    borrows, shared = (panel.shared & full_rank)[panel.pattern], None
    if borrows.any():
        paths = matrices.eigenpairs(left_out)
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
