"""Shortest paths through a fitted tree: between linked leaves, or in the HDTree paper's graph of codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from sctree.models.tree.stored import tree_of
from sctree.models.tree.topology import Tree

EPSILON = 1e-6  # scipy treats an edge of length 0 as no edge
PAPER_NEIGHBORS = 3
PAPER_PENALTY = 10.0
_MOST_LEAVES = 400  # a larger tree is cut to this many, since the time grows with their cube
_WEAK_SHARE = 0.02  # of the links on either side; an edge with this share costs twice as much
_PRIOR_LINKS = 0.1  # of the median leaf's, added to each leaf's so that small ones do not stand out


def shortest_paths(costs: Any, sources: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each node's cost from the nearest source, and the node before it on that path (negative if there is none)."""
    total, before, _ = dijkstra(sparse.csr_matrix(costs), indices=sources, min_only=True, return_predecessors=True)
    return total, before


def backtrack(end: int, before: np.ndarray) -> list[int]:
    """The nodes from a source to `end`."""
    path = [int(end)]
    while before[path[-1]] >= 0:
        path.append(int(before[path[-1]]))
    return path[::-1]


def core_of(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Marks the places in which a group of cells has at least half its highest share. `sizes` counts all cells."""
    share = counts / (sizes + 2)  # Laplace's denominator, so that one mislabelled cell does not decide
    return share >= share.max() / 2


def linked_path(entry: Mapping[str, Any], start: int, end: int) -> tuple[list[int], bool]:
    """The leaves from `start` to `end` whose cells are neighbours, and whether the path had to cross a gap."""
    tree = tree_of(entry)
    nodes = tree.leaves if len(tree.leaves) <= _MOST_LEAVES else np.sort(tree.cut(_MOST_LEAVES))
    place = tree.cluster_of(nodes)
    source, target, count = (entry["links"][name] for name in ("source", "target", "count"))
    links = np.zeros((len(nodes), len(nodes)))
    # Links within a leaf are listed once and already count both their ends.
    np.add.at(links, (place[source], place[target]), count / np.where(source == target, 2, 1))
    links += links.T
    centroids = entry["nodes"]["centroid"][nodes]
    distances = cdist(centroids, centroids) + EPSILON
    part = connected_components(links > 0)[1]
    bridges = minimum_spanning_tree(np.where(part[:, None] == part, 1, 2 + distances)).toarray() > 1
    links += bridges | bridges.T
    path = backtrack(place[end], shortest_paths(_link_costs(links, distances), [place[start]])[1])
    return [start] if start == end else [start, *nodes[path[1:-1]], end], part[path[0]] != part[path[-1]]


def _link_costs(links: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Short steps through dense regions cost less than weak shortcuts."""
    volume = links.sum(1).clip(1)
    between = links - np.diag(links.diagonal())
    walk = links / volume[:, None]
    # Distances alone are noisy, so the difference between the leaves' neighbourhoods counts too.
    around = walk @ walk / np.sqrt(volume + _PRIOR_LINKS * np.median(volume))
    parts = (distances, cdist(around, around) + EPSILON)
    squared = sum(np.square(part / np.average(part, weights=between + EPSILON**2)) for part in parts)
    weakness = _WEAK_SHARE * np.sqrt(np.outer(volume, volume)) / between.clip(EPSILON)
    return (between > 0) * (squared * (1 + weakness) + EPSILON)


def paper_costs(tree: Tree, codes: np.ndarray) -> sparse.csr_matrix:
    """Nodes × nodes: the costs of the tree's edges, and of those between the nearest codes within each level.

    A leaf that ends above the deepest level also counts as a node of every level below it.
    """
    depth = tree.depth
    child = tree.nodes[1:]
    pairs = [np.c_[child, tree.parent[child]]]
    for level in range(1, depth.max() + 1):
        nodes = np.union1d(np.flatnonzero(depth == level), tree.leaves[depth[tree.leaves] < level])
        nearest = KDTree(codes[nodes]).query(codes[nodes], min(PAPER_NEIGHBORS + 1, len(nodes)))[1]
        pairs.append(np.c_[nodes.repeat(nearest.shape[1]), nodes[nearest].ravel()])
    edges = np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)
    low, high = edges[edges[:, 0] != edges[:, 1]].T
    is_branch = (tree.parent[high] == low) | (tree.parent[low] == high)
    penalty = np.where(is_branch, PAPER_PENALTY ** (depth.max() - np.maximum(depth[low], depth[high])), 0)
    cost = np.linalg.norm(codes[low] - codes[high], axis=1) + EPSILON + penalty
    costs = sparse.csr_matrix((cost, (low, high)), shape=(len(tree), len(tree)))
    return costs + costs.T


def paper_paths(tree: Tree, codes: np.ndarray, starts: Any, ends: Any) -> list[tuple[list[int], np.ndarray]]:
    """For each pair of a start and an end, the nodes between them and their distances from the start.

    The penalties choose the paths but add no distance.
    """
    costs = paper_costs(tree, codes)
    before = {start: shortest_paths(costs, [start])[1] for start in np.unique(starts)}
    paths = [backtrack(end, before[start]) for start, end in zip(starts, ends, strict=True)]
    return [(path, np.r_[0, np.linalg.norm(np.diff(codes[path], axis=0), axis=1).cumsum()]) for path in paths]
