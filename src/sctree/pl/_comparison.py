"""Comparisons of conditions: a node's share of each sample, and its genes' fold changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sctree._arguments import check_integer, check_present, listing, public
from sctree._results.comparison import CHANGES, StoredComparison, cells_of, group_name
from sctree.get._comparison import comparison
from sctree.models.comparison.design import Design
from sctree.pl._canvas import PlotResult, draw_cells, finish, literal, new_panels, style_axes
from sctree.pl._coloring import Coloring, distinct_colors, read_groups
from sctree.pl._text import Label, Labels, one_line

_MAX_PANELS = 12
_SHARE = "Share of the sample's cells (%)"
_JITTER = 0.17  # of a condition's dots to either side, where conditions are 1 apart
_GENES_PER_GROUP = 20  # so that a label moves by about its own length to avoid covering one dot


@public
def abundance(
    adata: AnnData,
    node: str | int | Sequence[str | int] | None = None,
    *,
    key: str = "compare",
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the share of each sample's cells that lies in a node, by condition.

    Each dot is a sample, and a bar marks each condition's median. Lines join paired samples. For a slope,
    the shares are drawn against the numbers, with the fitted trend. The states of a shifted type are counted as one.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.compare`. Cells are counted anew.
    node
        The name or number of a node, or several for one panel each. By default the reported nodes and shifted
        types, up to 12, or, if there are none, the most significant node.
    {comparison_key}
    {ncols}
    {ax}
    {show_and_returns}

    {examples_after_compare}
    >>> axes = sctree.pl.abundance(adata, [1, 2], show=False)
    """
    stored = StoredComparison(adata, key)
    sample = stored.sample_of(adata)
    table = comparison(adata, "abundance", key=key)
    best = table["node"][table["reported"] | table["shifted"] | (table.index == 0)].tolist() or [0]
    groups = stored.groups(best)[: _MAX_PANELS if ax is None else 1] if node is None else stored.groups(node)
    totals = np.bincount(sample[~stored.tree.is_dropped], minlength=len(stored.design.samples))

    column = stored.entry["params"]["condition_key"]
    own = read_groups(adata, column).color_of if column in adata.obs.columns else {}
    conditions = stored.design.conditions
    colors = [own.get(name, color) for name, color in zip(conditions, distinct_colors(len(conditions)), strict=True)]
    is_slope = stored.design.values is not None
    axes = new_panels(ax, len(groups), (3.2 if is_slope else 1.3 + 0.75 * len(colors), 3), ncols)
    for panel, group, cells in zip(axes, groups, cells_of(stored.tree, groups), strict=True):
        with np.errstate(invalid="ignore"):  # a sample whose cells were all removed has no share
            shares = np.bincount(sample[cells], minlength=len(totals)) / totals
        tests = table[table["node"].isin(group) & (table["type"].notna() | (len(group) == 1))]
        if is_slope:
            _draw_slope(panel, stored.design, 100 * shares, tests)
        else:
            _draw_samples(panel, stored.design, 100 * shares, colors)
        panel.set_ylim(0, None)
        panel.set_title(literal(_title(stored, group, tests.drop_duplicates("condition"))), fontsize=9)
    return finish(axes, show=show, return_fig=return_fig)


def _draw_slope(ax: Axes, design: Design, percent: np.ndarray, tests: pd.DataFrame) -> None:
    x = design.contrast(1).x
    ax.scatter(x, percent, s=20, color="C0", linewidths=0, zorder=3, clip_on=False)
    grid = np.linspace(x.min(), x.max())
    for effect in tests["effect"][:1]:  # through the samples' mean
        level = np.nanmean(percent) / np.exp2(effect * (x - x.mean())).mean()
        trend = level * np.exp2(effect * (grid - x.mean()))
        ax.plot(grid, trend.clip(max=100), color="0.2", linewidth=1.2)
    if design.values is not None and not np.array_equal(pd.to_numeric(design.conditions, "coerce"), design.values):
        ax.set_xticks(design.values, [literal(one_line(name, 12)) for name in design.conditions])
    style_axes(ax, literal(design.variable), _SHARE)


