"""How well a tree of clusters agrees with known labels."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.special import comb

from sctree._arguments import check_present, check_same_cells, public
from sctree._stats import cross_counts


@public
def tree_scores(labels: ArrayLike, clusters: ArrayLike, tree: nx.DiGraph) -> dict[str, float]:
    """Score any tree of clusters against known labels.

    Parameters
    ----------
    labels
        Each cell's known label. Cells without one are left out.
    clusters
        Each cell's cluster, in the same order. Cells without one, as after :func:`~sctree.tl.drop`, are left out.
    tree
        A graph from parent to child, such as that of :func:`~sctree.get.tree`. A leaf stands for the cluster in its
        ``cluster`` attribute or, without one, for the cluster of its own name. Nodes may have any number of children.

    Returns
    -------
    Four scores from 0 to 1, where higher is better:

    ``"DP"``
        Dendrogram purity: over all pairs of cells with the same label, the mean share of that label in the smallest
        node that holds both. NaN if no two cells share a label.
    ``"LP"``
        Leaf purity: the share of cells that have their cluster's most common label.
    ``"ACC"``
        Accuracy under the best one-to-one matching of clusters to labels.
    ``"NMI"``
        Mutual information of clusters and labels, over the mean of their entropies.

    {references_hdtree}

    Examples
    --------
    >>> import networkx as nx
    >>> tree = nx.DiGraph([("root", "left"), ("root", "right")])
    >>> scores = sctree.metrics.tree_scores(["T", "T", "B", "B"], ["left", "left", "left", "right"], tree)
    >>> scores["LP"], scores["ACC"]
    (0.75, 0.75)
    """
    from sklearn.metrics import normalized_mutual_info_score

    check_same_cells(labels, clusters, "`labels` and `clusters`")
    cells = pd.DataFrame(np.array([labels, clusters], dtype=object).T).dropna()
    if cells.empty:
        raise ValueError("No cell has a label and a cluster.")
    label = pd.factorize(cells[0])[0]
    cluster, names = pd.factorize(cells[1])
    table = cross_counts(cluster, label, (len(names), label.max() + 1)).astype(float)
    leaves = _leaves_of(tree, list(map(str, names)))
    return {
        "DP": _dendrogram_purity(tree, dict(zip(leaves, table, strict=True)), table.sum(0)),
        "LP": float(table.max(1).sum() / table.sum()),
        "ACC": float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()),
        "NMI": float(normalized_mutual_info_score(label, cluster)),
    }


def _leaves_of(tree: nx.DiGraph, names: list[str]) -> list[Any]:
    """The leaf of each named cluster."""
    if not isinstance(tree, nx.DiGraph):
        raise TypeError(f"`tree` must be a networkx DiGraph, as `sctree.get.tree` returns, not {type(tree).__name__}.")
    if not len(tree) or not nx.is_arborescence(tree):
        raise ValueError("`tree` must have one root, and edges that lead from each parent to its children.")
    ends = [(node, cluster) for node, cluster in tree.nodes(data="cluster") if not tree.out_degree(node)]
    labels = pd.Index([str(node if cluster is None else cluster) for node, cluster in ends])
    if labels.has_duplicates:
        raise ValueError(
            f"The cluster {labels[labels.duplicated()][0]!r} occurs at several leaves of the tree. "
            "Join them with `sctree.tl.merge`, or score the tree before they share a name."
        )
    for name in names:
        check_present(name, labels, "the tree's leaves")
    return [ends[position][0] for position in labels.get_indexer(names)]


def _dendrogram_purity(tree: nx.DiGraph, in_leaves: dict[Any, np.ndarray], in_all: np.ndarray) -> float:
    counts: dict[Any, np.ndarray] = {}
    purity = 0.0
    for node in reversed(list(nx.topological_sort(tree))):
        parts = [counts.pop(child) for child in tree.successors(node)]
        counts[node] = sum(parts, in_leaves.get(node, np.zeros_like(in_all)))
        meeting_here = comb(counts[node], 2) - sum(comb(part, 2) for part in parts)
        purity += meeting_here @ counts[node] / max(counts[node].sum(), 1)
    return float(purity / comb(in_all, 2).sum()) if (in_all > 1).any() else float("nan")
