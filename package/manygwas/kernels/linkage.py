"""The difference product, plainly. It is the reference of compiled/linked.py.

For any whole numbers c, g'w = sum of c_k (g_k'w) + (g - sum of c_k g_k)'w. Where the g_k are
earlier variants in linkage with g, that remainder is mostly zeros, and only its entries cost time.

`links` are (variants, 1 + parents): a constant, then each parent's number from 1, negated if it is
subtracted, or 0 for none.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def remainders(calls: Tensor, links: Tensor) -> Tensor:
    """(variants, samples), as are the calls."""
    parents = pad(calls, (0, 0, 1, 0))[links[:, 1:].abs()] * links[:, 1:, None].sign()
    return calls - links[:, :1] - parents.sum(1)


def multiply(weights: Tensor, calls: Tensor, links: Tensor) -> Tensor:
    """weights @ calls.T in float64, from whole weights (rows, samples)."""
    rest, weights = remainders(calls, links), weights.double()
    variants, samples = rest.nonzero().unbind(1)
    sums = weights.new_zeros(1 + len(calls), len(weights))  # the first is that of no parent
    sums.index_add_(0, 1 + variants, rest[variants, samples, None] * weights.T[samples])
    sums[1:] += links[:, :1] * weights.sum(1)
    for variant, parents in enumerate(links[:, 1:], 1):
        sums[variant] += torch.sum(parents.sign()[:, None] * sums[parents.abs()], 0)
    return sums[1:].T
