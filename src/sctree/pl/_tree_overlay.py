"""Draws the tree over an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._canvas import Coloring, draw_cells, style_embedding
from ._text import place_labels
from ._tree_view import BRANCH_COLOR, TreeView

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_CLUSTERS = 25


def overlay_side(view: TreeView) -> float:
    """The side in inches of a panel with room for all labels."""
    return float(np.clip(3.6 + 0.06 * len(view.names), 4.2, 12))


def node_positions(view: TreeView, points: np.ndarray) -> dict[int, np.ndarray]:
    """A leaf lies on its cell nearest to the median, since the median itself may be empty; a fork between its two."""
    stored, finite = view.stored, np.isfinite(points).all(1)
    cluster = stored.cut.nodes[stored.tree.cluster_of(stored.cut.nodes)[stored.leaf]]
    at: dict[int, np.ndarray] = {}
    for node, below in reversed(view.children.items()):
        if placed := [at[child] for child in below if child in at]:
            at[node] = np.mean(placed, axis=0)
        elif len(cells := points[finite & (cluster == node)]):
            at[node] = cells[np.square(cells - np.median(cells, axis=0)).sum(1).argmin()]
    return at


def draw_overlay(
    ax: Axes, view: TreeView, points: np.ndarray, basis: str, coloring: Coloring, cmap: str | None, size: float | None
) -> None:
    """The cells and the branches, which are thicker the more cells they lead to."""
    from matplotlib.collections import LineCollection

    draw_cells(ax, points, coloring, size=size, alpha=0.8, cmap=cmap)
    if coloring.name == view.stored.column and (legend := ax.get_legend()) is not None:
        legend.remove()  # the labels on the leaves say the same
    style_embedding(ax, basis)
    at = node_positions(view, points)
    edges = [(node, child) for node, below in view.children.items() for child in below if child in at]
    look: dict[str, Any] = {
        "linewidths": [0.5 + 2 * np.sqrt(view.sizes[child] / view.sizes[0]) for _, child in edges] or 1,
        "linestyles": [view.line_style(node) for node, _ in edges] or "solid",
    }
    lines = [[at[node], at[child]] for node, child in edges]
    ax.add_collection(LineCollection(lines, colors=BRANCH_COLOR, zorder=2, gid="branches", **look), autolim=False)
    others = np.array([at[node] for node in at if node]).reshape(-1, 2)
    ax.scatter(*others.T, s=9, color=BRANCH_COLOR, linewidths=0, zorder=3)
    ax.scatter(*at[0], s=45, marker="D", color="white", edgecolors=BRANCH_COLOR, linewidths=1.2, zorder=3)


def label_overlay(ax: Axes, view: TreeView, points: np.ndarray) -> None:
    """Name every cluster; label the forks, largest first, where there is room."""
    at = node_positions(view, points)
    by_size = sorted(at, key=lambda node: -view.sizes[node])
    leaves, forks = [node for node in by_size if node in view.names], list(filter(view.fork_label, by_size))
    size = 8 if len(leaves) <= _FEW_CLUSTERS else 7
    taken = place_labels(ax, np.array([at[n] for n in leaves]), [view.names[n] for n in leaves], size=size)
    if forks:
        box = {"boxstyle": "round,pad=0.15", "facecolor": BRANCH_COLOR, "linewidth": 0}
        look: dict[str, Any] = {"size": 6, "color": "white", "bbox": box, "taken": taken, "optional": True}
        place_labels(ax, np.array([at[n] for n in forks]), [view.fork_label(n) for n in forks], **look)
