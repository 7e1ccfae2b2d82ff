"""Genes along lineages, as curves or as a branched heatmap."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from sctree._arguments import check_choice, check_integer, check_number, public
from sctree._columns import default_colors
from sctree._input.blocks import spread_rows
from sctree._input.expression import Scale, gene_matrix
from sctree._results.lineage import StoredLineages
from sctree._store.fields import LineageKeys
from sctree.get._branch_genes import branch_genes
from sctree.get._trends import curve_table, find_genes
from sctree.models.lineage.options import GeneOptions
from sctree.models.lineage.regression import FEWEST_CELLS
from sctree.pl._canvas import PlotResult, add_colorbar, finish, gene_panels, literal, new_panels
from sctree.pl._coloring import Coloring, Palette, read_groups, styled
from sctree.pl._text import axes_inches, one_line, text_width

_MAX_PANELS = 48
_MAX_NAMED_ROWS = 100
_GAP = 0.03  # between two lineages' blocks, in units of pseudotime
_MAX_CELLS = 3000
_SHARED_COLOR = "#909090"
_CELL_STYLE: dict[str, Any] = {"alpha": 0.3, "linewidths": 0, "rasterized": True, "zorder": 0.9, "gid": "cells"}


@public
def trends(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    kind: Literal["curves", "heatmap"] = "curves",
    lineage: str | Sequence[str] | None = None,
    n_genes: int | None = None,
    bandwidth: float = GeneOptions.bandwidth,
    cells: bool = True,
    palette: Palette | None = None,
    cmap: str | None = None,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw how genes change along lineages.

    Parameters
    ----------
    {with_lineages}
    genes
        One or several genes. By default, the best of :func:`~sctree.tl.branch_genes`: at the forks between the
        lineages drawn or, if there are none, along them.
    kind
        ``"curves"``: a panel for each gene, with each lineage's curve and its 95% interval. ``"heatmap"``: a row for
        each gene, from its lowest to its highest value, and a block for each lineage, dashed where it leaves
        another. Two lineages with one root start in the middle and run outwards.
    {drawn_lineages}
    n_genes
        How many genes to choose if `genes` is not given. By default 6 for curves and 30 for the heatmap.
    bandwidth
        How much the curves are smoothed, as in :func:`sctree.get.trends`.
    cells
        Whether to draw the cells behind the curves, up to 3,000 of them. Those that several of the lineages share are
        grey.
    {palette}
    cmap
        The heatmap's colour map.
    {lineage_key}
    {gene_source}
    {input_scale}
    ax
        The axes to draw the heatmap, or one gene's curves, on.
    {show_and_returns}

    {examples_after_lineage}
    >>> axes = sctree.pl.trends(adata, ["gene0", "gene1"], show=False)
    """
    check_choice("kind", kind, ("curves", "heatmap"))
    check_number("bandwidth", bandwidth, strict=True)
    stored = StoredLineages(adata, key)
    if genes is None:
        n_genes = (30 if kind == "heatmap" else 6 if ax is None else 1) if n_genes is None else n_genes
        check_integer("n_genes", n_genes)
        genes = _best_genes(adata, stored, lineage, n_genes)
        gene_symbols = gene_symbols or stored.entry["genes"]["params"].get("gene_symbols")
    numbers = stored.with_cells(stored.numbers(lineage), FEWEST_CELLS)
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
    expression, columns = find_genes(matrix, genes, input_scale)
    if kind == "curves" and len(columns) > _MAX_PANELS:
        raise ValueError(f"Curves are drawn for at most {_MAX_PANELS} genes. Pass `kind='heatmap'` for {len(columns)}.")
    table = curve_table(stored, numbers, expression, columns, bandwidth)
    if kind == "heatmap":
        return finish(_heatmap(table, stored, cmap, ax), show=show, return_fig=return_fig)
    colors = _colors(adata, stored, palette)
    axes = _curves(table, colors, cells, ax)
    if cells:
        rows, cell_colors = _sample_cells(stored, numbers, colors)
        order = np.random.default_rng(0).permutation(len(rows))  # so that no lineage hides another
        size = np.clip(8000 / len(rows), 3, 12)
        for panel, values in zip(axes, expression.dense(columns, rows).T, strict=True):
            panel.scatter(stored.time[rows][order], values[order], size, list(cell_colors[order]), **_CELL_STYLE)
    return finish(axes, show=show, return_fig=return_fig)


def _best_genes(adata: AnnData, stored: StoredLineages, lineage: str | Sequence[str] | None, n_genes: int) -> list[str]:
    """Each comparison's best gene, then each one's second best, and so on."""
    table = branch_genes(adata, lineage=lineage, n_genes=n_genes, key=stored.key)
    table = table[table.groupby("fork")["side"].transform("nunique") > 1]
    groups = table.groupby(["fork", "side"], sort=False)
    if table.empty:
        table = branch_genes(adata, "lineage", lineage=lineage, n_genes=n_genes, key=stored.key)
        groups = table.groupby("lineage", sort=False)
    return list(dict.fromkeys(table["gene"].iloc[np.argsort(groups.cumcount().to_numpy(), kind="stable")]))[:n_genes]


