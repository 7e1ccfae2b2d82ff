"""What both drawings of the tree show: its nodes, and what a column or a gene is like in each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sctree.models.tree.stored import StoredTree
from sctree.pl._canvas import Coloring
from sctree.pl._text import one_line

WEAK_SUPPORT = 0.6  # cuts through a single cloud of cells stay below this
BRANCH_COLOR = "0.25"


@dataclass(frozen=True)
class TreeView:
    """The part of a stored tree that is drawn: from the root to the clusters that hold cells."""

    stored: StoredTree
    with_support: bool
    with_numbers: bool

    @cached_property
    def sizes(self) -> np.ndarray:
        """The cells in each node of the whole tree."""
        return self.stored.sizes

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The drawn children of each drawn node, parents first."""
        children: dict[int, list[int]] = {}
        for node in map(int, self.stored.shown()):
            children[node] = []
            if node:
                children[int(self.stored.tree.parent[node])].append(node)
        return children

    @cached_property
    def names(self) -> dict[int, str]:
        """Each drawn leaf's cluster, from the first to the last."""
        names = dict(zip(self.stored.cut.nodes, self.stored.cut.names, strict=True))
        return {node: one_line(names[node]) for node, below in self.children.items() if not below}

    @cached_property
    def support(self) -> dict[int, float]:
        """The support of each drawn fork."""
        scores = self.stored.support
        if scores is None or not self.with_support:
            return {}
        return {node: float(scores[below[0] // 2]) for node, below in self.children.items() if len(below) == 2}

    def fork_label(self, node: int) -> str:
        """An inner node's number and support, as far as they are shown."""
        number = [f"#{node}"] if self.with_numbers and self.children[node] else []
        return ": ".join(number + ([f"{self.support[node]:.2f}"] if node in self.support else []))

    def line_style(self, node: int) -> str | tuple[int, tuple[float, float]]:
        """The style of the branches that leave a node."""
        return (0, (2.2, 1.6)) if self.support.get(node, 1) < WEAK_SUPPORT else "solid"

    def composition(self, coloring: Coloring) -> np.ndarray:
        """Nodes × categories, and a last column for missing values: each category's share of the node's cells."""
        tree = self.stored.tree
        counts = np.zeros((len(tree), len(coloring.categories or []) + 1))
        if len(self.stored.leaf):
            np.add.at(counts, (self.stored.leaf, coloring.values), 1)
        else:  # a reference without cells still knows the sizes of its clusters
            counts[self.stored.cut.nodes, coloring.values] = self.sizes[self.stored.cut.nodes]
        return tree.totals(counts) / np.maximum(self.sizes, 1)[:, None]

    def means(self, coloring: Coloring) -> np.ndarray:
        """The mean of the known values in each node; NaN if there are none."""
        known = np.isfinite(coloring.values)
        return self.stored.tree.means(self.stored.leaf[known], coloring.values[known, None])[:, 0]
