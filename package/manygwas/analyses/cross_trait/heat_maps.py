"""The heat maps of correlations and enrichments, as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from manygwas.figures.files import ACCENT, DARK, WIDTH, drawing_in, save, short

VIVID = LinearSegmentedColormap.from_list("vivid", [DARK[0], "white", ACCENT])
CELL = 0.17  # in inches
# Of a cell's side, where q is above 0.05. A paler colour would read as a smaller value.
SMALL = 0.4
MAX_LABEL = 48  # the baseline model's names differ only near their ends
CORNERS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) / 2


def write_figures(data: Mapping[str, Any], labels: Sequence[str], folder: Path) -> None:
    with drawing_in(folder):
        if own := data["map"]:
            names, ticks = [labels[n] for n in own["traits"]], {n / 2: n / 2 for n in range(-2, 3)}
            q = np.where(np.eye(len(names)), 0, own["q"])
            figure = _heat_map(own["rg"], q, names, names, "Genetic correlation", ticks)
            save(figure, folder / "correlations")
        if own := data["enrichment"]:
            rows, ticks = [labels[n] for n in own["traits"]], dict(own["ticks"])
            figure = _heat_map(
                own["shade"], own["q"], rows, own["annotations"], "Enrichment", ticks
            )
            save(figure, folder / "enrichment")


def _heat_map(
    values: np.ndarray,
    q: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    title: str,
    ticks: Mapping[float, object],
) -> Figure:
    """`values` are drawn from -1 to 1."""
    rows, columns = ([short(name, MAX_LABEL) for name in names] for names in (rows, columns))
    cell = float(np.clip((WIDTH - 2.5) / len(columns), 0.075, CELL))
    font = min(7.5, 60 * cell)
    left, bottom = (font / 110 * max(map(len, labels)) for labels in (rows, columns))
    size = max(2.4, 1.1 + left + cell * len(columns)), 0.5 + bottom + max(cell * len(rows), 1)
    figure = Figure(size, layout="compressed")
    axes, colors = figure.subplots(), VIVID.with_extremes(bad="#b8b8b8")
    centres = np.indices(values.shape)[::-1].reshape(2, -1).T + 0.5
    sides = np.where((q <= 0.05) | np.isnan(values), 1, SMALL).reshape(-1, 1, 1)
    mesh = PolyCollection(
        list(centres[:, None] + sides * CORNERS), cmap=colors, ec="#e6eaee", lw=0.2
    )
    mesh.set(array=np.ma.masked_invalid(values.ravel()), clim=(-1, 1))
    axes.add_collection(mesh)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90, fontsize=font)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, fontsize=font)
    axes.set(aspect="equal", xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(mesh, shrink=min(1, 1.8 / (cell * len(rows))), aspect=14)
    bar.set_ticks(list(ticks), labels=list(map(str, ticks.values())))
    figure.suptitle(f"{title}; small where q > 0.05", fontsize=8)
    return figure
