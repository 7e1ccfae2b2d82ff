"""The nodes of a tree that are drawn, with their labels and colourings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._columns import as_groups, is_numeric
from sctree._stats import cross_counts
from sctree._store.colors import tree_colors
from sctree.models.tree.stored import StoredTree
from sctree.pl._coloring import Coloring, distinct_colors, read_coloring, read_groups, with_distinct_colors
from sctree.pl._text import one_line

WEAK_SUPPORT = 0.6  # splits of a single population have less support than this


class TreeView:
    """The part of a stored tree that is drawn: from the root, or from `node`, to the clusters that hold cells.

    A `node` within a cluster is drawn down to the tree's own leaves. With `max_leaves`, only the first splits are
    made, and each subtree that is left is folded into one leaf. The splits that lead to `marked` nodes come first,
    also within clusters.
    """

    def __init__(
        self,
        stored: StoredTree,
        node: str | int | None = None,
        max_leaves: int | None = None,
        *,
        with_support: bool = False,
        with_numbers: bool = False,
        marked: Sequence[int] = (),
    ) -> None:
        tree = stored.tree
        self.stored = stored
        self.with_numbers = with_numbers
        self.marked = marked
        self.sizes = stored.sizes  # this and the next are for each node of the whole tree
        self.n_clusters = tree.totals(1 * (tree.mask(stored.cut.nodes) & (self.sizes > 0)))
        parts = np.array([0]) if node is None else stored.nodes_of(node)
        self.root = int(reduce(tree.common_ancestor, parts[:, None])[0])
        if not self.sizes[self.root]:
            raise ValueError(f"None of these cells lies in the node {node or 0!r}.")
        self.children = self._children(max_leaves, opens_cluster=node is not None)
        self.leaves = np.array([own for own, below in self.children.items() if not below])
        self.row = tree.cluster_of(self.leaves)[stored.leaf]  # of each cell among the leaves; -1 outside them
        self._given = {own: one_line(name) for own, name in stored.names.items() if own in self.children}
        self.short_names = {leaf: self._given.get(leaf, f"#{leaf}") for leaf in self.leaves.tolist()}
        self.names = self._leaf_labels()
        self.support: dict[int, float] = {}
        if with_support and stored.support is not None:  # edits make forks without any
            forks = {own: stored.support[tree.split_of[own]] for own, below in self.children.items() if len(below) == 2}
            self.support = {own: score for own, score in forks.items() if np.isfinite(score)}

    def _children(self, max_leaves: int | None, *, opens_cluster: bool) -> dict[int, list[int]]:
        """The drawn children of each drawn node, from left to right and parents first."""
        tree = self.stored.tree
        divisible = (self.n_clusters > 0) & ~tree.mask(self.stored.cut.nodes)
        if opens_cluster and not divisible[self.root]:
            divisible = tree.children[:, 0] >= 0
        leads_to_mark = tree.totals(tree.mask(tree.parent[list(self.marked)]))
        children: dict[int, list[int]] = {self.root: []}
        n_leaves = 1
        for node in sorted(tree.splits.tolist(), key=lambda node: not leads_to_mark[node]):
            below = [int(child) for child in tree.children[node] if self.sizes[child]]
            has_room = len(below) < 2 or n_leaves != max_leaves
            if node in children and (divisible[node] or leads_to_mark[node]) and has_room:
                children |= {node: below} | {child: [] for child in below}
                n_leaves += len(below) - 1
        return {node: children[node] for node in tree.in_order(list(children)).tolist()}

    def _leaf_labels(self) -> dict[int, str]:
        cut = self.stored.cut
        names = dict(self.short_names)
        for node, position in zip(names, self.stored.tree.cluster_of(cut.nodes)[self.leaves], strict=True):
            if node not in self._given and position >= 0 and self.n_clusters[self.root] > 1:
                names[node] += f" in {one_line(cut.names[position], 30)}"
            if self.n_clusters[node] > 1:
                names[node] += f" ({self.n_clusters[node]:,} clusters)"
        return names

    def fork_label(self, node: int) -> str:
        """An inner node's name, number and support, as far as they are shown."""
        if not self.children[node]:
            return ""
        number = f"#{node}" if self.with_numbers or (node in self.marked and node not in self._given) else ""
        name = self._given.get(node, "")
        title = number if number == f"#{name}" else f"{name} {number}".strip()
        support = f"{self.support[node]:.2f}" if node in self.support else ""
        return ": ".join(filter(None, [title, support]))

    def line_style(self, node: int) -> str | tuple[int, tuple[float, float]]:
        """The style of the branches that leave a node."""
        return (0, (2.2, 1.6)) if self.support.get(node, 1) < WEAK_SUPPORT else "solid"

    def shares(self, coloring: Coloring) -> dict[int, np.ndarray]:
        """Each category's share of each drawn node's cells; the last share is that of missing values."""
        n_codes = len(coloring.labels)
        if coloring.of_nodes:
            return {node: 1.0 * (np.arange(n_codes) == coloring.values[node] % n_codes) for node in self.children}
        inside = self.row >= 0
        counts = cross_counts(self.row[inside], coloring.values[inside] % n_codes, (len(self.leaves), n_codes))
        if coloring.name == self.stored.column:  # also for a reference without cells
            counts = np.eye(len(self.leaves), n_codes) * self.sizes[self.leaves, None]
        totals = dict(zip(self.names, counts, strict=True))
        for node, below in reversed(self.children.items()):
            if below:
                totals[node] = sum(totals[child] for child in below)
        return {node: total / self.sizes[node] for node, total in totals.items()}

    def means(self, coloring: Coloring) -> np.ndarray:
        """The mean of the known values in each node of the whole tree; NaN if there are none."""
        if coloring.of_nodes:
            return np.where(coloring.is_missing, np.nan, coloring.values)
        known = np.isfinite(coloring.values) & ~self.stored.is_dropped
        return self.stored.tree.means(self.stored.leaf[known], coloring.values[known, None])[:, 0]


