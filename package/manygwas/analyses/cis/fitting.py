"""Cross-fitting a part's traits: a trait to a thread, or in batches on a device."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.elastic_net import CrossFit, cross_fit, draw_folds
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.splits import Unit
from manygwas.analyses.cis.windows import Piece
from manygwas.kernels.compiled import library
from manygwas.kernels.net import ALPHAS, STEPS
from manygwas.kernels.net_gram import compiled_solver
from manygwas.steps.job import Job

logger = logging.getLogger(__name__)

BATCH_BYTES = 2**30  # the host holds a batch too
Trait = tuple[Piece, int]  # with its row in the piece


def fit(job: Job[CisLayout], traits: Sequence[Trait]) -> list[CrossFit]:
    settings = job.config.section(Cis).elastic_net
    if not traits:
        return []
    if settings.device == "cpu" and (compiled := library.fastest()):
        solve = compiled_solver(compiled)
        with ThreadPoolExecutor(job.threads) as pool:
            return list(pool.map(lambda one: cross_fit([_unit(job, one)], solve)[0], traits))
    return _in_batches(job, traits, settings.screen)


def _unit(job: Job[CisLayout], trait: Trait) -> Unit:
    """Residuals stand in for the trait: freeing either of the covariates on the training donors
    leaves the same values."""
    (piece, row), settings = trait, job.config.section(Cis).elastic_net
    [pattern] = piece.independent(piece.pattern(np.array([row])))
    folds = draw_folds(job.config.seed, piece.units["trait"][row], pattern.projection.samples)
    if settings.folds:
        given = np.load(job.layout.folds(piece.units["cohort"][row]))
        folds = np.vstack([given[:, pattern.projection.present], folds[-1]])
    return Unit(pattern.dosages, pattern.residuals[0], pattern.basis, folds, settings.screen)


def _in_batches(job: Job[CisLayout], traits: Sequence[Trait], screen: int) -> list[CrossFit]:
    import torch

    from manygwas.kernels.net_batched import batched_solver

    backend, room = job.worker.backend, BATCH_BYTES // 8
    if backend.is_gpu:
        room = min(torch.cuda.mem_get_info(backend.device)[0] // 2, BATCH_BYTES)
    else:
        logger.warning("Without the compiled kernels the elastic net is many times slower.")
    variants, donors = np.max([piece.dosages.shape for piece, _ in traits], axis=0)
    # A split holds its genotypes a few times, and its weights at every step.
    split_bytes = 8 * min(variants, screen) * (4 * donors + 2 * STEPS * len(ALPHAS))
    splits = max(1, int(room // split_bytes))
    solve, size = batched_solver(backend.device), -(-splits // 11)
    batches = (traits[top : top + size] for top in range(0, len(traits), size))
    units = ([_unit(job, trait) for trait in batch] for batch in batches)
    return [found for some in units for found in cross_fit(some, solve, splits)]
