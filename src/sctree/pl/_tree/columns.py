"""Summarises a coloring in each node of the drawn tree, as discs and as columns beside the leaves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.cm import ScalarMappable

from sctree.pl._canvas import legend_entries
from sctree.pl._coloring import MISSING_COLOR, Coloring
from sctree.pl._table import Bars, Column, Parts, Table, Texts
from sctree.pl._text import one_line
from sctree.pl._tree.dendrogram import Dendrogram
from sctree.pl._tree.view import WEAK_SUPPORT, TreeView

_MIN_SHARE = 0.002  # of a disc or a bar; less than a printed dot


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
