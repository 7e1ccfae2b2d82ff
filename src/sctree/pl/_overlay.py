"""Draws the cells of an embedding, with the tree, lineages and labels over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle
from matplotlib.path import Path
from scipy.ndimage import gaussian_filter1d

from sctree._arguments import check_number
from sctree._results.lineage import lineage_curves
from sctree.get._lineage import lineages
from sctree.pl._canvas import draw_cells, legend_entries, legend_width, new_panels
from sctree.pl._coloring import Coloring
from sctree.pl._embedding import DiskView, Embedding
from sctree.pl._text import Label, Labels, axes_inches, resize_panels
from sctree.pl._tree.view import TreeView

_STEPS_ACROSS = 120  # along the diagonal of the embedding
_BANDWIDTH = 2  # of each round of smoothing, in steps
_ROUNDS = 16
_LINE_COLOR = "0.12"
_WIDTH = 1.5
_HEAD = np.array([1, -0.8 + 0.7j, -0.4, -0.8 - 0.7j, 1])  # an arrowhead that points to the right
_POINTS_PER_BRANCH = 25
_MAX_FORKS = 15  # that are labelled
_FEW_LABELS = 25
_SMALL_CLUSTER = 0.03  # of the cells
_FORK_BOX = {"boxstyle": "round,pad=0.15", "fc": "0.25", "lw": 0}


class Curves:
    """Each lineage's curve, and each further route's curve with the name of the lineage that it joins."""

    def __init__(self, lineages: dict[str, np.ndarray], routes: list[tuple[str, np.ndarray]]) -> None:
        self.lineages = lineages
        self.routes = routes
        self.lines = [curve[:, :2] for curve in lineages.values()]
        self.labels = [Label(name, curve[-1], beside=True) for name, curve in lineages.items()]

    def draw(self, ax: Axes) -> None:
        """Draw arrows from white roots, and dashed routes. The heads' angles need the axes' final limits and size."""
        _add_outlined_lines(ax, self.lines, _WIDTH, gid="lineages")
        for _, route in self.routes:
            ax.plot(*route[:, :2].T, color=_LINE_COLOR, linewidth=_WIDTH, linestyle=(0, (3, 1.5)), zorder=2.5)
        for line in self.lines:
            drawn = ax.transData.transform(line[-3:])
            if direction := complex(*(drawn[-1] - drawn[0])):
                corners = _HEAD * direction / abs(direction)
                head = Path(np.c_[corners.real, corners.imag], closed=True)
                x, y = line[-1]
                ax.scatter(x, y, s=130, marker=head, fc=_LINE_COLOR, ec="white", lw=0.5, zorder=3.5, gid="head")
        x, y = np.unique(np.reshape([line[0] for line in self.lines], (-1, 2)), axis=0).T
        ax.scatter(x, y, s=45, facecolor="white", edgecolor=_LINE_COLOR, linewidth=1.3, zorder=4)


def _add_outlined_lines(ax: Axes, lines: Sequence[np.ndarray], widths: float | np.ndarray, **style: Any) -> None:
    """Dark lines with a white outline that separates them from the cells."""
    ax.add_collection(LineCollection(lines, color="white", lw=widths + 1.3, capstyle="round", zorder=2), autolim=False)
    ax.add_collection(LineCollection(lines, color=_LINE_COLOR, lw=widths, **style), autolim=False)


def smooth_lineages(adata: AnnData, key: str, points: np.ndarray, *, hyperbolic: bool) -> Curves:
    """The lineages' curves through an embedding. A Poincaré map is smoothed in the tangent space at its centre."""
    if hyperbolic:
        view = DiskView.of(points)
        flat = smooth_lineages(adata, key, view.flatten(points), hyperbolic=False)
        curves = {name: view.unflatten(curve) for name, curve in flat.lineages.items()}
        return Curves(curves, [(name, view.unflatten(route)) for name, route in flat.routes])
    paths, routes = lineage_curves(adata, key, points)
    if not paths:
        return Curves({}, [])
    paths = _from_one_root(paths, lineages(adata, key=key)["root_node"])
    finite = points[np.isfinite(points).all(1)]
    step = float(np.linalg.norm(np.ptp(finite, axis=0))) / _STEPS_ACROSS
    routes = [(name, smooth_path(path, step)) for name, path in routes if len(path) > 1]
    return Curves({name: smooth_path(path, step) for name, path in paths.items()}, routes)


def _from_one_root(paths: dict[str, np.ndarray], roots: pd.Series) -> dict[str, np.ndarray]:
    """Lineages that fork at their root share no cells, so the mean of their first points is added to each."""
    joined = dict(paths)
    for _, family in roots[list(paths)].groupby(roots):
        starts = np.unique([paths[name][0] for name in family.index], axis=0)
        if len(starts) > 1:
            joined |= {name: np.vstack([starts.mean(0), paths[name]]) for name in family.index}
    return joined


def smooth_path(path: np.ndarray, step: float) -> np.ndarray:
    """A curve near the polygonal `path`, with points about `step` apart and the same ends.

    The filter is local, so paths that start alike share one curve until near their fork. Each round measures length
    along the last round's curve, which takes out the cusps that a detour would leave.
    """
    for _ in range(_ROUNDS if step else 0):
        length = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
        places = np.r_[np.arange(0, length[-1], step), length[-1]]
        even = np.transpose([np.interp(places, length, column) for column in path.T])
        # Mirrored through its ends, the curve keeps them in place.
        mirrored = np.pad(even, [(len(even), len(even)), (0, 0)], "reflect", reflect_type="odd")
        path = gaussian_filter1d(mirrored, min(_BANDWIDTH, len(even) / 5), axis=0)[len(even) : -len(even)]
    return path