def _colors(adata: AnnData, stored: StoredLineages, palette: Palette | None) -> dict[str, str]:
    colors = dict(zip(stored.names, default_colors(len(stored.names)), strict=True))
    column = LineageKeys(stored.key).branch[1]
    if column in adata.obs.columns:
        colors |= read_groups(adata, column).color_of
    return styled([Coloring("", np.zeros(0), list(colors), list(colors.values()))], palette=palette)[0].color_of


def _curves(table: pd.DataFrame, colors: dict[str, str], is_outlined: bool, ax: Axes | None) -> list[Axes]:
    outline = [withStroke(linewidth=3, foreground="white")] if is_outlined else []
    genes = table["gene"].unique()
    names = table["lineage"].unique()
    legend = Coloring("Lineage", np.arange(len(names)), list(map(one_line, names)), [colors[name] for name in names])
    panels = gene_panels(ax, list(map(one_line, genes)), "Pseudotime", legend, 2 if len(genes) == 4 else 3)
    for panel, gene in zip(panels, genes, strict=True):
        for name, curve in table[table["gene"] == gene].groupby("lineage", sort=False):
            panel.fill_between("pseudotime", "lower", "upper", data=curve, color=colors[name], alpha=0.2, linewidth=0)
            panel.plot(curve["pseudotime"], curve["mean"], color=colors[name], linewidth=1.8, path_effects=outline)
    return panels


def _sample_cells(stored: StoredLineages, numbers: list[int], colors: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and colours of a sample of the cells on these lineages."""
    is_on = np.array([stored.cells_on(number) for number in numbers])
    rows = np.flatnonzero(is_on.any(0))
    rows = rows[spread_rows(len(rows), _MAX_CELLS)]
    own = np.array([colors[stored.names[number]] for number in numbers], dtype=object)[is_on[:, rows].argmax(0)]
    own[is_on[:, rows].sum(0) > 1] = _SHARED_COLOR
    return rows, own


def _heatmap(table: pd.DataFrame, stored: StoredLineages, cmap: str | None, ax: Axes | None) -> Axes:
    genes = table["gene"].unique()
    names = list(table["lineage"].unique())
    values = table["mean"].to_numpy().reshape(len(names), len(genes), -1).transpose(1, 0, 2)
    times = table["pseudotime"].to_numpy().reshape(len(names), len(genes), -1)[:, 0]
    values = values - values.min((1, 2), keepdims=True)
    values /= np.maximum(values.max((1, 2), keepdims=True), 1e-9)
    order = np.argsort(values.reshape(len(genes), -1).argmax(1), kind="stable")
    routes = [stored.segments_on(number) for number in stored.numbers(names)]
    is_mirrored = len(names) == 2 and routes[0][0] == routes[1][0]

    is_named = len(genes) <= _MAX_NAMED_ROWS
    (ax,) = new_panels(ax, 1, (min(3.2 + 1.3 * len(names), 14), 1.3 + (0.15 * len(genes) if is_named else 6)))
    widths = np.ptp(times, axis=1).clip(_GAP)
    rights = (widths + _GAP).cumsum() - _GAP
    ticks: dict[float, str] = {}
    for number, (time, route) in enumerate(zip(times, routes, strict=True)):
        first, sign = (rights[0], -1) if is_mirrored and number == 0 else (rights[number] - widths[number], 1)
        extent = (first, first + sign * widths[number], len(genes) - 0.5, -0.5)
        block = values[order, number]
        image = ax.imshow(block, cmap, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none")
        shared = {max(set(route) & set(other), default=-1) for other in routes if other is not route} - {-1}
        for stop in (stored.segments[segment].stop for segment in shared):
            if time[0] < stop < time[-1]:
                ax.axvline(first + sign * (stop - time[0]), color="white", linewidth=0.9, linestyle=(0, (3, 2)))
        marks = [mark for mark in (0.25, 0.5, 0.75) if time[0] < mark < time[-1] and (mark == 0.5 or len(names) < 5)]
        ticks |= {first + sign * (mark - time[0]): f"{mark:g}" for mark in marks}

    ax.set(xlim=(0, rights[-1]), ylim=(len(genes) - 0.5, -0.5))
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=8)
    ax.set_xlabel("← Pseudotime →" if is_mirrored else "Pseudotime →", fontsize=9)
    shown = [literal(one_line(gene, 24)) for gene in genes[order]] if is_named else []
    ax.set_yticks(range(len(shown)), shown, fontsize=8, fontstyle="italic")
    ax.tick_params(axis="y", length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    add_colorbar(ax, image, "Relative expression")
    inches = axes_inches(ax)[0] / (rights[-1] + _GAP)
    titles = [one_line(name, 30) for name in names]
    fits = all(text_width(title, 9) < width * inches for title, width in zip(titles, widths, strict=True))
    top = ax.secondary_xaxis("top")
    top.set_xticks(rights - widths / 2, list(map(literal, titles)), fontsize=9, rotation=0 if fits else 90)
    top.tick_params(length=0)
    top.spines[:].set_visible(False)
    return ax
