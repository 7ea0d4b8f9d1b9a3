"""Under the mixed model: each trait's covariance between donors, and how to take it out.

The model is the scan's. Its share of K comes from the whole relationship matrix, and the tests use
the matrix without the window's chromosome.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.cohort.reml import INSIDE, MAX_GAIN, MAX_SHARE, exact_shares
from manygwas.cohort.rotated import design_of, restricted
from manygwas.compute.projection import Covariates
from manygwas.kernels.relationship import WHOLE

# In a small cohort of few relatives the share often ends on its bound, and that harms no test.
MAX_INFLATION = 1.05


@dataclass(frozen=True)
class Eigenpairs:
    """Of K on some donors, with their covariates projected out."""

    values: Tensor
    vectors: Tensor  # (eigenvalues, donors)

    def rotate(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).float() @ self.vectors.T

    def decorrelating(self, rotated: Tensor, share: float) -> np.ndarray:
        """What to add to rows to multiply them by the inverse root of a trait's covariance.

        Of all roots, the symmetric one keeps a value closest to its own donor. So an outlier stays
        an outlier and a rare variant rare, which permutations and tails must see.
        """
        change = (share * (self.values - 1) + 1).rsqrt() - 1
        return (rotated * change.float() @ self.vectors).double().numpy()

    def loss(self, residual: np.ndarray, share: float) -> float:
        """Minus twice the restricted log likelihood, up to a constant."""
        variances = share * (self.values - 1) + 1
        total = (self.rotate(residual).double().square() / variances).sum()
        return float(len(variances) * total.log() + variances.log().sum())

    def inflation(self, residual: np.ndarray, share: float) -> float:
        """The true variance of the scores of variants that vary as K does, over the model's."""
        weights = 1 / (share * (self.values - 1) + 1)
        squares, spread = self.rotate(residual).double().square() * weights, self.values * weights
        return float(squares @ spread / (squares.sum() * spread.mean()))


class Relatedness:
    """A cohort's, for the windows of one chromosome."""

    def __init__(self, stored: StoredRelationship, covariates: Covariates, chrom: str) -> None:
        torch.set_num_threads(1)  # more could change the bits
        about = stored.about()
        self._stored, self._covariates, self._left_out = stored, covariates, about.fits[chrom]
        self.digest = f"{about.digest} {self._left_out}"
        self._load = lru_cache(2)(lambda left_out: np.load(stored.matrix(left_out)))
        self._recent = lru_cache(4)(self._decompose)

    def matrix(self, donors: np.ndarray) -> np.ndarray:
        return self._on(self._left_out, donors)

    def eigenpairs(self, donors: np.ndarray) -> Eigenpairs:
        return self._recent(self._left_out, donors.tobytes())

    def share(self, donors: np.ndarray, residual: np.ndarray) -> float | None:
        """None if the fit failed: by the scan's rule, or in that the tests would be inflated."""
        whole, trait = self._recent(WHOLE, donors.tobytes()), torch.from_numpy(residual).float()
        share = float(exact_shares(whole.values, whole.vectors, trait[None]))
        if share > MAX_SHARE - 1e-6 and (
            whole.loss(residual, INSIDE) - whole.loss(residual, share) > MAX_GAIN
            or self.eigenpairs(donors).inflation(residual, share) > MAX_INFLATION
        ):
            return None
        return share

    def _on(self, left_out: int, donors: np.ndarray) -> np.ndarray:
        return self._load(left_out).compress(donors, 0).compress(donors, 1).astype(np.float64)

    def _decompose(self, left_out: int, flags: bytes) -> Eigenpairs:
        if (donors := np.frombuffer(flags, bool)).all():
            paths = self._stored.eigenpairs(left_out)
            values, vectors = (torch.from_numpy(np.load(path)) for path in paths)
            return Eigenpairs(values.double(), vectors)
        design = torch.from_numpy(design_of(self._covariates.on(donors)).compress(donors, 1))
        return Eigenpairs(*restricted(torch.from_numpy(self._on(left_out, donors)).float(), design))
