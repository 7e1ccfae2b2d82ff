"""How well lineages agree with known times and known edges."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import spearmanr

from sctree._arguments import Seed, check_integer, check_same_cells, public, seed_from

Edges: TypeAlias = nx.DiGraph | Iterable[tuple[Hashable, Hashable]]


@public
def time_order(time: ArrayLike, pseudotime: ArrayLike) -> float:
    """The rank correlation (Spearman's) of pseudotime with known time.

    Parameters
    ----------
    time
        Each cell's known time, as numbers or an ordered categorical. Cells without one are left out.
    pseudotime
        Each cell's pseudotime, in the same order. Cells without one count as the latest, so that no method gains
        by leaving hard cells out.

    Returns
    -------
    A number from -1 to 1; 0 if all pseudotimes are equal.

    References
    ----------
    Spearman's coefficient, as in :func:`scipy.stats.spearmanr`.

    Examples
    --------
    >>> round(sctree.metrics.time_order([0, 1, 2, 3], [0.1, 0.3, 0.2, 0.9]), 2)
    0.8
    """
    check_same_cells(time, pseudotime, "`time` and `pseudotime`")
    known = pd.Series(time)
    found = np.asarray(pseudotime, dtype=np.float64)
    if isinstance(known.dtype, pd.CategoricalDtype) and known.cat.ordered:
        known = known.cat.codes.where(known.notna())
    try:
        known = pd.to_numeric(known.astype(object))
    except (TypeError, ValueError):
        raise ValueError("`time` must hold numbers or be an ordered categorical.") from None
    if known.nunique() < 2:
        raise ValueError("`time` needs at least two different values.")
    found = np.where(np.isnan(found), np.inf, found)[known.notna()]
    return float(spearmanr(known.dropna(), found).statistic) if len(np.unique(found)) > 1 else 0.0


@public
def edge_f1(known: Edges, found: Edges, *, directed: bool = True) -> float:
    """The harmonic mean of the precision and the recall of a graph's edges.

    Parameters
    ----------
    known
        The true edges: a graph, or pairs of parent and child.
    found
        The edges to score, such as those of :func:`~sctree.get.lineage_graph`. Nodes are compared as text.
    directed
        Whether an edge must also point the right way.

    Returns
    -------
    A number from 0 to 1; 1 if neither graph has an edge.

    References
    ----------
    The F1 score, as in :func:`sklearn.metrics.f1_score`, with edges as the items.

    Examples
    --------
    >>> sctree.metrics.edge_f1([("stem", "A"), ("stem", "B")], [("stem", "A"), ("A", "B")])
    0.5
    """

    def edges(graph: Any) -> set[tuple[str, ...]]:
        rows = graph.to_numpy() if isinstance(graph, pd.DataFrame) else getattr(graph, "edges", graph)
        pairs = [() if isinstance(row, str) else tuple(map(str, row)) for row in rows]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError("Edges must be a networkx graph, or pairs of parent and child.")
        return {pair if directed else tuple(sorted(pair)) for pair in pairs}

    true = edges(known)
    given = edges(found)
    return 2 * len(true & given) / (len(true) + len(given)) if true or given else 1.0


@public
def same_time_share(
    time: ArrayLike, embedding: ArrayLike, *, n_neighbors: int = 30, max_cells: int = 2000, rng: Seed = 0
) -> pd.DataFrame:
    """For each time point, the share of a cell's neighbours that are of the same time, beside chance.

    Parameters
    ----------
    time
        Each cell's time point or bin. Cells without one are left out.
    embedding
        Cells × dimensions, such as ``obsm["X_hdtree"]``. Distances are Euclidean.
    n_neighbors
        The neighbours of each cell, itself not counted.
    max_cells
        The most cells of each time point whose neighbours are searched, among all cells.
    {rng}

    Returns
    -------
    One row for each time point, with ``n_cells``, the ``share``, and ``chance``: the share if neighbours were drawn
    at random.

    {references_hdtree}

    Examples
    --------
    >>> points = np.array([[0.0], [0.1], [5.0], [5.1]])
    >>> sctree.metrics.same_time_share([1, 1, 2, 2], points, n_neighbors=1)["share"].tolist()
    [1.0, 1.0]
    """
    from sklearn.neighbors import NearestNeighbors

    check_same_cells(time, embedding, "`time` and `embedding`", second_ndim=2)
    groups = pd.Categorical(pd.Series(time)).remove_unused_categories()
    points = np.asarray(embedding, dtype=np.float64)[groups.codes >= 0]
    codes = groups.codes[groups.codes >= 0]
    check_integer("n_neighbors", n_neighbors, 1, len(codes) - 1)
    check_integer("max_cells", max_cells)
    search = NearestNeighbors(n_neighbors=n_neighbors + 1).fit(points)
    random = np.random.default_rng(seed_from(rng))
    sizes = np.bincount(codes)
    shares = []
    for code in range(len(sizes)):
        rows = random.permutation(np.flatnonzero(codes == code))[:max_cells]
        neighbors = search.kneighbors(points[rows], return_distance=False)
        is_other = neighbors != rows[:, None]
        is_other[:, -1] &= ~is_other.all(1)  # among many duplicates, a cell may not find itself
        shares.append((codes[neighbors[is_other]] == code).mean())
    columns = {"n_cells": sizes, "share": shares, "chance": (sizes - 1) / (len(codes) - 1)}
    return pd.DataFrame(columns, index=groups.categories.rename("time"))
