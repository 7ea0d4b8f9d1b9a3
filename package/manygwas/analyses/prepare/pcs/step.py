"""The step that computes the components, once for the samples of all genotype files."""

import logging
from functools import partial

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.matrix_files import genotypes_of
from manygwas.analyses.prepare.pcs.density import densities
from manygwas.analyses.prepare.pcs.fit import Fit
from manygwas.analyses.prepare.pcs.genotypes import fit_genotypes
from manygwas.analyses.prepare.pcs.stored import StoredComponents
from manygwas.analyses.prepare.pcs.traits import fit_traits
from manygwas.analyses.prepare.records import Components
from manygwas.analyses.prepare.relationship import workers
from manygwas.steps.job import Job
from manygwas.system.files import digest_of, write_json
from manygwas.tables.ids import SampleIds

logger = logging.getLogger(__name__)


def fit_components(job: Job[PrepareLayout]) -> None:
    layout, config, relatives = job.layout, job.config, job.layout.related()
    everyone = layout.everyone()
    keys = list(zip(everyone.families, everyone.ids, strict=True))
    dropped, projected = {*relatives.poorly_called, *relatives.drop}, set(relatives.projected)
    analysed = np.array([key not in dropped for key in keys])
    ancestry = np.zeros((0, len(keys)))
    with workers(job.threads) as pool:
        if count := config.covariates.genotype_pcs:
            groups = genotypes_of(layout, config, everyone, from_matrix=True)
            unrelated = analysed & np.array([key not in projected for key in keys])
            fit = partial(fit_genotypes, config, groups, everyone, analysed, unrelated, pool)
            kinship = relatives.summary.get("kinship")

            def save(out: PrepareLayout) -> None:
                stored = StoredComponents(out, "genotype")
                _save(stored, fit(kinship, stored), everyone)

            # No trait is in the key, so that more traits do not repeat it.
            files = [[[file.identity for file in own], places.tolist()] for own, places in groups]
            inputs = [files, keys, analysed.tolist(), unrelated.tolist(), kinship]
            job.part(digest_of([job.step.version, config.seed, count, inputs]), save)
            ancestry = np.load(StoredComponents(layout, "genotype").array)
            analysed &= ~np.isnan(ancestry[0])
        if config.covariates.trait_pcs:
            found = fit_traits(job, everyone, analysed, ancestry, pool)
            _save(StoredComponents(job.out, "trait"), found, everyone)


def _save(stored: StoredComponents, fit: Fit, everyone: SampleIds) -> None:
    """With a standard deviation of 1, and a sign that puts the longer tail above."""
    held = fit.scores[:, ~np.isnan(fit.scores[0])]
    scale = np.where(np.sum(held**3, axis=1) < 0, -1, 1) / held.std(axis=1)
    stored.save(fit.scores * scale[:, None], everyone)
    shares = [float(f"{share:.4g}") for share in fit.shares]
    summary = {"count": len(shares), **fit.summary, "variance_explained": shares}
    write_json(stored.record, Components(summary, densities(held * scale[:, None]), fit.warnings))
    logger.info(f"{len(shares)} {stored.kind} components hold {sum(shares):.1%} of the variance")
