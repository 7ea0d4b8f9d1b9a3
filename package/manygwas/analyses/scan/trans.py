"""Which of a scan's tests are cis, and false discovery rates among the distant ones."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.compute.statistics import false_discovery_rates
from manygwas.genotypes.chromosomes import ON_X

FDR = 0.05
MOST_INDEPENDENT = 10**6  # a genome's tests of one trait, as behind the usual 5e-8
# LD carries a cis effect past the end of its window. Such hits would make their trait a trans one,
# and loosen the cut for all the others. This is tensorQTL's distance, and eQTLGen's.
DISTANT_BP = 5_000_000


def surroundings(chrom: pa.Array, start: np.ndarray, end: np.ndarray, window_bp: int) -> pa.Table:
    """Of each trait: its cis window, and the stretch beyond which a test is distant."""
    reach = max(window_bp, DISTANT_BP)
    window = {"chrom": chrom, "start": start - window_bp, "end": end + window_bp}
    return pa.table(window | {"near_start": start - reach, "near_end": end + reach})


def cis_or_trans(windows: pa.Table, tests: pa.Table) -> pa.Array:
    """`windows` has a row for each number in the tests' `trait`. Null for one with no window."""
    own = windows.take(tests["trait"])
    inside = pc.and_(
        pc.less_equal(own["start"], tests["pos"]), pc.less_equal(tests["pos"], own["end"])
    )
    return pc.if_else(pc.and_(inside, pc.equal(own["chrom"], _whole(tests))), "cis", "trans")


class Trans:
    """Benjamini and Hochberg's rates need only the hits and the number of tests. Tests beyond
    `hit_p` count as a p of 1, which can only make a rate too large."""

    def __init__(
        self,
        windows: pa.Table,
        tests: np.ndarray,
        variants: Iterable[pa.Table],
        hits: Iterable[pa.Table],
        hit_p: float,
    ) -> None:
        """`tests` counts each trait's, and `variants` are those that any trait tested."""
        self.windows, self._least = windows, -np.log10(hit_p)
        self._near = pa.table(
            windows.select(["chrom", "near_start", "near_end"]).columns, ["chrom", "start", "end"]
        )
        placed = np.asarray(windows["chrom"].is_valid())
        self.tests = (tests - _in_windows(self._near, variants)).clip(0) * placed
        best, found = np.zeros(len(tests)), [np.zeros(0)]
        for table in hits:
            table = table.filter(self._counts(table))
            found.append(table["neg_log10_p"].to_numpy())
            np.maximum.at(best, table["trait"].to_numpy(), found[-1])
        self._sorted = np.sort(np.concatenate(found))
        rates = (
            false_discovery_rates(_p(self._sorted)) * self.tests.sum() / max(1, len(self._sorted))
        )
        self._rates = rates.clip(max=1)
        by_trait = (_p(best) * self.tests.clip(max=MOST_INDEPENDENT)).clip(max=1)
        self.trait_rates = false_discovery_rates(np.where(self.tests, by_trait, np.nan))

    def rates(self, hits: pa.Table) -> np.ndarray:
        counts, rates = self._counts(hits), np.full(len(hits), np.nan)
        places = np.searchsorted(self._sorted, hits["neg_log10_p"].to_numpy()[counts])
        rates[counts] = self._rates[places]
        return rates

    def summary(self) -> dict[str, Any]:
        """For qc.json."""
        return {
            "tests": int(self.tests.sum()),
            "hits": len(self._sorted),
            "at_5%_fdr": int(np.sum(self._rates <= FDR)),
            "traits_at_5%_fdr": int(np.sum(self.trait_rates <= FDR)),
        }

    def _counts(self, hits: pa.Table) -> np.ndarray:
        is_distant = pc.equal(cis_or_trans(self._near, hits), "trans").fill_null(False)
        return np.asarray(is_distant, bool) & (hits["neg_log10_p"].to_numpy() >= self._least)


def _in_windows(windows: pa.Table, variants: Iterable[pa.Table]) -> np.ndarray:
    counts = np.zeros(len(windows), int)
    start, end = windows["start"].to_numpy(), windows["end"].to_numpy()
    names = pc.unique(windows["chrom"].drop_null())
    numbers = pc.index_in(windows["chrom"], names).fill_null(-1).to_numpy()
    for table in variants:
        own = pc.index_in(_whole(table), names).fill_null(-1).to_numpy()
        for number in np.unique(own[own >= 0]).tolist():
            positions, here = np.sort(table["pos"].to_numpy()[own == number]), numbers == number
            counts[here] += positions.searchsorted(end[here], "right")
            counts[here] -= positions.searchsorted(start[here])
    return counts


def _whole(variants: pa.Table) -> pa.ChunkedArray:
    """A window on X takes in the pseudoautosomal regions."""
    return pc.if_else(pc.is_in(variants["chrom"], pa.array(ON_X)), "X", variants["chrom"])


def _p(neg_log10_p: np.ndarray) -> np.ndarray:
    return 10.0 ** -neg_log10_p.astype(np.float64).clip(max=300)
