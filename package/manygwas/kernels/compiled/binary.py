"""The saddlepoint's and Firth's sums over samples, in the compiled kernels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.firth import Firth
from manygwas.kernels.saddlepoint import Listed

MOST_TERMS = 3


@dataclass(frozen=True)
class CompiledListed(Listed):
    """Its terms are in float32."""

    library: Library

    def tilted(self, tests: Tensor, t: Tensor) -> Tensor:
        found = t.new_empty(len(t), 5)
        arrays = self.genotypes, self.risks, self.starts[tests], self.chunks[tests], t
        self.library.call("tilt_terms", *(x.numpy() for x in arrays), len(t), found.numpy())
        found[:, 2] += found[:, 4].log()
        return found.T[:4]


@dataclass(frozen=True)
class CompiledFirth(Firth):
    library: Library

    def information(self, beta: Tensor) -> Tensor:
        return self._padded()._sums(beta, beta.new_zeros(*beta.shape, beta.shape[1]))[0]

    def _step(self, beta: Tensor) -> Tensor:
        inverse = torch.linalg.inv_ex(self.information(beta))[0]
        return torch.linalg.solve_ex(*self._sums(beta, inverse))[0]

    def _sums(self, beta: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
        tests, terms, samples = self.design.shape
        if terms > MOST_TERMS:
            raise ValueError("the compiled kernels fit no more than three terms")
        spare, found = (0, MOST_TERMS - terms), np.empty((tests, MOST_TERMS + 1, MOST_TERMS))
        given = self.design, self.offset, self.cases, pad(beta, spare), pad(inverse, 2 * spare)
        for design, *rest in zip(*(x.contiguous().numpy() for x in given), found, strict=True):
            self.library.call("sum_firth", design, terms, samples, *rest)
        return torch.from_numpy(found[:, :terms, :terms]), torch.from_numpy(found[:, -1, :terms])
