"""Fits a coloring to the part of the tree that is drawn."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sctree._columns import default_colors, group_colors, obs_groups
from sctree.pl._canvas import Coloring, distinct_colors
from sctree.pl._tree.view import TreeView

if TYPE_CHECKING:
    from anndata import AnnData


def leaf_coloring(adata: AnnData, view: TreeView) -> Coloring:
    """A category for each drawn leaf. Clusters keep their own colours, as long as those tell the leaves apart."""
    stored = view.stored
    if adata.n_obs and stored.column in adata.obs.columns:
        categories = list(map(str, obs_groups(adata, stored.column).categories))
        colors = group_colors(adata, stored.column)
    else:
        categories = stored.cut.categories
        colors = list(adata.uns.get(f"{stored.column}_colors", []))
        colors = colors if len(colors) == len(categories) else default_colors(len(categories))
    color_of = dict(zip(categories, colors, strict=True))
    cluster_of = dict(zip(stored.cut.nodes.tolist(), stored.cut.names, strict=True))
    if all(leaf in cluster_of for leaf in view.names) and not _is_blank(colors):
        colors = [color_of[cluster_of[leaf]] for leaf in view.names]
    else:
        colors = distinct_colors(len(view.leaves))
    return Coloring(stored.column, view.row, list(view.names.values()), colors)


def within(view: TreeView, coloring: Coloring) -> Coloring:
    """The coloring with only the categories of the drawn cells, in colours that differ."""
    if coloring.categories is None or coloring.colors is None:
        return coloring
    inside = view.row >= 0
    values = np.where(inside, coloring.values, coloring.values[inside][0])  # cells outside add nothing to the legend
    if not _is_blank(coloring.colors):
        return replace(coloring, values=values)
    present = np.unique(values[values >= 0])
    colors = np.array(coloring.colors, dtype=object)
    colors[present] = distinct_colors(len(present))
    return replace(coloring, values=values, colors=colors.tolist())


def _is_blank(colors: list[str]) -> bool:
    """Whether all categories have one colour, as scanpy gives to more than its palettes hold."""
    return len(colors) > 1 and len(set(colors)) == 1
