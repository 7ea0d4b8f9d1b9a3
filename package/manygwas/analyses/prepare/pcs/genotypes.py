"""The genotypes' components: fitted on unrelated samples, and projected to everyone."""

import logging
import tempfile
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from manygwas.analyses.prepare.pair_search import FIRST_DEGREE
from manygwas.analyses.prepare.pcs.fit import LEAST_SHARE, Fit, noise, rank, require_room
from manygwas.analyses.prepare.pcs.markers import Candidates, FileGroups
from manygwas.analyses.prepare.pcs.stored import StoredComponents
from manygwas.cohort.pruning import in_human_regions, in_local_components
from manygwas.compute.choice import for_relationship
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.kernels.eigen import leading_eigenpairs
from manygwas.kernels.relationship import WHOLE, Streamed, Workers
from manygwas.tables.ids import SampleIds

logger = logging.getLogger(__name__)

FEWEST_UNRELATED, UNRELATED_A_COMPONENT = 50, 5
FEW_VARIANTS = 1000
REFITS, MOST_DROPPED = 3, 0.25  # without the regions that drive a component
WHOLE_GENOME = (
    "give the whole genome in genotypes.path and choose what to test with variants.extract, or "
    "give components from other genotypes in covariates.path"
)


def fit_genotypes(
    config: Config,
    groups: FileGroups,
    everyone: SampleIds,
    analysed: np.ndarray,
    unrelated: np.ndarray,
    pool: Workers,
    kinship: float | None,
    stored: StoredComponents,
) -> Fit:
    """Also lists the samples and variants of the fit. `kinship` is the most among `unrelated`."""
    count, warnings = config.covariates.genotype_pcs, []
    groups = [(files, np.where(analysed, places, -1)) for files, places in groups]
    held = [places >= 0 for files, places in groups if any(file.autosomes for file in files)]
    analysed = np.any([np.zeros_like(analysed), *held], axis=0)
    fitted = unrelated & analysed
    if fitted.sum() < min(analysed.sum(), max(FEWEST_UNRELATED, UNRELATED_A_COMPONENT * count)):
        warnings.append(
            f"Only {fitted.sum():,} samples are unrelated, so the genotypes' components were "
            "fitted on all, and may show families as well as ancestry."
        )
        fitted = analysed
    elif kinship and kinship > FIRST_DEGREE:
        warnings.append(
            "The genotypes' components may show families as well as ancestry, since even siblings "
            "were not told from unrelated samples."
        )

    stored.table.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=stored.table.parent) as spill:
        if not (found := Candidates.read(groups, fitted, spill) if fitted.any() else None):
            paths = a_few([file.file.path for files, _ in groups for file in files])
            raise InputError(
                f"covariates.genotype_pcs needs common, well-called autosomal variants, and "
                f"{paths} has none. Either {WHOLE_GENOME}."
            )
        variants = found.variants
        if config.genotypes.autosomes == 22:
            variants = variants[~in_human_regions(*variants[["chrom", "pos"]].to_numpy().T)]
        pruned = found.pruned(variants)
        given = f"{fitted.sum():,} samples and {len(pruned):,} independent variants"
        room = partial(require_room, "genotype_pcs", count, advice=f", or {WHOLE_GENOME}")
        room(min(int(fitted.sum()), len(pruned)) // 2, given)
        used, matrix, values, vectors = _without_regions(found, pruned, fitted, config, pool)
    room(rank(values), given)

    if len(used) < FEW_VARIANTS or used["chrom"].nunique() == 1:
        warnings.append(
            f"The genotypes' components come from {len(used):,} variants on "
            f"{used['chrom'].nunique():,} chromosome(s). They may miss ancestry, and cost power at "
            f"those variants. To avoid that, {WHOLE_GENOME}."
        )
    scores = _times(matrix, _for_everyone(vectors[:count], fitted)).numpy()
    scores /= np.where(found.call_rates > 0, found.call_rates.clip(LEAST_SHARE), np.nan)
    names = (f"{everyone.families[n]}\t{everyone.ids[n]}".lstrip() for n in np.flatnonzero(fitted))
    stored.fitted.write_text("".join(f"{name}\n" for name in names), "utf-8")
    stored.variants.write_text("".join(f"{name}\n" for name in used["id"]), "utf-8")
    summary = {
        "fitted": int(fitted.sum()),
        "projected": int((~fitted & (found.call_rates > 0)).sum()),
        "variants": len(used),
        "dropped": {
            "long_range_ld": len(found.variants) - len(variants) + len(pruned) - len(used),
            "pruned": len(variants) - len(pruned),
        },
    }
    return Fit(scores, (values[:count] / matrix.diagonal[fitted].sum()).tolist(), summary, warnings)


def _without_regions(
    found: Candidates, variants: pd.DataFrame, fitted: np.ndarray, config: Config, pool: Workers
) -> tuple[pd.DataFrame, Streamed, Tensor, Tensor]:
    """The variants that are left, their relationship matrix and its eigenpairs on the fitted."""
    count, fewest = config.covariates.genotype_pcs, (1 - MOST_DROPPED) * len(variants)
    vectors = noise(config.seed, count, int(fitted.sum()))
    # Each fit's calls, which may be gigabytes, take the place of the last one's.
    room = np.empty((len(variants), found.calls.shape[1]), np.uint8)
    for refit in range(REFITS + 1):
        logger.info(f"Fitting components on {fitted.sum():,} samples x {len(variants):,} variants")
        calls = found.calls.take(variants.index, 0, room[: len(variants)], mode="clip")
        frequency = torch.from_numpy(variants["frequency"].to_numpy(np.float32))
        one_part = torch.zeros(len(calls), dtype=torch.long)
        plain = Streamed(torch.from_numpy(calls), len(fitted), frequency, one_part, pool)
        times = partial(_among_fitted, matrix := for_relationship(plain), fitted)
        values, vectors = leading_eigenpairs(times, vectors, count, 4 * calls.size)
        loadings = matrix.loadings(_for_everyone(vectors[: min(count, rank(values))], fitted))
        kept = ~in_local_components(loadings.numpy())
        if refit == REFITS or kept.all() or kept.sum() < max(fewest, 2 * count):
            break
        variants = variants[kept]
    return variants, matrix, values, vectors


def _among_fitted(matrix: Streamed, fitted: np.ndarray, vectors: Tensor) -> Tensor:
    return _times(matrix, _for_everyone(vectors, fitted))[:, fitted]


def _for_everyone(vectors: Tensor, fitted: np.ndarray) -> Tensor:
    """With 0 for the others, so that a product with the whole matrix projects them."""
    whole = vectors.new_zeros(len(vectors), len(fitted))
    whole[:, fitted] = vectors
    return whole


def _times(matrix: Streamed, vectors: Tensor) -> Tensor:
    return matrix.times(vectors, torch.full((len(vectors),), WHOLE))
