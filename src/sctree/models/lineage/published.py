"""The graph of codes from the HDTree paper (section 3.4), and the paths and times that it gives."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sctree.models.lineage.graph import TINY, backtrack, shortest_paths
from sctree.models.tree.topology import Tree

PAPER_NEIGHBORS = 3
PAPER_PENALTY = 10.0


def paper_costs(tree: Tree, codes: np.ndarray) -> sparse.csr_matrix:
    """Nodes × nodes: the costs of the tree's edges, and of those between the nearest codes within each level.

    A leaf that ends above the deepest level stands in every level below it too.
    """
    codes = np.asarray(codes, dtype=np.float64)
    depth = tree.depth
    child = np.arange(1, len(tree))
    pairs = [np.c_[child, tree.parent[child]]]
    for level in range(1, depth.max() + 1):
        nodes = np.union1d(np.flatnonzero(depth == level), tree.leaves[depth[tree.leaves] < level])
        nearest = KDTree(codes[nodes]).query(codes[nodes], min(PAPER_NEIGHBORS + 1, len(nodes)))[1]
        pairs.append(np.c_[nodes.repeat(nearest.shape[1]), nodes[nearest].ravel()])
    edges = np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)
    low, high = edges[edges[:, 0] != edges[:, 1]].T
    penalty = np.where(tree.parent[high] == low, PAPER_PENALTY ** (depth.max() - depth[high]), 0)
    cost = np.linalg.norm(codes[low] - codes[high], axis=1) + TINY + penalty
    costs = sparse.csr_matrix((cost, (low, high)), shape=(len(tree), len(tree)))
    return costs + costs.T


def published_paths(
    tree: Tree, codes: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The nodes from each source to its target, and their times. Penalties choose the paths but add no time."""
    costs = paper_costs(tree, codes)
    before = {source: shortest_paths(costs, [source])[1] for source in np.unique(sources)}
    paths = [np.array(backtrack(target, before[source])) for source, target in zip(sources, targets, strict=True)]
    steps = [np.linalg.norm(np.diff(codes[path].astype(np.float64), axis=0), axis=1) for path in paths]
    return paths, [np.r_[0, own.cumsum()] for own in steps]
