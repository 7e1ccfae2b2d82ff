"""Weighted graphs from lists of neighbours: with lengths for shortest paths, or with UMAP's connectivities."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from sctree._input.blocks import spread_rows
from sctree._stats import neighbor_matrix, slices
from sctree.models.poincare.geometry import SAMPLE_SIZE

_BISECTIONS = 20


def connected_graph(points: np.ndarray, neighbors: np.ndarray) -> sparse.csr_array:
    """The symmetric graph of these neighbour lists, its components joined at their closest cells."""
    graph = _edges(points, np.repeat(np.arange(len(points)), neighbors.shape[1]), neighbors.ravel())
    while True:  # Borůvka's algorithm: each round at least halves the components beside the largest
        n_components, component = connected_components(graph, directed=False)
        if n_components == 1:
            return graph
        smaller = np.argsort(np.bincount(component), kind="stable")[:-1]
        pairs = np.array([_closest_pair(points, component == part) for part in smaller])
        graph = graph.maximum(_edges(points, pairs[:, 0], pairs[:, 1]))


def _edges(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> sparse.csr_array:
    """These edges in both directions, weighted by their lengths. One that is listed twice counts once."""
    listed = (np.ones(len(start)), (start.astype(np.int32), end.astype(np.int32)))
    graph = sparse.csr_array(listed, shape=(len(points), len(points)))
    start = np.repeat(np.arange(len(points)), np.diff(graph.indptr))
    for part in slices(graph.nnz, points.shape[1]):
        gap = np.subtract(points[start[part]], points[graph.indices[part]], dtype=np.float64)
        # A sparse matrix would drop an edge of length zero, as between duplicate cells.
        graph.data[part] = np.maximum(np.sqrt(np.einsum("ij,ij->i", gap, gap)), 1e-12)
    return graph.maximum(graph.T)


def _closest_pair(points: np.ndarray, is_inside: np.ndarray) -> tuple[int, int]:
    """The closest pair of a cell inside and a cell outside, among a sample of each."""
    from sklearn.metrics import pairwise_distances_argmin_min

    inside = np.flatnonzero(is_inside)[spread_rows(is_inside.sum(), SAMPLE_SIZE)]
    outside = np.flatnonzero(~is_inside)[spread_rows((~is_inside).sum(), SAMPLE_SIZE)]
    nearest, gap = pairwise_distances_argmin_min(points[inside], points[outside])
    return inside[gap.argmin()], outside[nearest[gap.argmin()]]


def path_lengths(graph: sparse.csr_array, sources: np.ndarray, n_targets: int, dtype: type = np.float64) -> np.ndarray:
    """Shortest paths on a symmetric graph, as its first `n_targets` cells × `sources`."""
    lengths: np.ndarray = np.empty((n_targets, len(sources)), dtype)
    for part in slices(len(sources), graph.shape[0]):
        lengths[:, part] = dijkstra(graph, indices=sources[part])[:, :n_targets].T
    return lengths


def connectivities(distances: np.ndarray, neighbors: np.ndarray) -> sparse.csr_matrix:
    """Symmetric weights in (0, 1] from sorted lists of each cell's neighbours other than itself.

    A cell's weights fall off exponentially beyond its nearest distinct neighbour, at the rate that makes them add up
    to the binary logarithm of the neighbourhood's size. The two directions of an edge are joined as a fuzzy union.
    """
    nearest = np.where(distances > 0, distances, np.inf).min(1, keepdims=True)
    scale = np.maximum(distances.mean(1, keepdims=True), 1e-30)
    beyond = (np.maximum(distances - nearest, 0) / scale).astype(np.float32)
    low = np.full((len(beyond), 1), 1e-3, dtype=np.float32)
    high = np.full_like(low, 1e3)
    for _ in range(_BISECTIONS):
        width = np.sqrt(low * high)
        weights = np.exp(-beyond / width)
        too_wide = weights.sum(1, keepdims=True) > np.log2(beyond.shape[1] + 1)
        low = np.where(too_wide, low, width)
        high = np.where(too_wide, width, high)
    one_way = neighbor_matrix(weights, neighbors)
    return sparse.csr_matrix(one_way + one_way.T - one_way.multiply(one_way.T)).minimum(1)