def tree_coloring(adata: AnnData, view: TreeView, name: str, **gene_options: Any) -> Coloring:
    """A column or a gene in the drawn cells. The cut's own column has a category for each drawn leaf."""
    stored = view.stored
    if name != stored.column:
        coloring = read_coloring(adata, name, **gene_options)
        inside = view.row >= 0
        values = np.where(inside, coloring.values, coloring.values[inside][0])  # others add nothing to the legend
        return with_distinct_colors(replace(coloring, values=values))
    color_of = dict(zip(stored.cut.categories, adata.uns.get(f"{name}_colors", []), strict=False))
    if adata.n_obs and name in adata.obs.columns:
        color_of = read_groups(adata, name).color_of
    clusters = stored.cut.named
    colors = [color_of.get(clusters.get(leaf, ""), "") for leaf in view.names]
    if not all(colors) or len(set(colors)) == 1 < len(colors):  # scanpy makes very many categories grey
        colors = tree_colors(stored.tree.parent, view.leaves)
    return Coloring(name, view.row, list(view.names.values()), colors, has_legend=False)  # leaves have labels


def node_coloring(view: TreeView, values: Mapping[Any, Any] | pd.Series) -> Coloring:
    """Users' numbers or categories for some nodes, which they give by number or by name."""
    if not isinstance(values, Mapping | pd.Series):
        raise TypeError(f"`values` must be a dict or a Series indexed by node, not {type(values).__name__}.")
    given = (values if isinstance(values, pd.Series) else pd.Series(dict(values))).dropna().infer_objects()
    if given.index.has_duplicates:
        raise ValueError(f"`values` has several values for the node {given.index[given.index.duplicated()][0]!r}.")
    row = np.full(len(view.stored.tree), -1)
    for number, node in enumerate(given.index):
        row[view.stored.nodes_of(node)] = number
    if (row[list(view.children)] < 0).all():
        raise ValueError("`values` has no value for any of the nodes that are drawn.")
    name = "Value" if given.name is None else str(given.name)
    if is_numeric(given):
        return Coloring(name, np.append(given.to_numpy(dtype=float), np.nan)[row], of_nodes=True)
    groups = as_groups(given)
    categories = list(map(str, groups.categories))
    # Nodes that are not drawn add nothing to the legend.
    codes = np.append(groups.codes, -1)[np.where(view.stored.tree.mask(list(view.children)), row, row[view.root])]
    return Coloring(name, codes, categories, distinct_colors(len(categories)), of_nodes=True)


def on_cells(view: TreeView, coloring: Coloring) -> Coloring:
    """The coloring of the drawn cells. Of values for nodes, a cell takes that of its lowest drawn node that has one."""
    rows = view.row[view.row >= 0]
    if not coloring.of_nodes:
        return replace(coloring, values=coloring.values[view.row >= 0])
    values = coloring.values.copy()
    is_missing = coloring.is_missing
    for node, below in view.children.items():
        values[[child for child in below if is_missing[child]]] = values[node]
    return replace(coloring, values=values[view.leaves[rows]], of_nodes=False)