class TreeOverlay:
    """The drawn tree in an embedding. A leaf lies on its central cell, and a fork between its two children."""

    def __init__(self, view: TreeView, embedding: Embedding, *, only_names: bool = False) -> None:
        self.view = view
        at = self.at = embedding.centers(np.append(view.leaves, -1)[view.row])
        leaves = [leaf for leaf in at if leaf in view.stored.names or not only_names]
        for node, below in reversed(view.children.items()):
            if placed := [child for child in below if child in at]:
                # Nearer to the larger half, so that a small outlying cluster does not displace the trunk.
                percent = np.clip(100 * view.sizes[placed[-1]] // view.sizes[node], 35, 65)
                at[node] = embedding.line(at[placed[0]], at[placed[-1]], 101)[percent]
        self.edges = [(node, child) for node, below in view.children.items() for child in below if child in at]
        self.lines = [embedding.line(at[node], at[child], _POINTS_PER_BRANCH)[:, :2] for node, child in self.edges]

        # A label would hide a small cluster, a ring, or any cluster on the disk, where they are drawn small.
        is_small = (view.sizes < _SMALL_CLUSTER * view.sizes[view.root]) & (len(leaves) <= _FEW_LABELS)
        beside = is_small | view.stored.tree.mask(view.marked) | (embedding.view is not None)
        self.labels = [Label(view.short_names[leaf], at[leaf], beside[leaf]) for leaf in leaves]
        if self.edges and not only_names:
            root = Label(f"root {view.fork_label(view.root)}".strip(), at[view.root], optional=True)
            forks = sorted(filter(view.fork_label, at.keys() - {view.root}), key=lambda node: -view.sizes[node])
            self.labels = [root, *self.labels]
            self.labels += [Label(view.fork_label(node), at[node], optional=True) for node in forks[:_MAX_FORKS]]

    def draw(self, ax: Axes) -> None:
        """Draw the branches, which are thicker the more cells they lead to, and a dot on each node."""
        view = self.view
        widths = 0.5 + 1.8 * np.sqrt(view.sizes[[child for _, child in self.edges] or [0]] / view.sizes[view.root])
        styles = [view.line_style(node) for node, _ in self.edges] or "solid"
        _add_outlined_lines(ax, self.lines, widths, gid="branches", linestyles=styles)
        x, y = np.transpose(list(self.at.values()))[:2]
        ax.scatter(x, y, s=12, color=_LINE_COLOR, linewidths=0, zorder=3)
        ax.plot(*self.at[view.root][:2], marker="D", markersize=6.3, mfc="white", mec=_LINE_COLOR, mew=1.2, zorder=3)
        if marked := [self.at[node] for node in view.marked if node in self.at]:
            x, y = np.transpose(marked)[:2]
            ax.scatter(x, y, s=110, facecolors="none", edgecolors="black", zorder=3, gid="marked")


def draw_embedding(
    ax: Axes | None,
    embedding: Embedding,
    colorings: Sequence[Coloring],
    overlays: Sequence[TreeOverlay | Curves] = (),
    *,
    side: float,
    size: float | None,
    ncols: int,
    label_overlays: bool = True,
    label_categories: bool = False,
) -> list[Axes]:
    """Draw a panel for each coloring, into `ax` or else with a `side` in inches. `size` is that of a cell's dot."""
    if size is not None:
        check_number("size", size, strict=True)
    beside = max(legend_width(legend_entries(coloring)) for coloring in colorings)
    panels = new_panels(ax, len(colorings), (side + beside + 1, side + 1), ncols)
    for panel, coloring in zip(panels, colorings, strict=True):
        draw_cells(panel, embedding.points[:, :2], coloring, size)
        panel.margins(0.14 if any(isinstance(overlay, Curves) for overlay in overlays) else 0.05)  # for their names
        embedding.frame(panel)
    if ax is None:
        resize_panels(panels[0], np.array([side, side]))
    axes_inches(panels[0])  # settles the layout
    for panel, coloring in zip(panels, colorings, strict=True):
        panel.set(xlim=panel.get_xlim(), ylim=panel.get_ylim())
        for overlay in overlays:
            overlay.draw(panel)
        if embedding.radius < 1:
            for artist in [*panel.collections, *panel.lines]:
                artist.set_clip_path(Circle((0, 0), embedding.radius, transform=panel.transData))
        if not label_categories or coloring.is_numeric:
            coloring = Coloring("", np.full(len(embedding.points), -1))
        if label_categories or (overlays and label_overlays):
            _label(panel, embedding, overlays, coloring)
    return panels


def _label(ax: Axes, embedding: Embedding, overlays: Sequence[TreeOverlay | Curves], groups: Coloring) -> None:
    """Place the overlays' labels, and then name the other `groups`."""
    own = [label for overlay in overlays for label in overlay.labels]
    centers = [Label(groups.categories[code], point) for code, point in embedding.centers(groups.values).items()]
    size = 8 if len(own) <= _FEW_LABELS and not centers else 7
    # Labels that stand on their own nodes cannot avoid the branches.
    avoids_lines = all(label.beside or label.optional for label in own)
    lines = [line for overlay in overlays for line in overlay.lines if avoids_lines]
    labels = Labels(ax, embedding.points, groups.values, lines)
    names = {label.text for label in own}
    for label in [*own, *(center for center in centers if center.text not in names)]:
        if np.hypot(*label.point[:2]) > embedding.radius:
            continue
        if label.optional:
            labels.add(label, 6, color="white", bbox=_FORK_BOX)
        else:
            labels.add(label, size, edge=groups.color_of.get(label.text))
