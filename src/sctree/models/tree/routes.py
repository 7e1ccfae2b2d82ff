"""From the fitted trees that route cells to the tree that the user has edited.

Edits never change a fitted tree. The first router is that of the fit, and each node that is clustered anew adds one.
A router's node ``i`` has the number ``start + i``, and the ``target`` of each of its leaves is a leaf of the edited
tree, the ``start`` of a later router, or any other number outside the tree for dropped cells. A query's cell
that the reference does not explain has an empty route, and one of a type that ``tl.extend`` added has only that leaf.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sctree.models.tree.confidence import Routed, confidence
from sctree.models.tree.stored import tree_of
from sctree.models.tree.topology import Tree

_MIXED = -1
_CELLS_PER_BLOCK = 2**15


def routers(entry: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    """The entry of each router, by rising ``start``."""
    if "routers" not in entry:
        return {0: entry}
    return {start: {**entry, **entry["routers"][str(start)]} for start in sorted(map(int, entry["routers"]))}


def targets(entry: Mapping[str, Any]) -> np.ndarray:
    """Where a route that has reached each node leads."""
    return np.asarray(entry["nodes"].get("target", np.arange(len(entry["nodes"]["parent"]))))


def reads_genes(entry: Mapping[str, Any]) -> bool:
    """Whether the encoder's and the refits' components, which are all of one kind, are those of genes."""
    parts = [entry.get("components", {}), *(router["refits"] for router in routers(entry).values())]
    return any(np.any(part.get("are_genes", False)) for part in parts)


@dataclass(frozen=True)
class Routes:
    """The routers' nodes that each cell passed, padded with -1, and the `turns` of those steps."""

    latent: np.ndarray
    nodes: np.ndarray
    turns: np.ndarray | None

    def ends(self, entry: Mapping[str, Any]) -> np.ndarray:
        """The target of each route's last node, which has the highest number; the root if it is empty."""
        return np.append(targets(entry), 0)[self.nodes.max(1).astype(np.int64)]

    def diverted(self, rows: np.ndarray, node: np.ndarray | int, probability: np.ndarray | float = 1) -> Self:
        """The routes after the cells `rows` were sent straight to a `node`, or with -1 to none."""
        nodes = self.nodes.astype(np.int32)
        nodes[rows] = -1
        nodes[rows, 0] = node
        turns = None if self.turns is None else self.turns.copy()
        if turns is not None:
            turns[rows, 0] = probability
        return type(self)(self.latent, nodes, turns)

    def extended(self, rows: np.ndarray, start: int, tree: Tree, cells: Routed) -> Self:
        """The routes after the cells `rows` have passed one more router. Their width does not depend on the cells."""
        padding = ((0, 0), (0, tree.paths.shape[1]))
        nodes = np.pad(self.nodes.astype(np.int32), padding, constant_values=-1)
        turns = np.ones(self.nodes.shape, np.float32) if self.turns is None else self.turns
        turns = np.pad(turns, padding, constant_values=1)
        steps = (nodes[rows] >= 0).sum(1, keepdims=True) + np.arange(tree.paths.shape[1])
        paths = tree.paths[cells.leaf].astype(np.int32)
        nodes[rows[:, None], steps] = np.where(paths >= 0, start + paths, -1)
        turns[rows[:, None], steps] = 1 if cells.turns is None else cells.turns
        return type(self)(self.latent, nodes, turns)

    def within(self, start: int, tree: Tree, rows: np.ndarray) -> tuple[np.ndarray, Routed]:
        """Those of the `rows` whose cells passed one router, and their places in it."""
        is_own = (self.nodes[rows] > start) & (self.nodes[rows] < start + len(tree))
        rows, is_own = rows[is_own.any(1)], is_own[is_own.any(1)]
        steps = is_own.argmax(1)[:, None] + np.arange(tree.paths.shape[1])
        leaf = (self.nodes[rows] * is_own).max(1).astype(np.int64) - start
        return rows, Routed(self.latent[rows], leaf, None if self.turns is None else self.turns[rows[:, None], steps])

    def confidence(self, entry: Mapping[str, Any], category: np.ndarray) -> np.ndarray:
        """Each cell's probability of its own cluster. `category` is that of each leaf, from 0."""
        outcome = category.copy()
        total = np.ones(len(self.nodes), dtype=np.float32)
        if "detectors" in entry and self.turns is not None:
            total = np.where(np.isin(self.nodes[:, 0], entry["detectors"]["targets"]), self.turns[:, 0], total)
        for start, router in reversed(routers(entry).items()) if len(total) else ():
            tree = tree_of(router)
            own = outcome[targets(entry)[start : start + len(tree)]]
            for node, (first, second) in zip(tree.splits[::-1].tolist(), tree.pairs[::-1].tolist(), strict=True):
                own[node] = own[first] if own[first] == own[second] else _MIXED
            # For the earlier routers, reaching this one is an outcome of its own, unless it leads to one cluster.
            outcome[start] = outcome.max() + 1 if own[0] == _MIXED else own[0]
            nodes = tree.cut_at(own[tree.splits] == _MIXED)
            for block in np.array_split(np.arange(len(total)), len(total) // _CELLS_PER_BLOCK + 1):
                rows, cells = self.within(start, tree, block)
                total[rows] *= confidence(router, tree, cells, nodes, own[nodes])
        return total
