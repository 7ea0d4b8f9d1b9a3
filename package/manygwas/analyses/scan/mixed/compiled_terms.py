"""`Terms` in the compiled kernels, which pass over the samples that carry nothing."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.analyses.scan.mixed.terms import CARRIER, CUMULANTS, Chosen, Terms
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.source import Block
from manygwas.kernels.compiled.binary import CompiledFirth, CompiledListed
from manygwas.kernels.compiled.library import Library, for_decoding
from manygwas.kernels.compiled.planes import marks_of
from manygwas.kernels.saddlepoint import CHUNK, ORDERS, Listed

GROUP = 8  # samples, as in terms.c


def terms_for(risks: Tensor, frame: Tensor, whitening: Tensor) -> Terms:
    """On a CPU, the same whichever product is in use, so that it changes no bit."""
    if risks.is_cpu and (library := for_decoding()):
        return CompiledTerms(risks, frame, whitening, library)
    return Terms(risks, frame, whitening)


class CompiledTerms(Terms):
    def __init__(self, risks: Tensor, frame: Tensor, whitening: Tensor, library: Library) -> None:
        super().__init__(risks, frame, whitening)
        self._library, self._narrow = library, _narrowed(risks)
        rows = pad(frame.float().div_(self._longest), (0, -frame.shape[1] % GROUP))
        self._groups = rows.view(len(rows), -1, GROUP).transpose(0, 1).contiguous().numpy()

    def prepared(self, risks: Tensor) -> Tensor:
        return self._narrow if risks is self.risks else _narrowed(risks)

    def summed(self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor) -> Tensor:
        sums = np.zeros((len(chosen), CUMULANTS.start + len(ORDERS)))
        self._walk(block, chosen, risks, sums, None, None, None)
        return torch.from_numpy(sums)

    def firth(self, design: Tensor, offset: Tensor, cases: Tensor) -> CompiledFirth:
        return CompiledFirth(design, offset, cases, self._library)

    def _listed(
        self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor, counts: Tensor
    ) -> Listed:
        chunks = counts // CHUNK + 1
        terms = risks.new_zeros(2, int(chunks.sum()), CHUNK)
        listed = CompiledListed(chunks, terms[0], terms[1], self._library)
        self._walk(block, chosen, risks, None, CHUNK * listed.starts.numpy(), *terms.numpy())
        return listed

    def _walk(
        self, block: Block | PackedBlock, chosen: Chosen, risks: Tensor, *results: np.ndarray | None
    ) -> None:
        rows = chosen.columns.numpy()
        if isinstance(block, PackedBlock):
            distinct, rows = np.unique(rows, return_inverse=True)
            block = self._unpacked(block[distinct])
        codes, unit = np.ascontiguousarray(block.padded), block.unit
        near, is_flipped = int(CARRIER * unit), chosen.mean.numpy() > 1
        low = (2 * unit - near) * is_flipped
        tests = np.column_stack([rows, chosen.traits, chosen.whole, low, low + near])
        self._library.call(
            "sum_terms",
            *(codes, codes.strides[0], codes.itemsize, unit, len(self._groups), self._groups),
            *(chosen.coefficients.shape[1], risks.numpy(), self._narrow.numpy(), len(tests), tests),
            *(x.float().numpy() for x in (chosen.mean, chosen.coefficients.contiguous())),
            *results,
        )

    def _unpacked(self, packed: PackedBlock) -> Block:
        block, (count, size) = Block.empty(len(packed), len(packed.positions), 1), packed.data.shape
        given = packed.data, size, marks_of(packed.positions, size), count, block.samples
        target = block.padded.shape[1], np.empty(size + 16, np.uint8), block.padded
        self._library.call("unpack_calls", *given, *target)
        return block


def _narrowed(risks: Tensor) -> Tensor:
    """In float32, which must not round one to 1."""
    return pad(risks.float().clamp_(max=1 - 2.0**-24), (0, -risks.shape[1] % GROUP)).contiguous()
