"""Neighbour graphs, and their small communities, from which clusters are merged."""

from functools import partial

import numpy as np
from scipy import linalg, sparse

from sctree._stats import group_means, rows_by_group
from sctree.models.tree.config import HDTreeConfig

_ROUNDS = 12


def jaccard_graph(neighbors: np.ndarray) -> sparse.csr_array:
    """Cells × cells, symmetric: links between neighbours, weighted by the Jaccard index of their neighbourhoods."""
    graph = _listed(neighbors).astype(np.float32)
    around = np.sort(np.c_[np.arange(len(neighbors)), neighbors].astype(np.int32))
    around[np.diff(around, prepend=-1) == 0] = -1  # a neighbour that is listed twice counts once
    both = np.sort(np.c_[around[graph.indices], around.repeat(np.diff(graph.indptr), 0)])
    graph.data[:] = ((both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)).sum(1)
    graph = graph.maximum(graph.T)
    graph.data /= 2 * (neighbors.shape[1] + 1) - graph.data
    return graph


def mutual_graph(neighbors: np.ndarray) -> sparse.csr_array:
    """Cells × cells: for each pair of mutual neighbours, the number of mutual neighbours that they share.

    The cells of a diffuse type list those of a dense one as neighbours, but are not listed by them, so this graph
    separates the two.
    """
    listed = _listed(neighbors).astype(np.float32)
    mutual = listed.multiply(listed.T)
    return sparse.csr_array((mutual @ mutual).multiply(mutual))


def _listed(neighbors: np.ndarray) -> sparse.csr_array:
    pairs = (np.arange(len(neighbors)).repeat(neighbors.shape[1]), neighbors.ravel())
    return sparse.csr_array((np.ones(neighbors.size, dtype=bool), pairs), shape=(len(neighbors),) * 2)


def links_between(graph: sparse.csr_array, group: np.ndarray) -> sparse.csr_array:
    """Groups × groups: the total weight of the links between each pair."""
    members = _members(group)
    return sparse.csr_array(members.T @ (graph @ members))


def small_communities(graph: sparse.csr_array, rng: np.random.Generator, resolution: float) -> np.ndarray:
    """Each cell's community, numbered from 0, by the Louvain method (Blondel et al. 2008)."""
    move = partial(move_nodes, rng=rng, resolution=resolution)
    group = move(graph, np.arange(graph.shape[0]))
    while (joined := move(links_between(graph, group), np.arange(group.max() + 1))).max() < group.max():
        group = joined[group]
    return move(graph, group)


def move_nodes(graph: sparse.csr_array, group: np.ndarray, rng: np.random.Generator, resolution: float) -> np.ndarray:
    """Move nodes to the group that raises modularity most. A random half moves at once, since all would only swap."""
    degree = graph.sum(1)
    # A trace of a self-link keeps a node's own group among its choices, and breaks ties in its favour.
    graph = sparse.csr_array(graph - sparse.diags_array(graph.diagonal()) + sparse.diags_array(1e-6 * degree))
    expected = resolution * degree / degree.sum()
    for _ in range(_ROUNDS):
        links = graph @ _members(group)
        node = np.arange(len(group)).repeat(np.diff(links.indptr))
        volume = np.bincount(group, degree)[links.indices] - degree[node] * (links.indices == group[node])
        gain = links.data - expected[node] * volume
        is_best = gain == np.maximum.reduceat(gain, links.indptr[:-1])[node]
        best = group.copy()
        best[node[is_best]] = links.indices[is_best]
        if (best != group).sum() <= len(group) // 200:
            break
        group = np.where(rng.random(len(group)) < 0.5, best, group)
    return np.unique(group, return_inverse=True)[1]


def redrawn_borders(cluster: np.ndarray, points: np.ndarray, neighbors: np.ndarray, config: HDTreeConfig) -> np.ndarray:
    """The clusters after each cell has repeatedly joined the likeliest among its neighbours' and its own.

    Borders on a graph follow the noise in single neighbours, whereas the likelihood comes from whole clusters.
    """
    near = np.c_[np.arange(len(cluster)), neighbors]
    points = points.astype(np.float64)
    for _ in range(config.border_rounds):
        likelihood = _log_likelihood(cluster, points, config.min_elongation)
        best = np.take_along_axis(likelihood, cluster[near], 1).argmax(1)
        cluster = np.unique(cluster[near[np.arange(len(near)), best]], return_inverse=True)[1]
    return cluster


def _log_likelihood(cluster: np.ndarray, points: np.ndarray, min_elongation: float) -> np.ndarray:
    """Cells × clusters: the log-likelihood under normal clusters that share one covariance, up to a term for each cell.

    A cluster whose largest variance is at least `min_elongation` times its second largest is a branch. Its variance
    along that axis is the shared one times that ratio.
    """
    means = group_means(cluster, points)
    residuals = points - means[cluster]
    pooled = residuals.T @ residuals / len(points)
    pooled += 1e-6 * (pooled.diagonal().mean() + 1e-30) * np.eye(len(pooled))
    weights = np.linalg.solve(pooled, means.T)
    likelihood = points @ weights - (means * weights.T).sum(1) / 2 + np.log(np.bincount(cluster))
    for own, rows in rows_by_group(cluster).items():
        if len(rows) <= len(pooled):  # one stray cell would make so few look elongated
            continue
        variances, axes = linalg.eigh(residuals[rows].T @ residuals[rows] / len(rows), pooled)
        largest = np.maximum(variances[-2:], 1)
        if (elongation := largest[-1] / largest[0]) >= min_elongation:
            along = points @ axes[:, -1] - means[own] @ axes[:, -1]
            likelihood[:, own] += (along**2 * (1 - 1 / elongation) - np.log(elongation)) / 2
    return likelihood


def _members(group: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(group), dtype=np.float32), group, np.arange(len(group) + 1)))
