"""Draws a Poincaré map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctree._arguments import check_choice, check_number, public
from sctree._columns import as_list
from sctree._results.poincare import centred_on
from sctree._results.tree import read_tree
from sctree.pl._canvas import PlotResult, finish
from sctree.pl._coloring import Coloring, Palette, read_coloring, styled
from sctree.pl._embedding import MARGIN, DiskView, Embedding, read_disk
from sctree.pl._overlay import Curves, TreeOverlay, draw_embedding, smooth_lineages
from sctree.pl._tree.view import TreeView

_MAX_LEAVES = 64  # of the tree; the rest is folded


@public
def poincare(
    adata: AnnData,
    *,
    color: str | Sequence[str] | None = None,
    center: str | Sequence[str] | None = None,
    groupby: str | None = None,
    zoom: bool | float = False,
    tree: bool | str = False,
    lineages: bool | str = False,
    legend_loc: Literal["right margin", "on data"] | None = "right margin",
    key: str = "poincare",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    title: str | Sequence[str] | None = None,
    palette: Palette | None = None,
    cmap: str | None = None,
    size: float | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the Poincaré disk, with the tree or the lineages over it if asked.

    The view is chosen so that the cells fill the disk: it is centred between the outermost groups, unless the map was
    recentred or there is a `center`, and distances from there are scaled by one factor. The faint rings give the true
    distances, and the rim is infinitely far away. So a group near the rim is larger than it looks; make it the
    `center` to see it in detail. The axes keep the map's coordinates, for anything that you add.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.poincare`. A map of more than two dimensions is projected on its first two.
    color
        A column of ``obs`` or a gene, or several for one panel each.
    center
        One or several cell names or, with `groupby`, labels, whose medoid is the centre of this plot alone.
    groupby
        The column of ``obs`` that holds the labels in `center`.
    zoom
        In place of the chosen view, draw the exact disk around the map's origin. ``1`` shows all of it, the same for
        any subset or query. A larger number magnifies it, and ``True`` does so until the cells fill it. The edge of a
        magnified disk is dashed, since it is not the rim.
    tree
        Draw the tree of :func:`~sctree.tl.hdtree` as geodesics: ``True``, or the key of a tree or of one of its cuts.
        Beyond 64 clusters, subtrees are folded into one, which is labelled only if it has a name.
    lineages
        Draw the lineages of :func:`~sctree.tl.lineage` as smooth arrows: ``True``, or their key.
    legend_loc
        Where categories are named: ``"right margin"``, ``"on data"``, or ``None`` for nowhere.
    {map_key}
    {gene_source}
    {title}
    {palette}
    {cmap}
    {size}
    {ncols}
    {ax}
    {show_and_returns}

    {examples_after_poincare}
    >>> axes = sctree.pl.poincare(adata, color=["branch", "gene0"], center="B0", groupby="branch")
    """
    check_choice("legend_loc", legend_loc, ("right margin", "on data", None))
    disk = read_disk(adata, key)
    if center is not None:
        points = centred_on(adata, key, disk.points, center, groupby)[0]
        disk = Embedding(key, points, DiskView.of(points[:, :2], keep_origin=True))
    elif groupby is not None:
        raise ValueError("`groupby` names the column of the labels in `center`. To colour cells, pass `color`.")
    if not isinstance(zoom, bool | np.bool_):
        check_number("zoom", zoom, 1)
        disk = replace(disk, view=DiskView(np.zeros(2), 1), radius=1 / zoom)
    elif zoom:
        disk = replace(disk, view=DiskView(np.zeros(2), 1), radius=MARGIN * np.hypot(*disk.points.T[:2]).max() or 1)
    if color is None:
        colorings = [Coloring("", np.full(adata.n_obs, np.nan))]
    else:
        options = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
        colorings = [read_coloring(adata, name, **options) for name in as_list(color)]
    colorings = styled(colorings, title=title, palette=palette, cmap=cmap)
    colorings = [replace(coloring, has_legend=legend_loc == "right margin") for coloring in colorings]
    overlays: list[TreeOverlay | Curves] = []
    if tree:
        view = TreeView(read_tree(adata, tree if isinstance(tree, str) else "hdtree"), max_leaves=_MAX_LEAVES)
        overlays.append(TreeOverlay(view, disk, only_names=True))
    if lineages:
        lineage_key = lineages if isinstance(lineages, str) else "lineage"
        overlays.append(smooth_lineages(adata, lineage_key, disk.points, hyperbolic=True))
        if not overlays[-1].lines:
            raise ValueError(f"None of these cells lies on a lineage of adata.uns[{lineage_key!r}].")
    on_data = legend_loc == "on data"
    axes = draw_embedding(ax, disk, colorings, overlays, side=4.5, size=size, ncols=ncols, label_categories=on_data)
    return finish(axes, show=show, return_fig=return_fig)
