"""Distances along the data: shortest paths on a neighbour graph."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

_SHORTEST_EDGE = 1e-12  # a sparse matrix would drop the edge between duplicate cells
_VALUES_PER_BLOCK = 2**22
_CELLS_FOR_BRIDGE = 20_000


def connected_graph(points: np.ndarray, neighbors: np.ndarray) -> sparse.csr_array:
    """The symmetric graph of these neighbour lists, its components joined at their closest cells."""
    graph = _edges(points, np.repeat(np.arange(len(points)), neighbors.shape[1]), neighbors.ravel())
    while True:  # Borůvka's algorithm: each round at least halves the components beside the largest
        n_components, component = connected_components(graph, directed=False)
        if n_components == 1:
            return graph
        smaller = np.argsort(np.bincount(component), kind="stable")[:-1]
        bridges = np.array([_bridge(points, component == part) for part in smaller])
        graph = graph.maximum(_edges(points, bridges[:, 0], bridges[:, 1]))


def _edges(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> sparse.csr_array:
    """These edges in both directions, weighted by their lengths. One that is listed twice counts once."""
    listed = (np.ones(len(start)), (start.astype(np.int32), end.astype(np.int32)))
    graph = sparse.csr_array(listed, shape=(len(points), len(points)))
    start = np.repeat(np.arange(len(points)), np.diff(graph.indptr))
    step = _VALUES_PER_BLOCK // points.shape[1] + 1
    for first in range(0, graph.nnz, step):
        part = slice(first, first + step)
        gap = np.subtract(points[start[part]], points[graph.indices[part]], dtype=np.float64)
        graph.data[part] = np.maximum(np.sqrt(np.einsum("ij,ij->i", gap, gap)), _SHORTEST_EDGE)
    return graph.maximum(graph.T)


def _bridge(points: np.ndarray, is_inside: np.ndarray) -> tuple[int, int]:
    """The closest pair of a cell inside and a cell outside, among at most 20,000 of each."""
    from sklearn.metrics import pairwise_distances_argmin_min

    def thinned(rows: np.ndarray) -> np.ndarray:
        return rows[:: math.ceil(len(rows) / _CELLS_FOR_BRIDGE)]

    inside = thinned(np.flatnonzero(is_inside))
    outside = thinned(np.flatnonzero(~is_inside))
    nearest, gap = pairwise_distances_argmin_min(points[inside], points[outside])
    return inside[gap.argmin()], outside[nearest[gap.argmin()]]


def path_lengths(graph: sparse.csr_array, sources: np.ndarray, n_targets: int, dtype: type = np.float64) -> np.ndarray:
    """Shortest paths on a symmetric graph, as its first `n_targets` cells × `sources`."""
    lengths: np.ndarray = np.empty((n_targets, len(sources)), dtype)
    step = _VALUES_PER_BLOCK // graph.shape[0] + 1
    for first in range(0, len(sources), step):
        lengths[:, first : first + step] = dijkstra(graph, indices=sources[first : first + step])[:, :n_targets].T
    return lengths
