"""Joins clusters into a tree from the bottom up."""

from functools import partial

import numpy as np
from scipy import sparse

from sctree._stats import group_means
from sctree.models.tree.communities import links_between, mutual_graph
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.features import Sample
from sctree.models.tree.topology import Tree


def count_links(group: np.ndarray, neighbors: np.ndarray, n_groups: int) -> sparse.csr_array:
    """Groups × groups, symmetric: how many neighbour links run between each pair."""
    pairs = (group.repeat(neighbors.shape[1]), group[neighbors].ravel())
    links = sparse.csr_array((np.ones(neighbors.size), pairs), shape=(n_groups, n_groups))
    return links + links.T


def contact(links: np.ndarray, volume: np.ndarray, group: np.ndarray | int) -> np.ndarray:
    """For `group` and each other: the share of its links that lead to the other, plus the same the other way round."""
    return links[group] / volume + links[group] / volume[group, None]


def dissimilarity(means: np.ndarray, group: np.ndarray | int) -> np.ndarray:
    """For `group` and each other: ``|a - b|² / (|a|² + |b|²)``, or 1 minus the concordance of their centred means."""
    squares = np.square(means).sum(1)
    return 1 - 2 * means[group] @ means.T / (squares[group, None] + squares + 1e-30)


def relate(group: np.ndarray, sample: Sample, config: HDTreeConfig, *, evenly: bool = False) -> tuple[Tree, np.ndarray]:
    """The tree over the groups of the sample's cells, of which -1 is none, and each group's leaf.

    The pair of least ``dissimilarity² / (contact + background)`` is joined until one is left. Whitening distorts long
    distances, so once no correlated groups are in contact, average linkage on the inputs before it joins the rest.
    `evenly` favours siblings of like size, as the paper's full binary tree does, and counts only mutual neighbours.
    If the tree is too deep, the last ``2**depth`` groups are joined within `depth` levels, whatever that costs.
    """
    sizes = np.bincount(group[group >= 0])
    graph = mutual_graph(sample.neighbors) if evenly else sample.graph
    links = links_between(graph, group + 1).toarray()[1:, 1:]
    means, inputs = (group_means(group, own) for own in (sample.whitened, sample.inputs))
    merge = partial(_merge, means, dissimilarity(inputs, np.arange(len(sizes))), sizes, links, config, evenly)
    tree, leaf = merge(1)
    return (tree, leaf) if tree.depth.max() <= config.depth else merge(min(len(sizes), 2**config.depth))


def _merge(
    means: np.ndarray,
    far: np.ndarray,
    sizes: np.ndarray,
    links: np.ndarray,
    config: HDTreeConfig,
    evenly: bool,
    n_top: int,
) -> tuple[Tree, np.ndarray]:
    n = len(sizes)
    means, far, sizes, links = (values.astype(np.float64) for values in (means, far, sizes, links))
    weight = np.sqrt(sizes)  # in the average linkage, so that neither tiny clusters nor one huge one decide the top
    far *= np.outer(weight, weight)
    volume = links.sum(1) + 1e-30
    np.fill_diagonal(links, 0)
    alive = np.ones(n, dtype=bool)
    are_apart = False

    def costs_to(group: int) -> np.ndarray:
        if are_apart:
            cost = far[group] / (weight[group] * weight)
        elif evenly:
            cost = dissimilarity(means, group) / np.sqrt(1 / sizes[group] + 1 / sizes)
            cost /= contact(links, volume, group) + config.background_contact
        else:
            cost = dissimilarity(means, group) ** 2 / (contact(links, volume, group) + config.background_contact)
        return np.where(alive & (np.arange(n) != group), cost, np.inf)

    cost = np.array([costs_to(group) for group in range(n)])
    node = np.arange(n)
    slots = np.ones(n)  # 2 ** (the levels of each group's subtree among the last `n_top`)
    children = np.full((2 * n - 1, 2), -1)
    for new in range(n, 2 * n - 1):
        left = np.flatnonzero(alive)
        is_close = (contact(links, volume, left) > config.background_contact) & (dissimilarity(means, left) < 1)
        if not (evenly or are_apart or is_close.any()):
            are_apart = True
            cost[alive] = [costs_to(group) for group in left.tolist()]
        a, b = divmod(int(cost.argmin()), n)
        is_top = alive.sum() <= n_top
        # Kraft's inequality: subtrees fit under `depth` while the sum of their slots does.
        room = 2.0**config.depth - slots[alive].sum()
        if is_top and abs(slots[a] - slots[b]) > room:
            a, b = divmod(int(np.where(np.abs(slots[:, None] - slots) <= room, cost, np.inf).argmin()), n)
        if sizes[a] < sizes[b]:
            a, b = b, a
        slots[a] = 2 * max(slots[a], slots[b]) if is_top else 1
        children[new] = node[[a, b]]
        node[a] = new
        alive[b] = False
        means[a] = np.average(means[[a, b]], axis=0, weights=sizes[[a, b]])
        for totals in (sizes, weight, volume, links, links.T, far, far.T):
            totals[a] += totals[b]
        links[a, a] = links[b] = links[:, b] = 0
        cost[b] = cost[:, b] = np.inf
        cost[a] = cost[:, a] = costs_to(a)
    tree, old = Tree.from_children(children, 2 * n - 2, -np.arange(2 * n - 1))
    return tree, np.argsort(old)[:n]


def modular_cut(tree: Tree, links: sparse.csr_array, resolution: float) -> int:
    """The number of clusters with the highest modularity, given the links between the tree's leaves."""
    if len(tree) == 1:
        return 1
    volume = tree.totals(links.sum(1))
    edges = sparse.triu(links, 1)
    between = np.bincount(tree.common_ancestor(edges.row, edges.col), edges.data, len(tree))
    gain = resolution * volume[1::2] * volume[2::2] / volume[0] - between[tree.splits]
    return int(gain.cumsum().argmax()) + 2
