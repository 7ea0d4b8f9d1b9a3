"""The report's chapter on credible sets and shared signals, of a bounded size."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from manygwas.analyses.cis.tables import frames_of
from manygwas.analyses.fine_mapping.config import CIS, LOCI, FineMapping
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.fine_mapping.tables import OK, SCHEMAS, SHADOW
from manygwas.figures import axes
from manygwas.figures.chapter import Chapter, render
from manygwas.figures.text import p_text
from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json

HERE = Path(__file__).parent
LISTED_SETS, MAP_SIGNALS, MAP_TRAITS, MOST_POINTS = 5000, 30, 40, 2500


def fine_mapping_chapter(job: Job[Layout]) -> Chapter:
    from manygwas.analyses.fine_mapping.chapter.figures import write_figures  # takes a second

    layout, settings = FineMappingLayout.of(job.layout), job.config.section(FineMapping)
    run, sets = read_json(layout.fine_mapping_run), _read(layout, "sets")
    signals = (
        _read(layout, "signals") if settings.coloc else SCHEMAS["signals"].empty_table().to_pandas()
    )
    signals["traits"] = signals.groupby(["region", "signal"])["trait"].transform("size")
    sets = sets.merge(signals[["trait", "region", "set", "traits"]], "left")
    regions, shared = _regions(layout, -np.log10(run["p"])), _shared(signals)
    write_figures(
        regions, shared, job.config.phenotypes.descriptions, FineMappingLayout.of(job.out).figures
    )
    totals = {"region": run["rows"]["regions"], "fit": run["statuses"].get(OK, 0)}
    totals |= {"credible set": len(sets), "single-variant set": int((sets["size"] == 1).sum())}
    count = len(signals.query("traits > 1").drop_duplicates(["region", "signal"]))
    totals |= {"shared signal": count} if settings.coloc else {}
    data = {"knee": axes.KNEE, "linearUpTo": axes.LINEAR_UP_TO, "shared": shared | {"total": count}}
    data["sets"] = _columns(sets.nlargest(LISTED_SETS, "log10_bf")) | {"total": len(sets)}
    data["regions"] = [
        one
        | {"genes": one["genes"].to_dict("records")}
        | {"tracks": [_columns(points) | {"trait": name} for name, points in one["tracks"].items()]}
        for one in regions
    ]
    return Chapter(
        {"fine-mapping": "Fine-mapping"},
        render(HERE / "chapter.html", totals=totals, regions=regions, shared=shared["traits"]),
        _methods(settings, run),
        run["warnings"],
        run,
        script=HERE / "chapter.js",
        data=data,
    )


def _read(layout: FineMappingLayout, name: str) -> pd.DataFrame:
    return pd.concat(frames_of(layout.fine_mapped(name), SCHEMAS[name]), ignore_index=True)


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    return {name: column.to_numpy() for name, column in table.items()}


def _regions(layout: FineMappingLayout, threshold: float) -> list[dict[str, Any]]:
    """The strongest first, each with its `tracks` by trait."""
    places, found = _read(layout, "regions").set_index("region"), []
    genes = pd.read_parquet(layout.regional_genes)
    for name, own in pd.read_parquet(layout.regional).groupby("region", sort=False):
        chrom, start, end = places.loc[name, ["chrom", "start", "end"]]
        margin = 0.02 * np.ptp(own["pos"]) + 1  # a window may reach far past the last variant
        start, end = max(start, own["pos"].min() - margin), min(end, own["pos"].max() + margin)
        tracks = {trait: _thinned(points) for trait, points in own.groupby("trait", sort=False)}
        first = next(iter(tracks.values()))
        found.append(
            {"name": name, "chrom": chrom, "start": int(start), "end": int(end) + 1}
            | {"threshold": threshold, "lead": first["id"].iloc[0], "tracks": tracks}
            | {"genes": genes.query("region == @name and start <= @end and end >= @start")}
        )
    return found


def _thinned(points: pd.DataFrame) -> pd.DataFrame:
    """Strongest first. Of too many, those in a set, and then one of any that cover each other."""
    points = points.drop(columns=["region", "trait"])
    points = points.sort_values("neg_log10_p", ascending=False, kind="stable")
    if len(points) <= MOST_POINTS:
        return points
    cells = {"x": pd.cut(points["pos"], 250), "y": pd.cut(axes.folded(points["neg_log10_p"]), 30)}
    covered = pd.DataFrame(cells | {"ld": points["r2"] // 0.2}).duplicated()
    rank = np.where(points["set"] > 0, 0, 1 + covered.to_numpy())
    rank[0] = 0
    return points.iloc[np.sort(np.argsort(rank, kind="stable")[:MOST_POINTS])]


def _shared(signals: pd.DataFrame) -> dict[str, Any]:
    """The signals with the most traits, and the traits with the most of those."""
    keys = ["region", "signal"]
    leads = signals.query("traits > 1").drop_duplicates(keys).nlargest(MAP_SIGNALS, "traits")
    leads = leads.sort_index().reset_index(drop=True)
    cells = signals.merge(leads[keys].reset_index(names="column")).dropna(subset="z")
    # Each signal's two strongest traits go first, or one signal could take every row.
    cells["is_first"] = cells.groupby("column").cumcount() < 2
    ranks = cells.groupby("trait", sort=False)["is_first"].agg(["max", "size"])
    chosen = ranks.sort_values(["max", "size"], ascending=False, kind="stable").index[:MAP_TRAITS]
    cells = cells[cells["trait"].isin(chosen)].sort_values("column", kind="stable")
    rows, traits = pd.factorize(cells["trait"])
    return {
        "traits": list(traits),
        "signals": _columns(leads[["id", "effect_allele", "region", "traits"]]),
        "cells": _columns(cells[["column", "z", "h4"]]) | {"row": rows},
    }


def _methods(settings: FineMapping, run: dict[str, Any]) -> str:
    where = {
        LOCI: f"each locus, with {settings.flank_bp:,} bp on each side, merged where they "
        f"overlapped and held to {settings.max_variants:,} variants",
        CIS: "their cis windows",
    }.get(run["regions"], "each of the given regions")
    approximate = (
        " Binary traits and those under the mixed model were fitted from their z scores, with the "
        "residual variance held at 1."
    )
    logistic = (
        " Binary traits with a large effect were fitted from their scores, with the LD weighted by "
        "a logistic regression on their strongest variants."
    )
    shadows = " No set was given to the shadow of a stronger signal outside its region."
    coloc = (
        " Every pair of sets in a region was tested for a shared variant as in coloc.susie "
        f"(Wallace 2021), with priors of {p_text(1e-4)} for each trait and {p_text(5e-6)} for "
        "both, and "
        f"reported at an H4 of at least {settings.min_h4:g}. That test ignores the correlation "
        "between traits measured in the same samples."
    )
    return (
        f"Traits were fine-mapped in {where}, if they reached p ≤ {p_text(run['p'])} there. The "
        f"model was the sum of single effects (SuSiE; Wang et al. 2020) with up to "
        f"{settings.effects} effects, on the LD of each trait's own samples with the covariates "
        f"projected out. Credible sets have a probability of {100 * settings.coverage:g}%, and an "
        f"absolute correlation of at least {settings.min_purity:g} between their variants."
        + shadows * (SHADOW in run["statuses"])
        + approximate * bool({"mixed", "binary"} & set(run["methods"]))
        + logistic * ("logistic" in run["methods"])
        + coloc * settings.coloc
    )
