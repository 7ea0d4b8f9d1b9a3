"""The report's chapter on strata: a Miami plot, and the variants whose effects differ most."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from manygwas.analyses.loci.chapter.traits import Traits, read_manhattans, read_traits
from manygwas.analyses.loci.config import clump_p
from manygwas.analyses.loci.layout import LociLayout
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.strata.folders import META, Strata, inner_layout
from manygwas.analyses.strata.gather import meta_warnings
from manygwas.figures import axes
from manygwas.figures.chapter import Chapter, render
from manygwas.figures.tables import INTEGER, REAL, TEXT, blocks, plain
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.store.reader import open_results
from manygwas.system.files import read_json

HERE = Path(__file__).parent
MOST_HEIGHTS, MOST_EFFECTS = 1_000_000, 200  # for all strata together
DIFFERENCE = dict.fromkeys(("trait", *LABELS), TEXT) | {"pos": INTEGER, "neg_log10_p_het": REAL}


def strata_chapter(job: Job[Layout]) -> Chapter:
    config, strata = job.config, job.config.section(Strata)
    layouts = {
        value: LociLayout.of(inner_layout(job.layout, name)) for value, name in strata.names.items()
    }
    has_meta = META in strata.folders(config)
    qcs = {value: read_json(one.qc) for value, one in layouts.items() if config.scans}
    notes = meta_warnings(job.layout, config)
    html = render(HERE / "chapter.html", strata=strata, qcs=qcs, has_meta=has_meta, notes=notes)
    methods = f"The analysis was repeated for each {strata.by} ({', '.join(strata.values)})."
    if has_meta:
        methods += (
            " These strata were combined by inverse-variance weighting, and differences between "
            "their effects were tested by Cochran's Q."
        )
    if not config.scans:
        return Chapter({"strata": "Strata"}, html, methods)
    genome = axes.Genome.load(LociLayout.of(job.layout).genome_bins)
    differences = _differences(job.layout, layouts) if has_meta else {"trait": []}
    data = {
        "by": strata.by,
        "threshold": -math.log10(clump_p(config)),
        "knee": axes.KNEE,
        "linearUpTo": axes.LINEAR_UP_TO,
        "genome": vars(genome) | {"bins": None},
        "differences": differences,
    } | _heights(layouts, genome, differences["trait"])
    return Chapter({"strata": "Strata"}, html, methods, script=HERE / "chapter.js", data=data)


def _differences(pooled: Layout, layouts: dict[str, LociLayout]) -> dict[str, Any]:
    """The strongest, with each stratum's own effect."""
    path = MetaLayout.of(inner_layout(pooled, META)).heterogeneity
    table = pa.concat_tables(blocks(path, DIFFERENCE))[: MOST_EFFECTS // len(layouts)]
    tests = pd.DataFrame(table.to_pydict())
    for name in DIFFERENCE.keys() - {"pos", "neg_log10_p_het"}:
        tests[name] = [plain(cell) for cell in tests[name]]
    keys = ["trait", "chrom", "pos", "effect_allele", "other_allele"]
    effects = []
    for layout in layouts.values():
        results = open_results(layout.root)
        own = tests[tests["trait"].isin(results.traits)]
        spans = own.assign(end=own["pos"]).groupby("trait")[["chrom", "pos", "end"]]
        rows = [
            results._chosen([], list(some.itertuples(index=False)), [str(trait)])[0].to_pandas()
            for trait, some in spans
        ]
        found = tests[keys].assign(beta=np.nan, se=np.nan)
        if rows:
            found = tests[keys].merge(pd.concat(rows).drop_duplicates(keys), "left", keys)
        effects.append(found[["beta", "se"]].to_dict("series"))
    return tests.to_dict("series") | {"effects": effects}


def _heights(layouts: dict[str, LociLayout], genome: axes.Genome, first: Any) -> dict[str, Any]:
    """Each stratum's best test in its own bins, of all traits and of as many as fit."""
    genomes = [axes.Genome.load(layout.genome_bins) for layout in layouts.values()]
    tables = list(map(read_traits, layouts.values(), genomes))
    names = list(dict.fromkeys([*first, *_strongest(tables)]))
    shown = names[: MOST_HEIGHTS // sum(len(one.bins.chrom) for one in genomes)]
    strata = []
    for (value, layout), own, traits in zip(layouts.items(), genomes, tables, strict=True):
        row_of = {traits.names[row]: row for row in traits.strongest}
        held = [name for name in shown if name in row_of]
        heights = read_manhattans(layout, traits, np.array([row_of[one] for one in held], int))
        chrom = np.array([genome.names.index(name) for name in own.names])[own.bins.chrom]
        strata.append(
            {
                "value": value,
                "bins": vars(own.bins) | {"chrom": chrom},
                "all": traits.skyline.round(2),
                "best": [traits.names[row] for row in traits.skyline_trait],
                "traits": held,
                "heights": list(heights.round(1)),
            }
        )
    return {"strata": strata, "traits": shown, "tested": len(names)}


def _strongest(tables: list[Traits]) -> list[str]:
    found = [(-one.best[row], one.names[row]) for one in tables for row in one.strongest]
    return [name for _, name in sorted(found)]
