"""Each trait's lambda, QQ plot and Manhattan plot, added up from the shards' summaries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.plan import Shard
from manygwas.analyses.scan.summaries import Summary
from manygwas.compute.statistics import HISTOGRAM_BINS, lambda_gc, neg_log10_p, ranked_t
from manygwas.steps.job import Job

QQ_POINTS = 40
RUN_TRAITS = 2048  # 200,000 histograms at once would take gigabytes


@dataclass(frozen=True)
class Distributions:
    """Of a run of traits, those with any test."""

    places: np.ndarray
    tests: np.ndarray
    inflation: np.ndarray
    plots: dict[str, np.ndarray]  # a row a trait, as -log10 p


def genome_bins(bins: dict[str, range], width: int) -> pa.Table:
    rows = [(chrom, n * width, (n + 1) * width - 1) for chrom, own in bins.items() for n in own]
    return pa.table(list(map(list, zip(*rows, strict=True))), names=["chrom", "start", "end"])


def distributions(
    job: Job[ScanLayout], shards: list[Shard], bins: dict[str, range], constants: pa.Table
) -> Iterator[Distributions]:
    """`bins` are those of each chromosome, as pos // width."""
    number, cohorts, panels, dfs = (
        constants[n].to_numpy() for n in ("place", "cohort", "panel", "df")
    )
    sizes = list(map(len, bins.values()))
    offsets = dict(zip(bins, np.cumsum(sizes) - [own.stop for own in bins.values()], strict=True))
    for start in range(0, number.max() + 1, RUN_TRAITS):
        inside = (number >= start) & (number < start + RUN_TRAITS)
        height = min(RUN_TRAITS, number.max() + 1 - start)
        counts, df = np.zeros((height, HISTOGRAM_BINS), np.int64), np.zeros(height)
        manhattan = np.full((height, sum(sizes)), np.nan, np.float32)
        for cohort, panel in sorted(set(zip(cohorts[inside], panels[inside], strict=True))):
            members = (cohorts == cohort) & (panels == panel)
            total = np.zeros((members.sum(), HISTOGRAM_BINS), np.int64)
            peaks = np.full((len(total), sum(sizes)), -1, np.float32)
            for shard in shards:
                origins = np.array([offsets[chrom] for chrom in shard.chromosomes])
                for part in range(shard.parts if shard.cohort == cohort else 0):
                    path = job.layout.beside_tile(shard.name, part, panel, "histogram")
                    found = Summary.load(job.locate(path))
                    stretches, contigs = np.divmod(found.bins, len(origins))
                    columns = origins[contigs] + stretches
                    total += found.counts
                    peaks[:, columns] = np.maximum(peaks[:, columns], found.peaks)
            rows, wanted = number[members & inside] - start, inside[members]
            own_df = dfs[members & inside]
            counts[rows] += total[wanted]
            df[rows] = np.maximum(df[rows], own_df)
            p = neg_log10_p(np.where(peaks < 0, np.nan, peaks)[wanted], own_df[:, None])
            manhattan[rows] = np.fmax(manhattan[rows], p)
        tested = np.flatnonzero(counts.any(axis=1))
        counts, df, manhattan = counts[tested], df[tested], manhattan[tested]
        if len(tested):
            plots = {"manhattan": manhattan, **_qq(counts, df, np.nanmax(manhattan, axis=1))}
            yield Distributions(start + tested, counts.sum(axis=1), lambda_gc(counts, df), plots)


def _qq(counts: np.ndarray, df: np.ndarray, best: np.ndarray) -> dict[str, np.ndarray]:
    """At ranks that are evenly spaced on the plot, from the weakest test to the strongest."""
    tests = counts.sum(axis=1, keepdims=True)
    from_top = np.rint(tests ** np.linspace(1, 0, QQ_POINTS)).astype(np.int64)
    observed = neg_log10_p(ranked_t(counts, tests + 1 - from_top), df[:, None])
    observed = np.where(from_top == 1, best[:, None], np.minimum(observed, best[:, None]))
    return {"qq_expected": -np.log10(from_top / (tests + 1)), "qq_observed": observed}
