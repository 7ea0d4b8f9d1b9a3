"""Each trait's lambda, QQ plot and Manhattan plot, added up from the shards' summaries."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.pieces import read_pieces, write_piece
from manygwas.analyses.scan.plan import Shard
from manygwas.analyses.scan.summaries import Summary
from manygwas.compute.statistics import HISTOGRAM_BINS, lambda_gc, neg_log10_p, ranked_t
from manygwas.steps.job import Job
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress

QQ_POINTS = 40
RUN_TRAITS = 2048  # 200,000 histograms at once would take gigabytes


def genome_bins(bins: dict[str, range], width: int) -> pa.Table:
    rows = [(chrom, n * width, (n + 1) * width - 1) for chrom, own in bins.items() for n in own]
    return pa.table(list(map(list, zip(*rows, strict=True))), names=["chrom", "start", "end"])


class Distributions:
    """Adding them up reads a file for every tile, which makes it the longest work of a large merge.
    So each run of traits is a part."""

    def __init__(
        self, job: Job[ScanLayout], shards: list[Shard], bins: dict[str, range], constants: pa.Table
    ) -> None:
        """`bins` are those of each chromosome, as pos // width."""
        self.job, self.shards, self.constants = job, shards, constants
        self.width, self.origins = 0, dict[str, int]()  # the column that each one's bin 0 would be
        for chrom, own in bins.items():
            self.origins[chrom] = self.width - own.start
            self.width += len(own)

    def tables(self) -> Iterator[pa.Table]:
        """Of each trait with any test: its place as `number`, `tests`, `inflation` and plots."""
        job, runs = self.job, self.constants["place"].to_numpy() // RUN_TRAITS
        names = {run: f"plots{run}.arrow" for run in np.unique(runs).tolist()}
        # The step's key lacks the bins and the panels, which follow from earlier runs too.
        key = digest_of([job.key, [shard.hits_key for shard in self.shards]])
        sizes = {key + name: int((runs == run).sum()) for run, name in names.items()}
        progress = job.progress("traits plotted", sizes)

        def write(run: int, out: ScanLayout) -> None:
            write_piece(job.step.home(out) / names[run], self._table(runs == run, progress))

        for run, name in names.items():
            job.part(key + name, partial(write, run))
        return filter(len, read_pieces(job.step.home(job.layout) / name for name in names.values()))

    def _table(self, inside: np.ndarray, progress: Progress) -> pa.Table:
        """Of some rows of the constants."""
        names = "place", "cohort", "panel", "df"
        place, cohorts, panels, dfs = (self.constants[name].to_numpy() for name in names)
        places = np.unique(place[inside])
        counts, df = np.zeros((len(places), HISTOGRAM_BINS), np.int64), np.zeros(len(places))
        manhattan = np.full((len(places), self.width), np.nan, np.float32)
        for cohort, panel in sorted(set(zip(cohorts[inside], panels[inside], strict=True))):
            members = (cohorts == cohort) & (panels == panel)
            total, peaks = self._panel(cohort, panel, inside[members], progress)
            rows, own_df = places.searchsorted(place[members & inside]), dfs[members & inside]
            counts[rows] += total
            df[rows] = np.maximum(df[rows], own_df)
            manhattan[rows] = np.fmax(manhattan[rows], neg_log10_p(peaks, own_df[:, None]))
        tested = counts.any(axis=1)
        counts, df, manhattan = counts[tested], df[tested], manhattan[tested]
        if not tested.any():
            return pa.table({})
        plots = {"manhattan": manhattan, **_qq(counts, df, np.nanmax(manhattan, axis=1))}
        columns = {"number": places[tested], "tests": counts.sum(axis=1)}
        columns |= {name: _as_lists(rows) for name, rows in plots.items()}
        return pa.table(columns | {"inflation": lambda_gc(counts, df)})

    def _panel(
        self, cohort: int, panel: int, wanted: np.ndarray, progress: Progress
    ) -> tuple[np.ndarray, np.ndarray]:
        """The wanted traits' histograms, and their largest |t| in each bin."""
        total = np.zeros((len(wanted), HISTOGRAM_BINS), np.int64)
        peaks = np.full((len(wanted), self.width), -1, np.float32)
        parts = [(one, n) for one in self.shards if one.cohort == cohort for n in range(one.parts)]
        for shard, part in parts:
            path = self.job.layout.beside_tile(shard.name, part, panel, "histogram")
            found = Summary.load(self.job.locate(path))
            origins = np.array([self.origins[chrom] for chrom in shard.chromosomes])
            stretches, contigs = np.divmod(found.bins, len(origins))
            columns = origins[contigs] + stretches
            total += found.counts
            peaks[:, columns] = np.maximum(peaks[:, columns], found.peaks)
            progress.advance(wanted.sum() / len(parts))
        return total[wanted], np.where(peaks < 0, np.nan, peaks)[wanted]


def _as_lists(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.astype(np.float32).ravel(), rows.shape[1])


def _qq(counts: np.ndarray, df: np.ndarray, best: np.ndarray) -> dict[str, np.ndarray]:
    """At ranks that are evenly spaced on the plot, from the weakest test to the strongest."""
    tests = counts.sum(axis=1, keepdims=True)
    from_top = np.rint(tests ** np.linspace(1, 0, QQ_POINTS)).astype(np.int64)
    observed = neg_log10_p(ranked_t(counts, tests + 1 - from_top), df[:, None])
    observed = np.where(from_top == 1, best[:, None], np.minimum(observed, best[:, None]))
    return {"qq_expected": -np.log10(from_top / (tests + 1)), "qq_observed": observed}
