"""How much of the data's local and global structure an embedding keeps."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from sctree._arguments import Seed, check_choice, check_integer, public, seed_from
from sctree._train.runtime import start_runtime
from sctree.models.poincare import geometry
from sctree.models.poincare.graphs import connected_graph, path_lengths

_MIN_CELLS = 4
_MAX_CELLS = 10_000  # a dozen square matrices of this size take a few gigabytes
_MAP_NEIGHBORS = 150
_COINCIDENT = 1e-6  # of the largest distance


@public
def embedding_scores(
    points: ArrayLike,
    embedding: ArrayLike,
    *,
    hyperbolic: bool,
    n_neighbors: int | None = 20,
    map_neighbors: int | None = None,
    max_cells: int = 2000,
    rng: Seed = 0,
) -> dict[str, float]:
    """Score any embedding, Euclidean or hyperbolic, against distances along the data.

    Parameters
    ----------
    points
        Cells × features, such as ``adata.obsm["X_pca"]``.
    embedding
        The same cells × the embedding's dimensions.
    hyperbolic
        Whether `embedding` lies in the Poincaré ball, so that its distances are hyperbolic.
    n_neighbors
        Distances in `points` are shortest paths on the graph of this many neighbours, over at most 20,000 cells.
        ``None`` takes straight lines instead.
    map_neighbors
        The number of true neighbours that MAP looks for, among the scored cells. By default 150, or a tenth of the
        scored cells if that is less.
    max_cells
        Larger data are scored on a random sample of this size, up to 10,000. Memory grows with its square.
    {rng}

    Returns
    -------
    A dict of scores. With Q(K) the mean share of a cell's K nearest cells that are also its K nearest in the embedding:

    ``"K_max"``
        The K at which Q(K) is furthest above chance.
    ``"Q_local"``, ``"Q_global"``
        The mean of Q(K) up to and from `K_max` (Lee and Verleysen 2010).
    ``"MAP"``
        The mean average precision with which the embedding retrieves each cell's true neighbours.
    ``"Q_local_chance"``, ``"Q_global_chance"``, ``"MAP_chance"``
        What a random embedding would score, at the same `K_max`.
    ``"Q_local_adjusted"``, ``"Q_global_adjusted"``
        The Q scores rescaled so that chance is 0 and a perfect embedding 1.
    ``"local"``
        The mean of Q(K), so rescaled, over log K. Unlike the Q scores, it compares embeddings whose `K_max` differs.
    ``"global"``
        The rank correlation of all distances.
    ``"D_wc"``, ``"D_99"``, ``"D_median"``
        The worst, 99th-percentile and median distortion of a pair, ``abs((embedded / true) ** 2 - 1)``, with both
        kinds of distance divided by their maxima. Duplicate cells are left out. Only here is lower better.
    ``"n_cells"``
        The number of cells that were scored.

    References
    ----------
    Lee and Verleysen (2010), *Scale-independent quality criteria for dimensionality reduction*.

    {cite_poincare}

    Examples
    --------
    An embedding that keeps all distances:

    >>> points = np.random.default_rng(0).normal(size=(100, 2))
    >>> scores = sctree.metrics.embedding_scores(points, 3 * points, hyperbolic=False, n_neighbors=None)
    >>> round(scores["local"], 3), round(scores["global"], 3)
    (1.0, 1.0)
    """
    check_choice("hyperbolic", hyperbolic, (True, False))
    check_integer("max_cells", max_cells, _MIN_CELLS, _MAX_CELLS)
    check_integer("n_neighbors", n_neighbors, optional=True)
    data = _as_matrix("points", points)
    placed = _as_matrix("embedding", embedding)
    if data.shape[0] != placed.shape[0]:
        raise ValueError(f"`points` has {data.shape[0]} cells, but `embedding` has {placed.shape[0]}.")
    n_cells = min(data.shape[0], max_cells)
    check_integer("map_neighbors", map_neighbors, 1, n_cells - 1, optional=True)
    # In random order, so that ties between distances are broken at random.
    rows = np.random.default_rng(seed_from(rng)).permutation(data.shape[0])[: geometry.SAMPLE_SIZE]
    data = _finite_rows("points", data, rows)
    placed = _finite_rows("embedding", placed, rows)
    if hyperbolic and not geometry.is_inside(placed):
        raise ValueError("`embedding` has points outside the unit ball. If it is Euclidean, pass `hyperbolic=False`.")
    if not np.ptp(data[:n_cells], axis=0).any():
        raise ValueError("All scored cells are identical in `points`, so there is no structure to keep.")

    with start_runtime():
        before = _true_distances(data, n_cells, n_neighbors)
    after = (geometry.pairwise_distances if hyperbolic else cdist)(placed[:n_cells], placed[:n_cells])
    ranks = np.take_along_axis(_nearest_first(after).argsort(1), _nearest_first(before), 1)[:, 1:]
    pairs = ~np.tri(n_cells, dtype=bool)
    return {
        **_coranking_scores(ranks),
        **_average_precision(ranks, map_neighbors or int(np.clip(n_cells // 10, 1, _MAP_NEIGHBORS))),
        **_distance_scores(before[pairs], after[pairs]),
        "n_cells": n_cells,
    }


def _as_matrix(argument: str, values: Any) -> Any:
    if hasattr(values, "obsm"):
        raise TypeError(f"`{argument}` must be an array, such as `adata.obsm['X_pca']`, not an AnnData.")
    matrix = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
    if matrix.ndim != 2 or matrix.shape[0] < _MIN_CELLS or not matrix.shape[1]:
        raise ValueError(
            f"`{argument}` must be cells × features with at least {_MIN_CELLS} cells, but its shape is {matrix.shape}."
        )
    return matrix


def _finite_rows(argument: str, matrix: Any, rows: np.ndarray) -> np.ndarray:
    values = np.asarray(matrix[rows].toarray() if sparse.issparse(matrix) else matrix[rows], dtype=np.float64)
    if len(broken := rows[~np.isfinite(values).all(1)]):
        raise ValueError(f"`{argument}` has NaN or inf in row {broken.min()}.")
    return values


def _true_distances(points: np.ndarray, n_scored: int, n_neighbors: int | None) -> np.ndarray:
    """The distances among the first `n_scored` points."""
    from sklearn.neighbors import NearestNeighbors

    if n_neighbors is None:
        return cdist(points[:n_scored], points[:n_scored])
    search = NearestNeighbors(n_neighbors=min(n_neighbors, len(points) - 1)).fit(points)
    graph = connected_graph(points, search.kneighbors(return_distance=False))
    return path_lengths(graph, np.arange(n_scored), n_scored)


def _nearest_first(distances: np.ndarray) -> np.ndarray:
    """For each cell, itself and then all others by distance."""
    return np.where(np.eye(len(distances), dtype=bool), -1, distances).argsort(1, kind="stable")


def _coranking_scores(ranks: np.ndarray) -> dict[str, float]:
    """``ranks[i, k - 1]`` is the rank in the embedding of the cell that is truly the k-th nearest to cell i."""
    n_cells = len(ranks)
    k = np.arange(1, n_cells)
    kept = np.bincount(np.maximum(ranks, k).ravel())[1:].cumsum() / (k * n_cells)
    chance = k / (n_cells - 1)
    split = int((kept - chance)[:-1].argmax())
    scores: dict[str, float] = {"K_max": split + 1}
    for name, part in (("Q_local", slice(split + 1)), ("Q_global", slice(split, None))):
        score = float(kept[part].mean())
        level = float(chance[part].mean())
        scores |= {name: score, f"{name}_chance": level, f"{name}_adjusted": (score - level) / (1 - level)}
    return scores | {"local": float(np.average((kept - chance)[:-1] / (1 - chance[:-1]), weights=1 / k[:-1]))}


def _average_precision(ranks: np.ndarray, k: int) -> dict[str, float]:
    # At random, a true neighbour at rank r has a share (k - 1) / (n - 2) of true neighbours among the r - 1 before it.
    rank = np.arange(1, len(ranks))
    return {
        "MAP": float(np.mean(rank[:k] / np.sort(ranks[:, :k], axis=1))),
        "MAP_chance": float(np.mean((1 + (rank - 1) * (k - 1) / (len(ranks) - 2)) / rank)),
    }


def _distance_scores(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    correlation = spearmanr(before, after).statistic if np.ptp(before) and np.ptp(after) else 0
    before = before / before.max()
    after = after / (after.max() or 1)
    apart = before > _COINCIDENT
    worst, high, median = np.quantile(np.abs((after[apart] / before[apart]) ** 2 - 1), [1, 0.99, 0.5])
    return {"global": float(correlation), "D_wc": float(worst), "D_99": float(high), "D_median": float(median)}
