"""The interaction tests on arrays, without a scan around them."""

from types import SimpleNamespace

import numpy as np
import torch

from manygwas.compute.backend import choose_backend
from manygwas.compute.interaction import Interaction
from manygwas.compute.projection import Covariates
from manygwas.compute.statistics import neg_log10_p, neg_log10_p_of_f
from manygwas.genotypes.source import Block


class Cohort:
    """Stands in for a panel's operands. `traits` and `others` are (rows, samples)."""

    def __init__(self, traits, exposure, others=()):
        design = np.vstack([exposure, *others]).astype(float)
        covariates = Covariates.of(design, ["covariate"] * len(design))[0]
        self.interaction = Interaction(covariates, design[0])
        self.present, pattern = np.unique(~np.isnan(traits), axis=0, return_inverse=True)
        self.panel, self.traits = SimpleNamespace(pattern=pattern.ravel()), []
        self.df = np.empty((len(traits), 1))
        for number, present in enumerate(self.present):
            projection, rows = covariates.on(present), self.panel.pattern == number
            residuals = projection.residuals(projection.centre(traits[rows]))
            self.traits.append(torch.from_numpy(residuals.compress(present, axis=1)))
            self.df[rows] = projection.df - 1

    def float_traits(self, pattern):
        return self.traits[pattern]

    def test(self, genotypes):
        """From (variants, samples) of dosages, (traits, variants) of each statistic."""
        unit = 1 if genotypes.dtype == np.int8 else 255
        block = Block.empty(*genotypes.shape, unit)
        block.padded[:, : block.samples] = genotypes if unit == 1 else (genotypes * unit).round()
        t = torch.zeros(len(self.df), len(block))
        found = self.interaction.test(block, self, t, choose_backend("cpu"))
        t, se, f = (found[name].double().numpy() for name in ("t_int", "se_int", "f_joint"))
        return SimpleNamespace(t=t, se=se, f=f, df=self.df)


def digits(found):
    """-log10 p of the term and of the joint test."""
    return neg_log10_p(found.t, found.df), neg_log10_p_of_f(found.f, 2, found.df)
