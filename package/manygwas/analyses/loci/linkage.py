"""r2 between one variant and others, on the samples called at both.

Every sum is of integers and is exact, so no result depends on how variants are batched.
"""

import numpy as np

from manygwas.genotypes.source import Block

DOSAGE_UNIT = 2**14
NO_DOSAGE = np.iinfo(np.uint16).max


class HardCalls:
    """r2 of the maximum-likelihood haplotype frequencies, which is what PLINK 1.9 clumps on.

    A variant is three planes of bits: the samples with no, one and two copies of the allele.
    """

    def __init__(self, haploid: np.ndarray) -> None:
        self.samples, self.is_haploid = len(haploid), haploid
        self.blank = np.zeros((3, -(-self.samples // 64)), np.uint64)
        self.haploid = self._bits(haploid) if haploid.any() else None

    def encode(self, block: Block, columns: np.ndarray | slice) -> np.ndarray:
        """(variants, 3, words). `columns` are the places of the block's samples among all."""
        calls = np.full((len(block), self.samples), -1, np.int8)
        calls[:, columns] = block.codes
        calls[(calls == 1) & self.is_haploid] = -1  # such a call is an error
        return np.stack([self._bits(calls == copies) for copies in range(3)], axis=1)

    def sums(self, one: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(others, 3, 3) counts of genotype pairs. A haploid sample is half a diploid one."""
        counts = _pair_counts(one, others)
        if self.haploid is None:
            return counts
        return counts - _pair_counts(one & self.haploid, others) / 2

    @staticmethod
    def r2(sums: np.ndarray) -> np.ndarray:
        # Only double heterozygotes have an unknown phase. These are the haplotypes of the rest.
        known = np.stack(
            [2 * sums[:, a, b] + sums[:, a, 1] + sums[:, 1, b] for a in (0, 2) for b in (0, 2)]
        )
        unphased = sums[:, 1, 1]
        total = np.maximum(known.sum(axis=0) + 2 * unphased, 1)
        f00, f01, f10, f11 = known / total
        share = _coupled_share(known / total, unphased / total)
        d = (f00 + share) * (f11 + share)
        d -= (f01 + unphased / total - share) * (f10 + unphased / total - share)
        margins = (known[[0, 2, 0, 1]] + known[[1, 3, 2, 3]] + unphased) / total
        return _ratio(d**2, margins.prod(axis=0))

    def _bits(self, flags: np.ndarray) -> np.ndarray:
        packed = np.zeros((*flags.shape[:-1], self.blank[0].nbytes), np.uint8)
        packed[..., : -(-self.samples // 8)] = np.packbits(flags, axis=-1)
        return packed.view(np.uint64)


class Dosages:
    """The squared correlation of dosages, which are held in 16 bits."""

    def __init__(self, samples: int) -> None:
        self.blank = np.full(samples, NO_DOSAGE, np.uint16)

    def encode(self, block: Block, columns: np.ndarray | slice) -> np.ndarray:
        """(variants, samples). `columns` are the places of the block's samples among all."""
        rows = np.tile(self.blank, (len(block), 1))
        rounded = np.rint(block.codes * (DOSAGE_UNIT / block.unit))
        rows[:, columns] = np.where(block.codes < 0, NO_DOSAGE, rounded)
        return rows

    def sums(self, one: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(others, 6): n, and the sums of x, x^2, y, xy and y^2."""
        absent = np.flatnonzero(one == NO_DOSAGE)
        x, y = one.astype(np.float64), np.empty(len(one))
        x[absent] = 0
        totals, sums = (len(x) - len(absent), x.sum(), _dot(x, x)), np.empty((len(others), 6))
        # Missing calls are few, so taking them from the totals is faster than masking every row.
        for found, other in zip(sums, others, strict=True):
            missing = np.flatnonzero(other == NO_DOSAGE)
            lost = x[missing[one[missing] != NO_DOSAGE]]
            y[:] = other
            y[missing] = y[absent] = 0
            found[:3] = np.subtract(totals, (len(lost), lost.sum(), _dot(lost, lost)))
            found[3:] = y.sum(), _dot(x, y), _dot(y, y)
        return sums

    @staticmethod
    def r2(sums: np.ndarray) -> np.ndarray:
        n, x, xx, y, xy, yy = sums.T
        return _ratio((n * xy - x * y) ** 2, (n * xx - x * x) * (n * yy - y * y))


def _dot(one: np.ndarray, other: np.ndarray) -> float:
    """BLAS would wake its threads for each, which on busy cores takes longer than the sum."""
    return np.einsum("i,i", one, other)


def _pair_counts(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    counts = [np.bitwise_count(others & plane).sum(axis=2, dtype=np.uint32) for plane in one]
    return np.stack(counts, axis=1).astype(np.float64)


def _coupled_share(known: np.ndarray, unphased: np.ndarray) -> np.ndarray:
    """The frequency that double heterozygotes most likely add to haplotypes 00 and 11 each.

    The likelihood is level at the roots of a cubic, and may have two peaks, so all are compared.
    known: (4, pairs); unphased: (pairs,)
    """
    f00, f01, f10, f11 = known
    excess = f00 + f11 - f01 - f10
    companion = np.zeros((len(unphased), 3, 3))
    companion[:, 1, 0] = companion[:, 2, 1] = 1
    companion[:, 0, 0] = (3 * unphased - excess) / 2
    companion[:, 0, 1] = (unphased * (excess - unphased) - f00 * f11 - f01 * f10) / 2
    companion[:, 0, 2] = unphased * f00 * f11 / 2
    roots = np.linalg.eigvals(companion).real.T
    shares = np.vstack([np.zeros_like(unphased), unphased, roots]).clip(0, unphased)  # (5, pairs)
    full = known[:, None] + np.stack([shares, unphased - shares, unphased - shares, shares])
    tiny = np.finfo(np.float64).tiny
    likelihood = (known[:, None] * np.log(full + tiny)).sum(axis=0)
    likelihood += unphased * np.log(full[0] * full[3] + full[1] * full[2] + tiny)
    return shares[likelihood.argmax(axis=0), np.arange(len(unphased))]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A variant that is constant in the shared samples is in LD with nothing."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
