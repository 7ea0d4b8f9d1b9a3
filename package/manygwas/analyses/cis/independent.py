"""`cis.independent`: the separate signals of each significant window, by forward and backward
selection (Delaneau et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Workload, run_edges
from manygwas.analyses.cis.discoveries import Discoveries, window_p_values
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.parts import gathered_stems, in_parts
from manygwas.analyses.cis.signals import Signal, association_of, best_signals, strongest
from manygwas.analyses.cis.steps import SIGNALS, WINDOWS
from manygwas.analyses.cis.tables import INDEPENDENT
from manygwas.analyses.cis.windows import Piece, Windows
from manygwas.config import Config
from manygwas.steps.job import Job
from manygwas.steps.tasks import Schedule

USUAL_ROUNDS = 4  # of permutations, for a window of one or two signals


@dataclass(frozen=True)
class Selection:
    edges: list[int]  # of its parts, among the rows of the significant traits
    threshold: float


def plan_signals(job: Job[CisLayout]) -> None:
    layout, stems = job.layout, gathered_stems(job, WINDOWS)
    found = Discoveries.of(p := window_p_values(stems), job.config.section(Cis).fdr)
    units = pq.read_table(layout.planned_units)
    clusters = units["cluster"].to_numpy()
    units = units.filter(np.isin(clusters, clusters[p <= found.threshold]))
    job.out.significant_units.parent.mkdir(parents=True)
    pq.write_table(units, job.out.significant_units, row_group_size=2**13)
    tasks = []
    if len(units):
        donors = max(cohort.samples for cohort in layout.prepared().cohorts)
        work = Workload(units, donors, job.config)
        inputs = [list(Schedule.load(layout, WINDOWS).keys.values()), found]
        for task in work.tasks(USUAL_ROUNDS * work.test_seconds(), inputs):
            tasks.append(replace(task, spec=Selection(task.spec.edges, found.signal_threshold)))
    job.plan(SIGNALS, tasks)


def select_signals(job: Job[CisLayout]) -> list[str]:
    spec = job.spec(Selection)

    def write(first: int, last: int, stem: Path) -> None:
        rows = list[dict[str, Any]]()
        for piece in windows.pieces(windows.units(first, last, job.layout.significant_units)):
            for start, stop in pairwise(run_edges(piece.units["cluster"])):
                rows += selected(piece, np.arange(start, stop), spec.threshold, job.config)
        pq.write_table(pa.Table.from_pylist(rows, INDEPENDENT), stem.with_suffix(".parquet"))

    with Windows(job.layout, job.config) as windows:
        return list(in_parts(job, spec.edges, "traits", write))


def selected(
    piece: Piece, rows: np.ndarray, threshold: float, config: Config
) -> Iterator[dict[str, Any]]:
    """Of one cluster. Variants are added while the best, given those before it, is significant.
    Then each gives way to the best one given all the others, or is dropped."""

    @cache
    def best(given: tuple[int, ...]) -> tuple[Signal, dict[str, Any]] | None:
        signals = [
            signal
            for pattern in piece.testable(rows)
            for signal in best_signals(piece, pattern, association_of(pattern, given), config)
        ]
        for signal, permuted in strongest(piece, signals):
            if (columns := permuted.columns())["permutation_p"] <= threshold or not given:
                return signal, columns
        return None

    chosen: list[int] = []
    while found := best(tuple(sorted(chosen))):
        chosen.append(found[0].variant)
    kept = set()
    for rank, variant in enumerate(chosen, 1):
        found = best(tuple(sorted(set(chosen) - {variant})))
        if found and found[0].variant not in kept:
            signal, columns = found
            kept.add(signal.variant)
            about = {key: piece.units[key][signal.row] for key in ("trait", "group")}
            yield about | {"rank": rank} | signal.test | columns
