"""Unpacking a .bed's two-bit calls where they will be used, so that a quarter of the bytes move."""

import torch
from torch import Tensor


def calls_of_bytes(device: torch.device) -> Tensor:
    """(256, 4): the calls in each byte, as `unpack` gives them."""
    pairs = torch.arange(256, device=device)[:, None] >> torch.arange(0, 8, 2, device=device)
    low, high = pairs & 1, (pairs >> 1) & 1
    # (high, low) is 00 for two copies, 01 if missing, 10 for one copy and 11 for none.
    return (2 - high - low * (3 - 2 * high)).to(torch.int8)


def unpack(packed: Tensor, samples: Tensor) -> Tensor:
    """int8 copies of the first allele (variants, samples), or -1 where missing.

    packed: (variants, bytes) of uint8; samples: the places in the file of the ones wanted.
    """
    fours = calls_of_bytes(packed.device).view(torch.int32)[:, 0]
    calls = fours.index_select(0, packed.flatten().int()).view(len(packed), -1).view(torch.int8)
    return calls.index_select(1, samples)
