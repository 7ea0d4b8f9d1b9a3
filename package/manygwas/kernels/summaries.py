"""What is kept of a tile of t statistics besides the tile itself, found on its device."""

import torch
from torch import Tensor

from manygwas.kernels.linear import snap


def kth_largest(size: Tensor, k: int) -> Tensor:
    """By row, as (rows, 1), leaving NaN aside; -1 if there are fewer than k values."""
    return size.nan_to_num(-1.0).topk(min(k, size.shape[1]), dim=1).values[:, -1:]


def reaching(t: Tensor, cut: Tensor, top_k: int) -> Tensor:
    """The places (tests, 2) where |t| reaches its row's cut, or is among the row's k largest."""
    size = t.abs()
    return (size >= (torch.minimum(cut, kth_largest(size, top_k)) if top_k else cut)).nonzero()


def peaks(t: Tensor, bin_of: Tensor, bins: int) -> Tensor:
    """The largest |t| of each row in each bin of columns, or -1 where there is none."""
    largest = torch.full((len(t), bins), -1.0, dtype=t.dtype, device=t.device)
    return largest.scatter_reduce_(1, bin_of.expand_as(t), t.abs().nan_to_num_(-1.0), "amax")


def explained_share(t: Tensor, df: float) -> Tensor:
    """The sum of each variant's squared correlations with uncorrelated traits, in any order."""
    squares = t.double().square()
    return snap(squares / (squares + df), 2.0**-48).sum(0)


def histogram(t: Tensor, bins: int) -> Tensor:
    """Counts of |t| / (1 + |t|) in equal bins, by row. Counts add up however shards are cut."""
    size = t.abs()
    place = (size / (size + 1)).mul_(bins).clamp_(max=bins - 1).nan_to_num_(nan=bins).long()
    counts = torch.zeros(len(t), bins + 1, dtype=torch.int32, device=t.device)
    return counts.scatter_add_(1, place, counts.new_ones(1).expand_as(place))[:, :bins]
