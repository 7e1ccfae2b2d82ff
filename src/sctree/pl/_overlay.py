"""Draws the cells of an embedding, with the tree, lineages and labels over them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from sctree._arguments import check_number
from sctree.pl._canvas import draw_cells, legend_entries, legend_width, new_panels
from sctree.pl._coloring import Coloring
from sctree.pl._curves import LINE_COLOR, Curves, add_outlined_lines
from sctree.pl._embedding import Embedding
from sctree.pl._text import Label, Labels, axes_inches, resize_panels
from sctree.pl._tree.view import TreeView

_POINTS_PER_BRANCH = 25
_MAX_FORKS = 15  # that are labelled
_FEW_LABELS = 25
_SMALL_CLUSTER = 0.03  # of the cells
_FORK_BOX = {"boxstyle": "round,pad=0.15", "fc": "0.25", "lw": 0}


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
        add_outlined_lines(ax, self.lines, widths, gid="branches", linestyles=styles)
        x, y = np.transpose(list(self.at.values()))[:2]
        ax.scatter(x, y, s=12, color=LINE_COLOR, linewidths=0, zorder=3)
        ax.plot(*self.at[view.root][:2], marker="D", markersize=6.3, mfc="white", mec=LINE_COLOR, mew=1.2, zorder=3)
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
