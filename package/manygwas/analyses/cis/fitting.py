"""Cross-fitting a shard's traits: a trait to a thread, or in batches on a device."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from manygwas.analyses.cis.elastic_net import CrossFit, Unit, cross_fit, draw_folds
from manygwas.analyses.cis.folds import read_folds
from manygwas.analyses.cis.tasks import settings_of
from manygwas.analyses.cis.windows import Piece, Windows
from manygwas.config import Config
from manygwas.kernels.compiled import library
from manygwas.kernels.net import ALPHAS, STEPS, compiled_solver

logger = logging.getLogger(__name__)

BATCH_BYTES = 2**30  # the host holds a batch too
Trait = tuple[Piece, int]  # with its row in the piece
Fit = Callable[[Sequence[Trait]], list[CrossFit]]


@contextmanager
def fitter(windows: Windows, config: Config, threads: int, scheduled_gpu: bool) -> Iterator[Fit]:
    settings = settings_of(config).elastic_net
    given = cache(lambda cohort: read_folds(Path(str(settings.folds)), windows.cohort(cohort)))

    def unit(trait: Trait) -> Unit:
        """Residuals stand in for the trait: freeing either of the covariates on the training
        donors leaves the same values."""
        piece, row = trait
        [group] = piece.independent(piece.group(np.array([row])))
        folds = draw_folds(config.seed, piece.units["trait"][row], group.projection.samples)
        if settings.folds:
            own = given(piece.units["cohort"][row])[:, group.projection.present]
            folds = np.vstack([own, folds[-1]])
        return Unit(group.dosages, group.residuals[0], group.basis, folds, settings.screen)

    if "elastic_net" not in settings_of(config).features:
        yield lambda traits: []
    elif settings.device == "cpu" and (compiled := library.for_net()):
        solve = compiled_solver(compiled)
        with ThreadPoolExecutor(threads) as pool:
            yield lambda traits: list(
                pool.map(lambda one: cross_fit([unit(one)], solve)[0], traits)
            )
    else:
        from manygwas.compute.devices import claim_device

        with claim_device(settings.device, scheduled_gpu) as device:
            yield _in_batches(unit, device, settings.screen)


def _in_batches(unit: Callable[[Trait], Unit], name: str, screen: int) -> Fit:
    import torch

    from manygwas.compute.backend import choose_backend
    from manygwas.kernels.net_batched import batched_solver

    backend, room = choose_backend(name), BATCH_BYTES // 8
    if backend.is_gpu:
        room = min(torch.cuda.mem_get_info(backend.device)[0] // 2, BATCH_BYTES)
    else:
        logger.warning("Without the compiled kernels the elastic net is many times slower.")

    def fit(traits: Sequence[Trait]) -> list[CrossFit]:
        variants, donors = np.max([(1, 1), *(piece.dosages.shape for piece, _ in traits)], axis=0)
        # A split holds its genotypes a few times, and its weights at every step.
        splits = max(
            1, int(room // (8 * min(variants, screen) * (4 * donors + 2 * STEPS * len(ALPHAS))))
        )
        solve, size = batched_solver(backend.device), -(-splits // 11)
        batches = ([*map(unit, traits[top : top + size])] for top in range(0, len(traits), size))
        return [found for units in batches for found in cross_fit(units, solve, splits)]

    return fit
