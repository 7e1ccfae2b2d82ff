"""Which nodes border one another among the cells, wherever they lie in the tree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sctree.models.tree.stored import StoredTree, read_links
from sctree.models.tree.topology import Tree


@dataclass(frozen=True)
class Links:
    """The `count` of neighbour links between the leaves `source` and `target`, each pair once."""

    tree: Tree
    source: np.ndarray
    target: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, stored: StoredTree) -> Links:
        """The links among the cells that trained a stored tree."""
        pairs = sparse.triu(read_links(stored), format="coo")
        return cls(stored.tree, pairs.row, pairs.col, pairs.data)

    @cached_property
    def leaving(self) -> np.ndarray:
        """For each node, the links between its cells and all others."""
        ancestor = self.source.astype(np.int64)  # becomes the lowest node that holds both ends
        while (too_low := ~self.tree.is_under(self.target.astype(np.int64), ancestor)).any():
            ancestor[too_low] = self.tree.parent[ancestor[too_low]]
        return self.tree.totals(self._at(self.source) + self._at(self.target) - 2 * self._at(ancestor))

    def share_into(self, region: np.ndarray) -> np.ndarray:
        """For each node apart from the marked leaves, the share of its leaving links that end in them."""
        ends = self._at(self.source, region[self.target]) + self._at(self.target, region[self.source])
        return self.tree.totals(ends) / np.maximum(self.leaving, 1)

    def _at(self, nodes: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
        return np.bincount(nodes, self.count * counted, len(self.tree))
