"""LD score regression for a whole tile of pairs, streamed over the SNPs.

Against ldsc's own estimator, the weights lack the square of the expected covariance, which makes
them a product of one factor for each trait; and all pairs share the jackknife's blocks.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from manygwas.cross_trait.catalogue import Trait
from manygwas.cross_trait.ldsc import MIN_INTERCEPT
from manygwas.cross_trait.regression import MIN_SNPS, NOT_HERITABLE, OK, TOO_FEW, block_edges
from manygwas.kernels.all_pairs import Side, add_pair_sums, shared_sums, slopes
from manygwas.pipeline import in_order

CPU_RUN, GPU_RUN = 2**17, 2**24  # values of one side at a time
MIN_BLOCKS = 20
# The one-step h2 and intercept of each trait, which make its weights.
Fits = Mapping[str, Sequence[float]]


class Group:
    def __init__(self, traits: Sequence[Trait], fits: Fits, device: torch.device) -> None:
        self.traits, self.device = traits, device
        h2, intercept = torch.tensor([fits[trait.name] for trait in traits], device=device).T
        self.weights = h2.clamp(0, 1), intercept.clamp(min=MIN_INTERCEPT)
        # Traits with the same SNPs, as a scan's usually are, share the sums over them.
        patterns = [f"{trait.record['pattern']}{list(trait.disputed)}" for trait in traits]
        _, *places = np.unique(patterns, return_index=True, return_inverse=True)
        self.distinct, self.pattern = (torch.from_numpy(one).to(device) for one in places)

    def read(self, start: int, stop: int) -> Tensor:
        """(2, traits, SNPs): z and n."""
        values = np.empty((2, len(self.traits), stop - start), np.float32)
        for number, trait in enumerate(self.traits):
            part = trait.part(start, stop)
            values[0, number], values[1, number] = part["z"], part["n"]
        return torch.from_numpy(values).to(self.device)


def all_pairs(
    left: Group, right: Group, scores: np.ndarray, common: float, free_intercept: bool, threads: int
) -> dict[str, np.ndarray]:
    """The columns of correlation.tsv, each as (left, right). `right` may be `left`."""
    device, groups = left.device, [left] if left is right else [left, right]
    run = (CPU_RUN if device.type == "cpu" else GPU_RUN) // max(len(one.traits) for one in groups)
    on_device = torch.from_numpy(scores.astype(np.float32)).to(device)

    def block(edges: tuple[int, int]) -> list[Tensor]:
        """The pairs' sums, and each side's own on the SNPs of each of the other's patterns."""
        values = [group.read(*edges) for group in groups]
        pairs = torch.zeros(5, len(left.traits), len(right.traits), device=device)
        own = [
            torch.zeros(len(other.distinct), 6, len(group.traits), device=device)
            for group, other in zip(groups, groups[::-1], strict=True)
        ]
        runs = (one.split(run, -1) for one in (on_device[slice(*edges)], *values))
        for some, *parts in zip(*runs, strict=True) if edges[1] > edges[0] else ():
            sides = [
                Side.of(z, n, some, common, *group.weights)
                for (z, n), group in zip(parts, groups, strict=True)
            ]
            add_pair_sums(sides[0], sides[-1], pairs)
            for total, side, theirs, other in zip(
                own, sides, sides[::-1], groups[::-1], strict=True
            ):
                total += shared_sums(side, theirs.present[other.distinct])
        return [pairs, *own]

    def estimates(sums: Sequence[Tensor]) -> dict[str, Tensor]:
        gcov, overlap = slopes(sums[0], None if free_intercept else 0)
        found = {"gcov": gcov, "gcov_intercept": overlap}
        own = [slopes(one.transpose(0, 1), None if free_intercept else 1) for one in sums[1:]]
        for name, first, second in zip(("h2", "intercept"), own[0], own[-1], strict=True):
            found |= {f"{name}_1": first[right.pattern].T, f"{name}_2": second[left.pattern]}
        return found | {"rg": gcov / (found["h2_1"] * found["h2_2"]).sqrt()}

    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads) as pool:
        blocks = list(in_order(pool, block, pairwise(block_edges(len(scores)).tolist()), threads))
    totals = [torch.zeros_like(one, dtype=torch.float64) for one in blocks[0]]
    filled = torch.zeros_like(totals[-1][:, 5])
    for sums in blocks:
        for total, one in zip(totals, sums, strict=True):
            total += one
        filled += sums[-1][:, 5] > 0
    found = estimates(totals)
    moments = {name: [0, 0] for name in ("rg", "gcov", "gcov_intercept")}
    for sums in blocks:
        without = estimates([total - one for total, one in zip(totals, sums, strict=True)])
        for name, (first, second) in moments.items():
            shift = without[name] - found[name]
            moments[name] = [first + shift, second + shift * shift]  # type: ignore[list-item]
    filled = filled[left.pattern]
    for name, (first, second) in moments.items():
        # A block without a SNP of the pair shifts nothing, and is no block of its jackknife.
        variance = (filled - 1) / filled * (second - first * first / filled)
        found["se" if name == "rg" else f"{name}_se"] = variance.clamp(min=0).sqrt()
    if not free_intercept:
        del found["gcov_intercept_se"]
    columns = {name: values.cpu().numpy() for name, values in found.items()}
    snps = totals[-1][:, 5][left.pattern].cpu().numpy().astype(np.int64)
    return _judged(columns, snps, filled.cpu().numpy())


def _judged(
    columns: dict[str, np.ndarray], snps: np.ndarray, blocks: np.ndarray
) -> dict[str, np.ndarray]:
    enough = (snps >= MIN_SNPS) & (blocks >= MIN_BLOCKS)
    heritable = (columns["h2_1"] > 0) & (columns["h2_2"] > 0)
    for name, values in columns.items():
        values[~(enough & (heritable | (name not in ("rg", "se"))))] = np.nan
    status = np.where(enough, np.where(heritable, OK, NOT_HERITABLE), TOO_FEW)
    return columns | {"n_snps": snps, "status": status}
