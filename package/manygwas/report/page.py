"""Putting the template, the scripts and the data together as one HTML file."""

import json
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from manygwas.layout import Layout
from manygwas.report import axes, traits
from manygwas.report.findings import Findings
from manygwas.report.loci import read_leads
from manygwas.report.peaks import Peaks
from manygwas.report.sections import Chapter, scan_chapter, sections

SCRIPTS = ("data.js", "table.js", "plots.js", "cross_trait.js", "cis.js", "page.js")


def page_html(layout: Layout, found: Findings | None, others: Sequence[Chapter] = ()) -> str:
    """`found` is the scan's, if there was one."""
    own, chapters, packs = resources.files("manygwas.report"), list(others), []
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    if found:
        plots = traits.pack_plots(layout, found.genome, found.traits)
        chapters.insert(0, scan_chapter(found, _content(layout, found, plots)))
        packs = plots.packs
    data = {key: value for chapter in chapters for key, value in chapter.data.items()}
    content = json.dumps(data, default=_as_json, allow_nan=False, separators=(",", ":"))
    return Template((own / "page.html").read_text("utf-8")).substitute(
        sections(chapters),
        style=(own / "page.css").read_text("utf-8"),
        plotly=plotly.read_text("utf-8").replace("</script", "<\\/script"),
        script="\n".join((own / name).read_text("utf-8") for name in SCRIPTS),
        content=traits.packed(content.encode()),
        packs="\n".join(packs),
    )


def _content(layout: Layout, found: Findings, plots: traits.TraitPlots) -> dict[str, Any]:
    genome, table = found.genome, found.traits.table
    return {
        "threshold": found.threshold,
        "studyWide": found.study_wide,
        "leastHit": -np.log10(found.config.scan.hit_p),
        "hitsOnly": found.config.scan.store == "hits",
        "knee": axes.KNEE,
        "linearUpTo": axes.LINEAR_UP_TO,
        "genome": vars(genome) | {"bins": vars(genome.bins)},
        "skyline": {"neg_log10_p": found.traits.skyline, "trait": found.traits.skyline_trait},
        "peaks": _peaks(found.peaks),
        "joint": _peaks(found.joint),
        "traits": {name: table[name].to_numpy() for name in list(traits.COLUMNS)[1:]}
        | {"name": found.traits.names, "best": found.traits.best, "bin": found.traits.best_bin},
        "plots": {
            "traits": plots.traits,
            "bins": vars(plots.bins),
            "qqPoints": found.traits.qq_points,
            "packTraits": traits.PACK_TRAITS,
            "manhattanSteps": traits.MANHATTAN_STEPS,
            "qqSteps": traits.QQ_STEPS,
            "logSteps": traits.LOG_STEPS,
        },
        "loci": _columns(found.loci.table) | {"total": found.loci.total},
        "heatMap": vars(found.heat_map),
        "leads": [
            _columns(tests) | {"total": total}
            for total, tests in read_leads(layout, found.loci, found.traits)
        ],
    }


def _peaks(peaks: Peaks | None) -> dict[str, Any] | None:
    return vars(peaks) if peaks else None


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    return {name: table[name].to_numpy() for name in table}


def _as_json(array: np.ndarray) -> list[Any]:
    """Reals keep seven digits, and NaN becomes null."""
    if array.ndim > 1:
        return list(array)
    if array.dtype.kind != "f":
        return array.tolist()
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in array.tolist()]
