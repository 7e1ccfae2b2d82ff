"""Distances along the data: shortest paths on a neighbour graph."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

_SHORTEST_EDGE = 1e-12  # a sparse matrix would drop the edge between duplicate cells


def connected_graph(points: np.ndarray, distances: np.ndarray, neighbors: np.ndarray) -> sparse.csr_array:
    """The symmetric graph of these neighbour lists, its components joined at their closest cells."""
    from sklearn.metrics import pairwise_distances_argmin_min

    n_cells = len(points)

    def edges(start: np.ndarray, end: np.ndarray, length: np.ndarray) -> sparse.csr_array:
        weights = np.maximum(length.astype(np.float64), _SHORTEST_EDGE)
        one_way = sparse.csr_array((weights, (start.astype(np.int32), end.astype(np.int32))), shape=(n_cells, n_cells))
        return one_way.maximum(one_way.T)

    graph = edges(np.repeat(np.arange(n_cells), neighbors.shape[1]), neighbors.ravel(), distances.ravel())
    while True:  # Borůvka's algorithm: each round at least halves the components beside the largest
        n_components, component = connected_components(graph, directed=False)
        if n_components == 1:
            return graph
        bridges = []
        for number in np.argsort(np.bincount(component), kind="stable")[:-1]:
            inside, outside = np.flatnonzero(component == number), np.flatnonzero(component != number)
            nearest, gap = pairwise_distances_argmin_min(points[inside], points[outside])
            bridges.append((inside[gap.argmin()], outside[nearest[gap.argmin()]], gap.min()))
        graph = graph.maximum(edges(*map(np.array, zip(*bridges, strict=True))))


def path_lengths(graph: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Shortest paths on a symmetric graph, as sources × cells."""
    return dijkstra(graph, directed=True, indices=sources)
