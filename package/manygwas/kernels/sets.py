"""Weighted sums over many sets of samples at once, such as those that each trait lacks.

Sets are cut into pieces of one length, so that one batched product serves sets of every size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.product import signed_digits

# float32 adds 1,024 products of two signed bytes exactly, and TF32 holds their factors too.
LONGEST_PIECE = 512
CACHED_VALUES = 2**19


def in_pieces(
    sets: Sequence[tuple[Tensor, Tensor]], length: int, limbs: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Samples (pieces, length), limbs (pieces, limbs, rows, length) and each set's pieces.

    Each set is its samples and its weights (rows, those samples). Its padding has no weight.
    """
    samples = torch.cat([pad(listed, (0, -len(listed) % length)) for listed, _ in sets])
    weights = torch.cat([pad(rows, (0, -rows.shape[1] % length)) for _, rows in sets], 1)
    weights = weights.to(device).unflatten(1, (-1, length)).transpose(0, 1)
    counts = torch.tensor([-(-len(listed) // length) for listed, _ in sets], device=device)
    digits = torch.stack(signed_digits(weights, 8, limbs)[0], 1).contiguous()
    return samples.to(device).view(-1, length), digits, counts


@dataclass(frozen=True)
class Pieces:
    samples: Tensor
    limbs: Tensor
    owners: Tensor  # (pieces,): the number of each one's set

    @staticmethod
    def of(sets: Sequence[tuple[Tensor, Tensor]], limbs: int, device: torch.device) -> "Pieces":
        usual = sum(len(listed) for listed, _ in sets) // len(sets)
        length = min(max(16, 1 << (usual // 8).bit_length()), LONGEST_PIECE)
        samples, digits, counts = in_pieces(sets, length, limbs, device)
        return Pieces(samples, digits, torch.repeat_interleave(counts))

    def add_to(self, total: Tensor, by_sample: Tensor, place: float) -> None:
        """total (sets, rows, variants) += place x the sums of a plane (samples, variants)."""
        (_, limbs, rows, length), (samples, variants) = self.limbs.shape, by_sample.shape
        kind = torch.float32 if by_sample.dtype == torch.int8 else torch.float64
        # As many at a time as stay in a CPU's cache, or as make twice the plane on a GPU.
        step = max(1, (CACHED_VALUES // variants if total.is_cpu else 2 * samples) // length)
        for start in range(0, len(self.owners), step):
            run = slice(start, start + step)
            gathered = by_sample.index_select(0, self.samples[run].flatten()).to(kind)
            weights = self.limbs[run].flatten(1, 2).to(kind)
            levels = torch.bmm(weights, gathered.view(-1, length, variants)).split(rows, 1)
            sums = levels[0].double()
            for level in range(1, limbs):
                sums.add_(levels[level], alpha=256.0**level)
            total.index_add_(0, self.owners[run], sums, alpha=place)
