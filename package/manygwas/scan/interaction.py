"""Running the interaction tests on a block, one pattern of missing samples at a time."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manygwas.cohort.projection import Covariates
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.interaction import interaction_tests
from manygwas.kernels.product import pad_to
from manygwas.scan.backend import Backend
from manygwas.scan.operands import PanelOperands

# Float products vary in their last bits with the shape, so every one is given the same.
RUN_VARIANTS = 32


@dataclass(frozen=True)
class Interaction:
    covariates: Covariates
    exposure: np.ndarray  # by sample
    robust: bool

    def test(
        self, block: Block | PackedBlock, operands: PanelOperands, t: Tensor, backend: Backend
    ) -> dict[str, Tensor]:
        """Arrays shaped like `t`, and NaN wherever it is."""
        panel = operands.panel
        found = {name: torch.empty_like(t) for name in ("t_int", "se_int", "f_joint")}
        for pattern, present in enumerate(operands.present):
            projection, rows = self.covariates.on(present), np.flatnonzero(panel.pattern == pattern)
            basis = projection.centre(projection.whitening @ projection.basis)[:, present]
            frame = backend.tensor(
                np.vstack([np.full(present.sum(), present.sum() ** -0.5), basis])
            )
            exposure = backend.tensor(self.exposure[present] - self.exposure[present].mean())
            traits, members = operands.float_traits(pattern), backend.tensor(rows)
            for start in range(0, len(block), RUN_VARIANTS):
                run = np.arange(start, min(len(block), start + RUN_VARIANTS))
                dosages = backend.tensor(block.dosages(run).compress(present, axis=1))
                dosages = pad_to(dosages, RUN_VARIANTS, dosages.shape[1])
                tests = interaction_tests(
                    dosages, exposure, frame, traits, projection.df, self.robust
                )
                for name, values in tests.items():
                    found[name][members, start : start + len(run)] = values[:, : len(run)].float()
        return {name: values.masked_fill_(t.isnan(), torch.nan) for name, values in found.items()}
