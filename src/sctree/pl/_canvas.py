"""Figures, axes, legends and scatter plots, which all plots share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sctree._arguments import check_integer
from sctree.pl._coloring import MAX_COLORS, MISSING_COLOR, Coloring

PlotResult = Figure | Axes | list[Axes] | None
_LEGEND_ROWS = 22
_RASTERIZE_FROM = 2000  # cells


class LegendEntry(NamedTuple):
    """A line of a legend: a dot and its label or, without a colour, a heading."""

    label: str
    color: Any = "none"
    size: float = 6  # points


class EditableFigure(Figure):
    """Saves PDF with TrueType text, since drawing programs cannot edit matplotlib's default Type 3."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """As :meth:`matplotlib.figure.Figure.savefig`."""
        with plt.rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **kwargs)


def literal(text: object) -> str:
    """Users' text, escaped so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def new_panels(ax: Axes | None, n_panels: int, size: tuple[float, float], ncols: int = 3) -> list[Axes]:
    """One axes for each panel, each of `size` inches; `ax` can hold a single panel only."""
    check_integer("ncols", ncols)
    if ax is not None and n_panels > 1:
        raise ValueError(f"`ax` holds one panel, but {n_panels} were asked for.")
    if ax is not None:
        return [ax]
    ncols = min(ncols, n_panels)
    nrows = math.ceil(n_panels / ncols)
    figure = plt.figure(figsize=(size[0] * ncols, size[1] * nrows), layout="constrained", FigureClass=EditableFigure)
    return [figure.add_subplot(nrows, ncols, number + 1) for number in range(n_panels)]


def style_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    """Label the axes, and remove the grid and the upper and right spines."""
    ax.set_xlabel(xlabel, fontsize=9)
    ax.set_ylabel(ylabel, fontsize=9)
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)


def gene_panels(ax: Axes | None, genes: Sequence[str], xlabel: str, legend: Coloring, ncols: int) -> list[Axes]:
    """A labelled panel for each gene's expression, with one legend beside the first row."""
    check_integer("ncols", ncols)
    ncols = min(ncols, len(genes))
    entries = [LegendEntry(legend.name), *legend_entries(legend)]
    height = max(2.4, 0.16 * min(len(entries), _LEGEND_ROWS))
    panels = new_panels(ax, len(genes), (2.8 + legend_width(entries) / ncols, height), ncols)
    for number, (panel, gene) in enumerate(zip(panels, genes, strict=True)):
        panel.set_title(literal(gene), fontsize=10, fontstyle="italic")
        style_axes(panel, xlabel if number + ncols >= len(genes) else "", "" if number % ncols else "Expression")
    add_legend(panels[ncols - 1], entries)
    return panels


def legend_entries(coloring: Coloring) -> list[LegendEntry]:
    """The categories in use, then missing values; none if they are too many to look up."""
    if coloring.is_numeric or not coloring.has_legend:
        return []
    codes = np.unique(coloring.values % len(coloring.labels))
    is_short = np.sum(codes < len(coloring.categories)) <= MAX_COLORS
    return list(map(LegendEntry, coloring.labels[codes], coloring.palette[codes])) if is_short else []


def legend_width(entries: Sequence[LegendEntry]) -> float:
    """About how many inches a legend takes beside a panel."""
    longest = max((len(entry.label) for entry in entries), default=0)
    return math.ceil(len(entries) / _LEGEND_ROWS) * (0.45 + 0.062 * longest)


def add_legend(ax: Axes, entries: Sequence[LegendEntry], *, height: float = 0, scale: float = 1) -> float:
    """Put a legend to the right of the axes, and return its height in inches. Its columns may be `height` long."""
    if not entries:
        return 0
    size = max(8 * scale, 6.5)
    legend = ax.legend(
        [Line2D([], [], linestyle="", marker="o", ms=entry.size, mew=0, color=entry.color) for entry in entries],
        [literal(entry.label) for entry in entries],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=math.ceil(len(entries) / max(_LEGEND_ROWS, 72 * height / (1.4 * size))),
        frameon=False,
        fontsize=size,
        markerscale=scale,
        handletextpad=0.1,
        columnspacing=0.6,
        labelspacing=0.3,
    )
    for text, entry in zip(legend.texts, entries, strict=True):
        text.set_fontweight("bold" if entry.color == "none" else "normal")
    return legend.get_window_extent().height / ax.figure.dpi


def add_colorbar(ax: Axes, mappable: Any, label: str = "") -> None:
    """A slim colour bar to the right of the axes."""
    bar = ax.figure.colorbar(mappable, ax=ax, fraction=0.04, pad=0.02, aspect=25, shrink=0.6)
    bar.ax.tick_params(labelsize=8)
    bar.ax.grid(False)
    bar.set_label(literal(label), fontsize=9)


def draw_cells(ax: Axes, points: np.ndarray, coloring: Coloring, size: float | None) -> None:
    """Cells as dots, with the coloring's title and its colour bar or legend."""
    size = float(np.clip(24_000 / max(len(points), 1), 0.3, 20)) if size is None else size
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(points) >= _RASTERIZE_FROM}
    ax.set_title(literal(coloring.title))
    if not coloring.is_numeric:
        order = np.random.default_rng(0).permutation(len(points))  # so that no group hides another
        style["c"] = to_rgba_array(list(coloring.palette))[coloring.values[order]]
        ax.scatter(*points[order].T, **style)
        add_legend(ax, legend_entries(coloring))
        return
    ax.scatter(*points[coloring.is_missing].T, color=MISSING_COLOR, **style)
    values = coloring.values[~coloring.is_missing]
    if len(values):
        order = np.argsort(np.abs(values) if coloring.diverging else values, kind="stable")
        scale = coloring.scale(values)
        style |= {"c": values[order], "norm": scale.norm, "cmap": scale.cmap}
        add_colorbar(ax, ax.scatter(*points[~coloring.is_missing][order].T, **style))


def finish(axes: Axes | Sequence[Axes], *, show: bool | None, return_fig: bool) -> PlotResult:
    """Follow scanpy: return the figure if asked, else show it, or return the axes if it is not shown."""
    import scanpy as sc  # it takes seconds to load

    panels = list(axes) if isinstance(axes, Sequence) else [axes]
    if return_fig:
        return panels[0].get_figure(root=True)
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return panels[0] if len(panels) == 1 else panels
