"""The tree and the lineages as geodesics on a Poincaré map."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sctree.models.lineage.stored import lineage_curves
from sctree.models.poincare import geometry
from sctree.models.poincare.stored import medoid_of
from sctree.models.tree.stored import read_tree
from sctree.pl._tree.view import TreeView

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_POINTS_PER_ARC = 24
_MOST_LEAVES = 64  # of the tree; the rest is folded
_INK = "0.15"


@dataclass(frozen=True)
class Overlay:
    """Lines from a root to named ends, in all the map's dimensions."""

    lines: list[np.ndarray]
    widths: list[float]
    root: np.ndarray
    labels: list[tuple[str, np.ndarray]]
    directed: bool
    column: str | None = None  # of obs, if the labels are its categories

    def draw(self, ax: Axes) -> None:
        """The lines with a white edge that sets them off from the cells, and the root."""
        from matplotlib.collections import LineCollection

        lines = [line[:, :2] for line in self.lines]
        widths = np.array(self.widths or [1])
        for color, extra, gid in (("white", 1.2, None), (_INK, 0, "lineages" if self.directed else "branches")):
            arcs = LineCollection(lines, colors=color, linewidths=widths + extra, capstyle="round", zorder=2, gid=gid)
            ax.add_collection(arcs, autolim=False)
        joints = np.array([line[-1] for line in lines]).reshape(-1, 2)  # they tell a fork from a crossing
        ax.scatter(joints[:, 0], joints[:, 1], s=12, color=_INK, linewidths=0, zorder=3)
        marker = "o" if self.directed else "D"
        ax.scatter(
            self.root[0], self.root[1], s=40, marker=marker, color="white", edgecolors=_INK, linewidths=1.2, zorder=3
        )


def group_centres(points: np.ndarray, groups: np.ndarray) -> dict[int, np.ndarray]:
    """The medoid of each group, largest first. Negative numbers mark cells without one."""
    members = pd.Series(groups).groupby(groups).indices
    by_size = sorted((number for number in members if number >= 0), key=lambda number: -len(members[number]))
    return {int(number): medoid_of(points[members[number]]) for number in by_size}


def tree_overlay(adata: AnnData, key: str, points: np.ndarray) -> Overlay:
    """A cluster lies on its medoid, and a fork halfway between its two children."""
    stored = read_tree(adata, key)
    view = TreeView(stored, with_support=False, with_numbers=False, max_leaves=_MOST_LEAVES)
    at = group_centres(points, view.leaves[view.row])
    labels = [(view.short_names[node], place) for node, place in at.items()]
    for node, below in reversed(view.children.items()):
        if below:
            at[node] = geometry.geodesic(at[below[0]], at[below[-1]], 3)[1]
    edges = [(node, child) for node, below in view.children.items() for child in below]
    return Overlay(
        lines=[geometry.geodesic(at[node], at[child], _POINTS_PER_ARC) for node, child in edges],
        widths=[0.5 + 1.8 * np.sqrt(view.sizes[child] / view.sizes[0]) for _, child in edges],
        root=at[0],
        labels=labels,
        directed=False,
        column=stored.column,
    )


def lineage_overlay(adata: AnnData, key: str, points: np.ndarray) -> Overlay:
    """Each lineage runs from the root through the medoids of its states."""
    curves = {name: stops for name, stops in lineage_curves(adata, key, points, centre=medoid_of).items() if len(stops)}
    if not curves:
        raise ValueError(f"None of these cells lies on a lineage of adata.uns[{key!r}].")
    arcs = [geometry.geodesic(stops[:-1], stops[1:], _POINTS_PER_ARC) for stops in curves.values() if len(stops) > 1]
    return Overlay(
        lines=[arc.reshape(-1, points.shape[1]) for arc in arcs],
        widths=[1.3] * len(arcs),
        root=next(iter(curves.values()))[0],
        labels=[(name, stops[-1]) for name, stops in curves.items()],
        directed=True,
    )
