"""Lineages as directed paths over an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sctree._arguments import check_integer, public
from sctree._columns import as_list
from sctree._store.fields import lineage_keys
from sctree.models.lineage.stored import lineage_curves, read_lineages, route_curves
from sctree.models.tree.stored import read_latent, read_tree
from sctree.pl._canvas import (
    Coloring,
    draw_cells,
    finish,
    legend_width,
    new_panels,
    read_basis,
    read_coloring,
    style_embedding,
)
from sctree.pl._text import axes_inches, one_line, place_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BASES = ("umap", "tsne", "draw_graph_fa", "poincare", "pca")
_ROUNDINGS = 3


@public
def lineage(
    adata: AnnData,
    basis: str | None = None,
    *,
    color: str | Sequence[str] | None = None,
    lineage: str | Sequence[str] | None = None,
    labels: bool = True,
    size: float | None = None,
    cmap: str | None = None,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Figure | Axes | list[Axes] | None:
    """Draw the lineages as arrows from their roots, over the cells in any embedding.

    Further routes, from another root or around a hole, are dashed.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.lineage`.
    basis
        The embedding, as in :func:`scanpy.pl.embedding`. By default the first that there is of UMAP, t-SNE,
        ForceAtlas2, the Poincaré map and PCA, or else the two main axes of the tree's latent space.
    color
        Columns of ``obs`` or genes, one panel for each. By default the pseudotime.
    lineage
        The lineages to draw. By default, all.
    labels
        Whether to name each lineage at its end.
    size
        The size of a cell's dot.
    cmap
        The colour map for numbers.
    {lineage_key}
    layer
        The layer to read genes from.
    use_raw
        Whether to read genes from ``.raw``. By default, if there is one and no `layer` is given.
    gene_symbols
        The column of ``var`` that holds the genes' names.
    ncols
        The number of panels side by side.
    ax
        The axes to draw one panel on.
    {show}
    {return_fig}

    Returns
    -------
    The figure if `return_fig`; else the axes if it is not shown.

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_steps=100)
    >>> sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])
    >>> ax = sctree.pl.lineage(adata, color="branch", show=False)
    """
    check_integer("ncols", ncols)
    stored = read_lineages(adata, key)
    wanted = [stored.names[number] for number in stored.numbers(lineage)]
    if not adata.n_obs:
        raise ValueError("adata has no cells to draw.")
    basis, points = _embedding(adata, basis, stored.entry["depends_on"])
    names = [lineage_keys(key).pseudotime[1]] if color is None else as_list(color)
    if not names:
        raise ValueError("`color` is an empty list.")
    colorings = [read_coloring(adata, n, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols) for n in names]
    curves = {name: curve for name, curve in lineage_curves(adata, key, points).items() if name in wanted}
    routes = [curve for name, curve in route_curves(adata, key, points) if name in wanted and len(curve) > 1]

    panels = new_panels(ax, len(colorings), (4.4 + max(map(legend_width, colorings)), 4.2), ncols)
    for panel, coloring in zip(panels, colorings, strict=True):
        draw_cells(panel, points, coloring, size=size, cmap=cmap)
        style_embedding(panel, basis)
        panel.margins(0.08)
        for curve in curves.values():
            _draw_arrow(panel, _rounded(curve), float(np.linalg.norm(np.nanmax(points, 0) - np.nanmin(points, 0))))
        for curve in routes:
            panel.plot(*_rounded(curve).T, color="black", linewidth=1.4, linestyle=(0, (3, 1.5)), zorder=2.5)
        x, y = np.unique(np.reshape([curve[0] for curve in curves.values()], (-1, 2)), axis=0).T
        panel.scatter(x, y, s=60, facecolor="white", edgecolor="black", linewidth=1.5, zorder=4)
    if labels and curves:
        for panel in panels:
            ends = np.array([curve[-1] for curve in curves.values()])
            # Small boxes along the curves keep the names off the arrows.
            course = np.vstack([_rounded(curve) for curve in curves.values()])
            panel.autoscale_view()
            course = axes_inches(panel) * 72 * (panel.transData - panel.transAxes).transform(course)
            texts = [one_line(name) for name in curves]
            taken = np.c_[course, np.full_like(course, 2)]
            place_labels(panel, ends, texts, taken=taken, beside=[True] * len(ends))
    return finish(panels, show=show, return_fig=return_fig)


@public
def fates(
    adata: AnnData,
    basis: str | None = None,
    *,
    lineage: str | Sequence[str] | None = None,
    size: float | None = None,
    cmap: str | None = None,
    key: str = "lineage",
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Figure | Axes | list[Axes] | None:
    """Draw a panel for each fate, with every cell coloured by its probability of that fate, from 0 to 1.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.lineage`.
    basis
        The embedding, chosen as in :func:`lineage`.
    lineage
        The lineages to draw. By default, all.
    size
        The size of a cell's dot.
    cmap
        The colour map. Cells without a connection to a root are grey.
    {lineage_key}
    ncols
        The number of panels side by side.
    ax
        The axes to draw one fate on.
    {show}
    {return_fig}

    Returns
    -------
    The figure if `return_fig`; else the axes if it is not shown.

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_steps=100)
    >>> sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])
    >>> [ax.get_title() for ax in sctree.pl.fates(adata, show=False)]
    ['B1', 'B2']
    """
    check_integer("ncols", ncols)
    stored = read_lineages(adata, key)
    numbers = stored.numbers(lineage)
    if not adata.n_obs:
        raise ValueError("adata has no cells to draw.")
    basis, points = _embedding(adata, basis, stored.entry["depends_on"])
    panels = new_panels(ax, len(numbers), (3.8, 3.2), 2 if len(numbers) == 4 and ncols == 3 else ncols)
    for panel, number in zip(panels, numbers, strict=True):
        draw_cells(
            panel, points, Coloring(one_line(stored.names[number]), stored.fates[:, number]), size=size, cmap=cmap
        )
        panel.collections[-1].set_clim(0, 1)
        style_embedding(panel, basis)
    return finish(panels, show=show, return_fig=return_fig)


def _embedding(adata: AnnData, basis: str | None, tree_key: str) -> tuple[str, np.ndarray]:
    basis = basis or next((name for name in _BASES if f"X_{name}" in adata.obsm), None)
    if basis is not None:
        return basis, read_basis(adata, basis)
    latent = read_latent(adata, read_tree(adata, tree_key, follow_obs=False))
    latent = np.pad(latent - latent.mean(0), [(0, 0), (0, 1)])  # a second axis even for one dimension
    return f"{tree_key} pca", latent @ np.linalg.eigh(latent.T @ latent)[1][:, :-3:-1]


def _rounded(curve: np.ndarray) -> np.ndarray:
    """Chaikin's corner cutting: it is local, so lineages still coincide until just before they part."""
    for _ in range(_ROUNDINGS):
        cuts = np.stack([0.75 * curve[:-1] + 0.25 * curve[1:], 0.25 * curve[:-1] + 0.75 * curve[1:]], axis=1)
        curve = np.vstack([curve[:1], cuts.reshape(-1, 2), curve[-1:]])
    return curve


def _draw_arrow(ax: Axes, curve: np.ndarray, extent: float) -> None:
    from matplotlib.patches import FancyArrowPatch

    ax.plot(*curve.T, color="white", linewidth=3.4, solid_capstyle="round", zorder=2)
    ax.plot(*curve.T, color="black", linewidth=1.6, solid_capstyle="butt", zorder=3)
    far = np.flatnonzero(np.linalg.norm(curve - curve[-1], axis=1) > 0.01 * extent)
    if len(far):
        step = curve[-1] - curve[far[-1]]
        style: dict[str, Any] = {"facecolor": "black", "edgecolor": "white", "linewidth": 0.5, "zorder": 3.5}
        tip = curve[-1] + 0.012 * extent * step / np.linalg.norm(step)
        ax.add_artist(
            FancyArrowPatch(curve[-1], tip, arrowstyle="-|>", mutation_scale=20, shrinkA=0, shrinkB=0, **style)
        )