def _draw_samples(ax: Axes, design: Design, percent: np.ndarray, colors: list[str]) -> None:
    x = design.condition.astype(float)
    for number, color in enumerate(colors):
        rows = np.flatnonzero((design.condition == number) & np.isfinite(percent))
        if len(rows):
            x[rows] += np.linspace(-_JITTER, _JITTER, len(rows))
            ax.scatter(x[rows], percent[rows], s=20, color=color, linewidths=0, zorder=3, clip_on=False)
            ax.hlines(np.median(percent[rows]), number - 1.6 * _JITTER, number + 1.6 * _JITTER, "0.2", linewidth=1.2)
    for number in range(1, len(colors)):
        contrast = design.contrast(number)
        if max(map(len, contrast.strata)) == 2:
            for pair in (contrast.rows[members] for members in contrast.strata):
                ax.plot(x[pair], percent[pair], color="0.8", linewidth=0.6, zorder=1)
    labels = [one_line(name, 24) for name in design.conditions]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if max(map(len, labels)) > 10 else {}
    ax.set_xticks(range(len(labels)), map(literal, labels), **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    style_axes(ax, "", _SHARE)


def _title(stored: StoredComparison, group: np.ndarray, tests: pd.DataFrame) -> str:
    within = "".join(f" in {one_line(cluster, 20)}" for cluster in tests["cluster"].dropna()[:1])
    lines = [_node_title(group_name(stored.tree, group.tolist())) + within * (group[0] not in stored.tree.names)]
    for test in tests.sort_values("condition").itertuples():
        condition = f"{one_line(test.condition, 12)}: " if len(tests) > 1 else ""
        effect = f"{test.effect:+z.1f}" if stored.design.values is None else f"{test.effect:+.2g} per unit"
        lines.append(f"{condition}{'shifted; ' * test.shifted}log2 FC {effect}, padj {test.padj:.2g}")
    return "\n".join(lines)


@public
def volcano(
    adata: AnnData,
    node: str | int,
    *,
    condition: str | None = None,
    n_genes: int = 12,
    key: str = "compare",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the fold change and the p-value of each gene in one node.

    Genes that pass the `fdr` of :func:`~sctree.tl.compare` are coloured.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.compare_genes`.
    node
        The name or number of a node whose genes were tested.
    condition
        The condition to set against the reference, if there are several.
    n_genes
        How many of the genes that pass are named, best first.
    {comparison_key}
    {ax}
    {show_and_returns}

    {examples_after_compare}
    >>> sctree.tl.compare_genes(adata, nodes=0)
    >>> ax = sctree.pl.volcano(adata, 0, show=False)
    """
    check_integer("n_genes", n_genes, 0)
    stored = StoredComparison(adata, key)
    if node is None:
        raise TypeError("`node` must be the name or number of one node.")
    table = comparison(adata, "genes", node=node, key=key)
    tested = table["condition"].unique().tolist()
    if condition is None and len(tested) > 1:
        raise ValueError(f"Pass `condition`, one of {listing(tested)}.")
    condition = tested[0] if condition is None else str(condition)
    check_present(condition, tested, f"the conditions tested in {node!r}")
    title = f"{_node_title(table['name'].iloc[0])}: {one_line(condition)} {one_line(stored.design.against)}"
    table = table[(table["condition"] == condition) & table["pvalue"].notna()]

    height = -np.log10(table["pvalue"].clip(lower=np.finfo(float).tiny))
    points = np.c_[table["log2_fold_change"], height]
    change = np.where(table["padj"] <= stored.fdr, np.sign(points[:, 0]), 0).astype(np.int64)
    labels = [f"{name} ({np.sum(change == sign):,})" for sign, name in zip((-1, 0, 1), CHANGES, strict=False)]
    (ax,) = new_panels(ax, 1, (5.4, 4))
    draw_cells(ax, points, Coloring("", change + 1, labels, list(CHANGES.values())[:3]), 9)
    reach = 1.1 * np.abs(points[:, 0]).max(initial=1 / np.ptp(stored.design.contrast(1).x))
    ax.set_xlim(-reach, reach)
    style_axes(ax, "log2 fold change", "−log10 p-value")
    ax.set_title(literal(title), fontsize=10)
    named = np.flatnonzero(change)[:n_genes]
    names = Labels(ax, points[change != 0], np.arange(np.count_nonzero(change)) // _GENES_PER_GROUP, [points[named]])
    for gene, point in zip(table["gene"].iloc[named], points[named], strict=True):
        names.add(Label(one_line(gene, 20), point), 7, style="italic", bbox=None)
    return finish(ax, show=show, return_fig=return_fig)


def _node_title(name: object) -> str:
    return f"Node {name}" if str(name).isdecimal() else one_line(name, 30)
