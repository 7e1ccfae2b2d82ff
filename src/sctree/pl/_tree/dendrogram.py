"""The tree as the first column of a table, laid out in inches so that nothing overlaps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.path import Path

from sctree.pl._table import GAP, SMALL_FONT, Column, Parts, Table
from sctree.pl._text import text_width
from sctree.pl._tree.view import TreeView

_ROW = (0.155, 0.42)  # the minimum and maximum height of a cluster's row
_COMPACT_ROW = (0.125, 0.2)
_ROW_WITH_GENES = 0.26
_GENE_LINE = 0.12
_USUAL_HEIGHT = 3.6
_RADIUS = (0.022, 0.24)
_MIN_WIDTH = 1.8
_COLOR = "0.25"
_RING = 0.022  # from a disc to the ring that marks it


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
