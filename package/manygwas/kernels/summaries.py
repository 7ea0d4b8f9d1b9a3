"""What is kept of a tile of t statistics besides the tile itself, found on its device."""

import torch
from torch import Tensor


def select_hits(t: Tensor, cut: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and columns where |t| reaches its row's cut. t: (traits, variants); cut: (traits, 1)"""
    rows, columns = (t.abs() >= cut).nonzero().unbind(1)
    return rows, columns


def histogram(t: Tensor, bins: int) -> Tensor:
    """Counts of |t| / (1 + |t|) in equal bins, by row. Counts add up however shards are cut."""
    size = t.abs()
    place = (size / (size + 1)).mul_(bins).clamp_(max=bins - 1).nan_to_num_(nan=bins).long()
    counts = torch.zeros(len(t), bins + 1, dtype=torch.int32, device=t.device)
    return counts.scatter_add_(1, place, counts.new_ones(1).expand_as(place))[:, :bins]
