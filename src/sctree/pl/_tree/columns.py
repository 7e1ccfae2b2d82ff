"""The drawn tree as columns of a table: the dendrogram, and a coloring's summary in each node and leaf."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.path import Path

from sctree.pl._canvas import legend_entries
from sctree.pl._coloring import MISSING_COLOR, Coloring
from sctree.pl._table import GAP, SMALL_FONT, Bars, Column, Parts, Table, Texts
from sctree.pl._text import one_line, text_width
from sctree.pl._tree.view import WEAK_SUPPORT, TreeView

_ROW = (0.155, 0.42)  # the minimum and maximum height of a cluster's row
_COMPACT_ROW = (0.125, 0.2)
_ROW_WITH_GENES = 0.26
_GENE_LINE = 0.12
_USUAL_HEIGHT = 3.6
_RADIUS = (0.022, 0.24)
_MIN_WIDTH = 1.8
_COLOR = "0.25"
_RING = 0.022  # from a disc to the ring that marks it
_MIN_SHARE = 0.002  # of a disc or a bar; less than a printed dot


class Dendrogram(Column):
    """Branches from the root on the left to the leaves on the right, with a disc of coloured parts on each node.

    Each subtree has a band of rows to itself, and each branch is long enough for the `markers` written on it. A
    compact dendrogram leaves room for a wide table.
    """

    def __init__(
        self, view: TreeView, discs: dict[int, Parts], markers: Mapping[int, Sequence[str]], *, is_compact: bool = False
    ) -> None:
        self.view = view
        self.discs = discs
        limits = _COMPACT_ROW if is_compact else (_ROW_WITH_GENES if markers else _ROW[0], _ROW[1])
        self.row = row = float(np.clip(_USUAL_HEIGHT / len(view.names), *limits))
        self.y = y = {leaf: (number + 0.5) * row for number, leaf in enumerate(view.names)}
        band = {leaf: (middle - row / 2, middle + row / 2) for leaf, middle in y.items()}
        forks = [(node, below) for node, below in reversed(view.children.items()) if below]
        for node, below in forks:
            y[node] = (y[below[0]] + y[below[-1]]) / 2
            band[node] = (band[below[0]][0], band[below[-1]][1])

        # A disc's area is proportional to its cells, at the largest scale that keeps every disc within its band.
        relative = {node: float(np.sqrt(view.sizes[node] / view.sizes[view.root])) for node in y}
        room = {node: 0.92 * min(y[node] - band[node][0], band[node][1] - y[node]) for node in y}
        largest = min(row / 2 if is_compact else _RADIUS[1], *(room[node] / relative[node] for node in y))
        self.radius = radius = {node: max(largest * relative[node], _RADIUS[0]) for node in y}

        gap = GAP / 2 if is_compact else GAP
        # The genes above and below the branch that leads to each node, and how far they start from a fork's centre.
        self.genes = {node: [", ".join(half) for half in np.array_split(markers.get(node, []), 2)] for node in y}
        self.indent = {}
        x = dict.fromkeys(view.names, 0.0)
        for node, below in forks:
            label_end = radius[node] + gap + text_width(view.fork_label(node), SMALL_FONT)
            rise = y[node] - y[below[0]]
            # A branch far enough above or below its fork passes the fork's label, or even its disc.
            clear = rise - _GENE_LINE
            self.indent[node] = indent = gap + (
                label_end if clear <= gap else radius[node] if clear <= radius[node] else 0
            )
            x[node] = 0.0
            for child in below:
                for_genes = indent + max(text_width(line, SMALL_FONT) for line in self.genes[child]) + radius[child]
                for_label = label_end + (radius[child] if radius[child] > rise - gap else 0)
                touching = radius[node] + radius[child] + gap  # the least distance between the discs' centres
                for_discs = np.sqrt(max(touching**2 - rise**2, 0))
                x[node] = min(x[node], x[child] - max(gap + for_genes, gap + for_label, for_discs))
        stretch = max(1, _MIN_WIDTH / -x[view.root]) if forks and not is_compact else 1
        self.x = {node: (at - x[view.root]) * stretch + radius[view.root] + GAP for node, at in x.items()}
        self.width = max(self.x[leaf] + radius[leaf] for leaf in view.names) - GAP

    def draw(self, table: Table, left: float) -> None:
        x = {node: left + at for node, at in self.x.items()}
        y = self.y
        lines = []
        styles = []
        for node, below in self.view.children.items():
            after_disc = x[node] + self.radius[node] + GAP / 2 + _RING * (node in self.view.marked)
            table.text(after_disc, y[node], self.view.fork_label(node), SMALL_FONT, color="0.3")
            for child in below:
                lines.append([(x[node], y[node]), (x[node], y[child]), (x[child], y[child])])
                styles.append(self.view.line_style(node))
                for genes, shift in zip(self.genes[child], (-0.062, 0.066), strict=True):
                    table.text(x[node] + self.indent[node], y[child] + shift, genes, SMALL_FONT, style="italic")
        look: dict[str, Any] = {"linestyles": styles or "solid", "lw": 0.9 * table.scale, "colors": _COLOR}
        table.ax.add_collection(LineCollection(lines, zorder=1, gid="branches", **look), autolim=False)

        def add(shapes: Sequence[Path], nodes: Sequence[int], margin: float = 0, **look: Any) -> None:
            # Sized in points, so that they stay round whatever the shape of the axes.
            sizes = [(72 * table.scale * (self.radius[node] + margin)) ** 2 for node in nodes]
            discs = table.ax.scatter([x[node] for node in nodes], [y[node] for node in nodes], sizes, **look)
            discs.set(paths=shapes, zorder=2, clip_on=False, in_layout=False)

        wedges = [
            (Path.wedge(90 - 360 * (start + share), 90 - 360 * start) if share < 1 else Path.unit_circle(), node, color)
            for node, parts in self.discs.items()
            for start, share, color in parts
        ]
        shapes, nodes, colors = zip(*wedges, strict=True)
        add(shapes, nodes, facecolors=colors, linewidths=0, gid="nodes")
        add([Path.unit_circle()], list(self.discs), facecolors="none", edgecolors=_COLOR, linewidths=0.4)
        if marked := [node for node in self.view.marked if node in self.view.children]:
            add([Path.unit_circle()], marked, _RING, facecolors="none", edgecolors="black", lw=1.1, gid="marked")


def tree_table(view: TreeView, coloring: Coloring, markers: Mapping[int, Sequence[str]]) -> Table:
    """The panel of one coloring: the dendrogram, and each leaf's name, size and composition or mean."""
    scale = None
    columns: list[Column]
    if coloring.is_numeric:
        scale, discs, *columns = mean_columns(view, coloring)
    else:
        discs = composition(view, coloring)
        columns = _composition_columns(view, coloring, discs)
    if coloring.of_nodes and coloring.is_missing[view.leaves].all():
        columns = []
    tree = Dendrogram(view, discs, markers)
    columns = [tree, *leaf_columns(view), *columns]
    caption = _caption(view, has_markers=any(markers.values()))
    return Table(columns, len(view.names), tree.row, coloring.title, legend_entries(coloring), scale, caption)


