"""Reads stored lineages, and finds paths between the nodes of a stored tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from .._arguments import check_present
from . import store
from .trees import read_links, read_tree

if TYPE_CHECKING:
    from anndata import AnnData

TOOL = "tl.lineage"
Centre = Callable[[np.ndarray], np.ndarray]


def lineage_nodes(adata: AnnData, key: str, name: str) -> np.ndarray:
    """The tree's nodes along one lineage, from its root to its end. Needs no cells."""
    lineages = store.read(adata, key, TOOL)["lineages"]
    names = [str(known) for known in lineages["name"]]
    check_present(str(name), names, f"the lineages in adata.uns[{key!r}]")
    path = np.asarray(lineages["path"][names.index(str(name))], dtype=np.int64)
    return path[path >= 0]


def lineage_curves(
    adata: AnnData, key: str, points: np.ndarray, *, centre: Centre | None = None
) -> dict[str, np.ndarray]:
    """For each lineage, its course through the embedding `points`, as positions from the root on.

    `centre` turns a group of points into one position; by default it is their mean.
    """
    entry = store.read(adata, key, TOOL)
    stored, centre = read_tree(adata, entry["depends_on"], follow_obs=False), centre or (lambda group: group.mean(0))
    curves = {}
    for name in map(str, entry["lineages"]["name"]):
        groups = (points[stored.tree.under[stored.leaf, node]] for node in lineage_nodes(adata, key, name))
        curves[name] = np.array([centre(group) for group in groups if len(group)]).reshape(-1, points.shape[1])
    return curves


def path_between(
    adata: AnnData,
    start_nodes: Sequence[int] | np.ndarray,
    end_nodes: Sequence[int] | np.ndarray,
    *,
    tree_key: str = "hdtree",
) -> np.ndarray:
    """The shortest path of leaves from the middle of `start_nodes` to the middle of `end_nodes`. Needs no cells."""
    stored = read_tree(adata, tree_key, follow_obs=False)
    leaves = stored.tree.leaves
    positions = stored.entry["nodes"]["centroid"][leaves]
    distance = cdist(positions, positions)
    cost = np.where(read_links(stored)[np.ix_(leaves, leaves)] > 0, distance, 1e3 * distance**2)
    inside = [np.flatnonzero(stored.tree.under[leaves][:, nodes].any(1)) for nodes in (start_nodes, end_nodes)]
    start, end = (rows[distance[np.ix_(rows, rows)].sum(1).argmin()] for rows in inside)
    before, path = dijkstra(cost, indices=start, return_predecessors=True)[1], [end]
    while before[path[-1]] >= 0:
        path.append(before[path[-1]])
    return leaves[path[::-1]]
