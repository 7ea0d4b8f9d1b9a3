"""Putting chapters together as one HTML file."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from manygwas.figures.chapter import SCRIPTS, Chapter, packed, render
from manygwas.report.paths import without_folders

MAX_WARNINGS = 50


def page_html(chapters: Sequence[Chapter]) -> str:
    runs = [chapter.run for chapter in chapters if chapter.run]
    scripted = [chapter for chapter in chapters if chapter.script]
    data = [chapter.data for chapter in scripted]
    content = json.dumps(data, default=_as_json, allow_nan=False, separators=(",", ":"))
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    warnings = [text for chapter in chapters for text in chapter.warnings]
    return render(
        Path(__file__).with_suffix(".html"),
        chapters=chapters,
        runs=runs,
        warnings=without_folders(warnings[:MAX_WARNINGS], runs),
        warning_count=len(warnings),
        styles=[Path(__file__).with_suffix(".css"), *(one.style for one in chapters if one.style)],
        libraries=[plotly, *SCRIPTS] if scripted else [],
        scripts=[chapter.script for chapter in scripted],
        content=packed(content.encode()),
    )


def _as_json(values: np.ndarray | pd.Series) -> Any:
    """Reals keep seven digits, and NaN becomes null."""
    values = np.asarray(values)
    if values.ndim > 1:
        return list(values)
    if values.dtype.kind != "f":
        return values.tolist()
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in values.tolist()]
