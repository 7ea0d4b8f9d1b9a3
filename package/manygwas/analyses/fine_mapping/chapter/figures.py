"""The regional plots and the map of shared signals, as files."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from manygwas.figures.descriptions import read_descriptions
from manygwas.figures.files import ACCENT, DARK, drawing_in, save, short
from manygwas.figures.regional import Regional, regional_figure


def write_figures(
    regions: list[dict[str, Any]], shared: dict[str, Any], descriptions: str | None, folder: Path
) -> None:
    described = read_descriptions(Path(descriptions)) if descriptions else {}
    labels = {name: one.label for name, one in described.items() if one.label}
    with drawing_in(folder):
        for number, region in enumerate(regions, 1):
            tracks = {
                f"{labels[name]} ({name})" if name in labels else name: points
                for name, points in region["tracks"].items()
            }
            about = {key: region[key] for key in ("chrom", "start", "end", "threshold", "lead")}
            figure = regional_figure(Regional(**about, tracks=tracks, genes=region["genes"]))
            save(figure, folder / f"region{number:02d}")
        if shared["traits"]:
            names = [labels.get(name, name) for name in shared["traits"]]
            save(_sharing(names, shared["signals"], shared["cells"]), folder / "shared_signals")


def _sharing(traits: list[str], signals: dict[str, Any], cells: dict[str, Any]) -> Figure:
    rows = list(map(short, traits))
    variants = zip(signals["id"], signals["effect_allele"], strict=True)
    columns = [f"{short(name, 24)} ({short(allele, 6)})" for name, allele in variants]
    left, bottom = (0.07 * max(map(len, labels)) for labels in (rows, columns))
    size = max(2.6, 0.5 + left + 0.17 * len(columns)), 0.8 + bottom + 0.17 * len(rows)
    figure = Figure(size, layout="constrained")
    axes, is_up = figure.subplots(), cells["z"] >= 0
    for own, marker, color, label in (
        (is_up, "^", ACCENT, "the allele raises it"),
        (~is_up, "v", DARK[0], "lowers it"),
    ):
        axes.scatter(cells["column"][own], cells["row"][own], 30, color, marker=marker, label=label)
    axes.set_xticks(range(len(columns)), columns, rotation=90)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlim=(-0.6, len(columns) - 0.4), ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    axes.grid(color="#e6eaee", linewidth=0.6)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, handletextpad=0)
    return figure
