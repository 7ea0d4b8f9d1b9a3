"""`manygwas plot`: any trait's Manhattan plot, or any variant's effects, as a file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from matplotlib.figure import Figure

from manygwas.analyses.loci.chapter.peaks import best_of_cells
from manygwas.analyses.loci.config import least_clumped
from manygwas.analyses.loci.effects import binary_rows
from manygwas.analyses.loci.layout import LociLayout
from manygwas.errors import InputError, a_few
from manygwas.figures.axes import Genome
from manygwas.figures.files import FORMATS, WIDTH, drawing_in, heights, save_as, short
from manygwas.figures.forest import forest_figure
from manygwas.figures.manhattan import draw_bins, draw_frame, draw_points
from manygwas.figures.tables import TEXT, blocks, plain
from manygwas.genotypes.source import LABELS
from manygwas.store.reader import open_results

MAX_TRAITS, MAX_VARIANTS = 40, 4
POINT = ["chrom", "pos", "neg_log10_p"]


def plot_results(
    folder: Path, output: Path, traits: list[str], variant: str | None, outdated: bool = False
) -> None:
    if output.suffix.lower() not in FORMATS or output.is_dir():
        raise InputError(f"Give --output a file whose name ends in {', '.join(FORMATS)}.")
    plots = _Plots(folder, outdated)
    traits = plots.results._matching(traits)
    if variant is None and len(traits) != 1:
        raise InputError(f"A Manhattan plot is of one trait. Give --trait one of {a_few(traits)}.")
    with drawing_in(output.parent):
        save_as(
            plots.manhattan(*traits) if variant is None else plots.effects(variant, traits), output
        )


class _Plots:
    def __init__(self, folder: Path, outdated: bool) -> None:
        self.results, self.layout = open_results(folder, outdated), LociLayout(folder, folder)
        config, self.labels = self.results.run["config"], dict[str, str]()
        self.hit_p, self.hits_only = config["scan"]["hit_p"], config["scan"].get("store") == "hits"
        self.threshold = -np.log10(least_clumped((config.get("loci") or {}).get("p"), self.hit_p))
        if self.layout.descriptions.is_file():
            for block in blocks(self.layout.descriptions, {"trait": TEXT, "label": TEXT}):
                rows = zip(*block.to_pydict().values(), strict=True)
                self.labels |= {plain(name): plain(label) for name, label in rows if label != "NA"}

    def manhattan(self, trait: str) -> Figure:
        tests = self.results._table(None, [trait]).select(POINT)
        tests = tests.filter(pc.is_finite(tests["neg_log10_p"]))
        bars = self._bins(trait) if self.hits_only else None
        if not len(tests) and bars is None:
            raise InputError(f"The run has no test of '{trait}'. traits.tsv gives its status.")
        genome = self._genome(tests)
        tests = best_of_cells(tests, genome, 0) if len(tests) else tests
        strength = tests["neg_log10_p"].to_numpy()
        top = np.nanmax(np.r_[strength, self.threshold, () if bars is None else bars])
        figure = Figure((WIDTH, 2.7), layout="constrained")
        axes = figure.subplots()
        if bars is not None:
            draw_bins(axes, genome, bars, -np.log10(self.hit_p), top)
        chrom, pos = genome.numbers(tests["chrom"]), tests["pos"].to_numpy()
        draw_points(axes, genome, chrom, pos, heights(strength, top))
        draw_frame(axes, genome, self.threshold, top)
        axes.set_title(short(self._title(trait), 90), loc="left", fontsize=8, fontweight="bold")
        return figure

    def effects(self, variant: str, traits: list[str]) -> Figure:
        entries = self.results._entries(None)
        sd = entries["sd" if self.results.studies else "scale"]
        constants = pd.DataFrame({"trait": entries["trait"], "sd": sd, "size": entries["n"]})
        constants = constants.assign(is_binary=binary_rows(entries)).sort_values("size")
        constants = constants.drop_duplicates("trait", keep="last")  # of several sample lists
        tests, forests = self._tests_of(variant, traits).merge(constants, on="trait"), {}
        for (chrom, pos, name, allele, other), own in tests.groupby(list(LABELS), sort=False):
            shown = own.nlargest(MAX_TRAITS, "neg_log10_p")
            title = f"{short(name)} at {short(chrom)}:{pos:,}, for each {short(allele, 12)} "
            title += f"in place of {short(other, 12)}"
            if len(shown) < len(own):
                title += f"\nThe strongest {len(shown)} of {len(own):,} traits"
            title += "\nOnly the tests that scan.store: hits kept" * self.hits_only
            forests[title] = shown.assign(label=[self.labels.get(n, n) for n in shown["trait"]])
        if len(forests) > MAX_VARIANTS:
            raise InputError(
                f"'{variant}' is {len(forests):,} variants, and a plot holds {MAX_VARIANTS}. Give "
                "--variant an ID or a CHR:POS that fewer have."
            )
        return forest_figure(forests, self.threshold)

    def _tests_of(self, variant: str, traits: list[str]) -> pd.DataFrame:
        tests, unknown = self.results._chosen([variant], [], traits or None)
        if unknown and (place := re.fullmatch(r"(.+):([0-9][0-9,]{0,15})", variant)):
            pos = int(place[2].replace(",", ""))
            tests = self.results._chosen([], [(place[1], pos, pos)], traits or None)[0]
        elif unknown:
            raise InputError(f"No variant of this run is named '{variant}'. Check the ID.")
        if not len(tests):
            why = "has scan.store: hits, and kept" if self.hits_only else "has"
            raise InputError(f"The run {why} no test of these traits at '{variant}'.")
        return tests.to_pandas()

    def _title(self, trait: str) -> str:
        return f"{self.labels[trait]} ({trait})" if trait in self.labels else trait

    def _genome(self, tests: pa.Table) -> Genome:
        """That of the run's own figures, unless the folder has only its store."""
        if self.layout.genome_bins.is_file():
            return Genome.load(self.layout.genome_bins)
        ends = tests.group_by("chrom", use_threads=False).aggregate(
            [("pos", "min"), ("pos", "max")]
        )
        return Genome.of(ends.rename_columns({"pos_min": "start", "pos_max": "end"}))

    def _bins(self, trait: str) -> np.ndarray | None:
        """Its best test in each, which is all that a store of hits has of the rest."""
        if not (self.layout.trait_plots.is_file() and self.layout.genome_bins.is_file()):
            return None
        own = pq.read_table(self.layout.trait_plots, filters=pc.field("trait") == trait)
        return np.array(own["manhattan"][0].as_py(), float) if len(own) else None