def leaf_columns(view: TreeView) -> list[Column]:
    """Each leaf's name and number of cells."""
    counts = [f"{size:,}" for size in view.sizes[view.leaves]]
    return [Texts("Cluster", list(view.names.values())), Texts("Cells", counts, ha="right")]


def size_bars(view: TreeView, clusters: Coloring, length: float = 1) -> Bars:
    """Each leaf's size, in its own colour."""
    shares = view.sizes[view.leaves] / view.sizes[view.leaves].max()
    return Bars("", [[(0.0, share, color)] for share, color in zip(shares, clusters.colors, strict=True)], length)


def composition(view: TreeView, coloring: Coloring) -> dict[int, Parts]:
    """Each node's visible shares in the order of the categories, and the rest as one grey part."""
    colors = coloring.palette
    discs = {}
    for node, shares in view.shares(coloring).items():
        is_seen = shares >= _MIN_SHARE
        sizes = np.trim_zeros(np.append(shares[is_seen], shares[~is_seen].sum()))
        discs[node] = list(zip(sizes.cumsum() - sizes, sizes, [*colors[is_seen], MISSING_COLOR], strict=False))
    return discs


def _composition_columns(view: TreeView, coloring: Coloring, discs: dict[int, Parts]) -> list[Column]:
    labels = coloring.labels
    if coloring.of_nodes:
        return [Texts(one_line(coloring.name), list(map(one_line, labels[coloring.values[view.leaves]])))]
    if coloring.name == view.stored.column:
        return [size_bars(view, coloring)]
    shares = view.shares(coloring)
    notes = [f"{one_line(labels[shares[leaf].argmax()])} ({shares[leaf].max():.0%})" for leaf in view.names]
    return [Bars("Composition", [discs[leaf] for leaf in view.names]), Texts("Most common", notes)]


def mean_columns(view: TreeView, coloring: Coloring) -> tuple[ScalarMappable, dict[int, Parts], Bars, Texts]:
    """The colour scale of the nodes' means, their discs, and the leaves' means as bars and as text."""
    means = view.means(coloring)
    known = [leaf for leaf in view.names if np.isfinite(means[leaf])]
    drawn = means[list(view.children)]
    scale = coloring.scale(drawn[np.isfinite(drawn)])
    scale.cmap = scale.cmap.with_extremes(bad=MISSING_COLOR)
    discs = {node: [(0.0, 1.0, scale.to_rgba(means[node]))] for node in view.children}
    # Bars start at zero, so negative means run to the left of it.
    low, high = means[known].min(initial=0), means[known].max(initial=0)
    starts, shares = np.array([means.clip(max=0) - low, np.abs(means)]) / ((high - low) or 1)
    bars = [[(starts[leaf], shares[leaf], discs[leaf][0][2])] if leaf in known else [] for leaf in view.names]
    digits = 2 if coloring.diverging else int(np.clip(2 - np.floor(np.log10(max(-low, high) or 1)), 0, 8))
    notes = [f"{means[leaf]:z,.{digits}f}" if leaf in known else "NA" for leaf in view.names]
    title = one_line(coloring.name) if coloring.of_nodes else "log2 FC" if coloring.diverging else "Mean"
    return scale, discs, Bars("", bars), Texts(title, notes)


def _caption(view: TreeView, *, has_markers: bool) -> list[str]:
    lines = [f"Area: number of cells ({view.sizes[view.root]:,} at the root)."]
    if view.support:
        lines[0] += f" At forks: support, dashed below {WEAK_SUPPORT}."
    if view.marked:
        n_shown = sum(node in view.children for node in view.marked)
        part = f" ({n_shown} of {len(view.marked)} are in view)" if n_shown < len(view.marked) else ""
        lines.append(f"Rings: the nodes reported to differ between conditions{part}.")
    if (view.n_clusters[view.leaves] > 1).any():
        lines.append("A row with several clusters represents a whole subtree.")
    if has_markers:
        lines.append("On branches: genes that are higher than in the nearest branches and in the rest.")
    return lines
