"""../rounded.py's sums on a CPU, in the layouts of both_ways.c."""

import numpy as np
import torch
from torch import Tensor

from manygwas.kernels.compiled.library import Library
from manygwas.kernels.compiled.planes import aligned
from manygwas.kernels.product import padded
from manygwas.kernels.relationship import Streamed
from manygwas.kernels.rounded import BLOCK, Plane, Rounded


def plane_sums(
    library: Library, matrix: Streamed, plane: Plane, factors: Rounded, over_samples: bool
) -> Tensor:
    calls, span, count = matrix.calls.numpy(), library.tile_bytes, len(factors.values)
    size = BLOCK if over_samples and plane != Plane.GAPS else 4 * span
    width = padded(len(calls) if over_samples else matrix.samples, size)

    def source(left: int) -> tuple[object, ...]:
        own = calls[left : left + size] if over_samples else calls
        return own, *own.shape, -1 if over_samples else left // 4

    if plane == Plane.GAPS:
        shapes = ((places, padded(count, 8)) for places in (factors.values.shape[1], width))
        values, sums = (aligned(*shape, dtype=np.float32) for shape in shapes)
        torch.from_numpy(values)[:, :count] = factors.values.T
        values[:, count:] = sums[:] = 0

        def add_gaps(left: int) -> None:
            own = sums[left * over_samples :]
            library.call("gap_sums", *source(left), values, values.shape[1], own)

        list(matrix.workers(add_gaps, range(0, width, size)))
        return torch.from_numpy(sums).T[:count]

    limbs = factors.limbs.unflatten(2, (-1, 4, 4)).mT if over_samples else factors.limbs
    rows = [one.transpose(0, 1).contiguous().numpy() for one in (limbs, factors.scales)]
    rows += [factors.owners.numpy(), len(limbs)]
    total = torch.empty(count, width, dtype=torch.float64, device="cpu")

    def add(left: int) -> None:
        own = np.zeros((count, size + 8))  # whose rows fall in different sets of the cache
        if not library.call("plane_sums", *source(left), plane, *rows, own, size + 8):
            raise MemoryError
        found = torch.from_numpy(own)[:, :size]
        found = found if over_samples else found.unflatten(1, (4, span)).mT
        total[:, left : left + size].view(found.shape).copy_(found)

    list(matrix.workers(add, range(0, width, size)))
    return total
