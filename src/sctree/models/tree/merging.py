"""Builds a tree over small groups of cells from the bottom up, and chooses where to cut it."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from sctree.models.tree.topology import Tree

_UNLINKED = 0.1  # stands in for the links between groups that have none, so that distance still orders them
_STRAY_CONTACT = 0.1  # links between two groups, as a share of their Ward weight, below which they count for little
# Modularity's resolution by the number of cells: more cells support finer clusters.
_CELLS = (10_000, 100_000)
_RESOLUTIONS = (0.8, 1.6)


def count_links(group: np.ndarray, neighbors: np.ndarray, n_groups: int) -> np.ndarray:
    """Groups × groups, symmetric: how many neighbour links run between each pair."""
    pairs = (group[:, None] * n_groups + group[neighbors]).ravel()
    links = np.bincount(pairs, minlength=n_groups**2).reshape(n_groups, n_groups)
    return (links + links.T).astype(np.float64)


def merge_groups(
    centres: np.ndarray, links: np.ndarray, profiles: np.ndarray, *, n_top: int, depth: int
) -> tuple[Tree, np.ndarray]:
    """Join the cheapest pair until one group is left. Returns the tree and each group's leaf in it.

    Joining costs ``v_a v_b / (v_a + v_b) × distance / links``, with ``v`` a group's total links. The last `n_top`
    groups are joined within `depth` levels, by their links and ``|a - b|² / (|a|² + |b|²)`` of their `profiles`, the
    means of their centred input. That is the cosine distance for equal lengths, but keeps the order along a ray.
    """
    n = len(centres)
    centres = centres.astype(np.float64)
    links = links.copy()
    profiles = profiles.astype(np.float64)
    volume = links.sum(1)
    node = np.arange(n)
    height = np.zeros(n)
    children = np.full((2 * n - 1, 2), -1)
    alive = np.ones(n, dtype=bool)

    def costs(rows: np.ndarray) -> np.ndarray:
        size = np.outer(volume[rows], volume) / (volume[rows, None] + volume)
        cost = size * cdist(centres[rows], centres) / (links[rows] + _UNLINKED)
        return np.where(alive & (rows[:, None] != np.arange(n)), cost, np.inf)

    def top_costs() -> np.ndarray:
        # Kraft's inequality: subtrees fit under `depth` while the sum of their 2**height does.
        room = 2.0**depth - (2**height)[alive].sum()
        allowed = np.isfinite(cost) & (np.abs(2 ** height[:, None] - 2**height) <= room)
        # Stray cells make the few links between separate types, and the latent space does not keep long distances.
        squares = np.square(profiles).sum(1)
        difference = 1 - 2 * profiles @ profiles.T / (squares[:, None] + squares).clip(1e-30)
        contact = links * (1 / volume[:, None] + 1 / volume)
        return np.where(allowed, difference / (contact + _STRAY_CONTACT), np.inf)

    cost = costs(np.arange(n))
    for new in range(n, 2 * n - 1):
        a, b = np.unravel_index((top_costs() if alive.sum() <= n_top else cost).argmin(), cost.shape)
        a, b = (a, b) if volume[a] >= volume[b] else (b, a)
        height[a] = max(height[a], height[b]) + 1 if alive.sum() <= n_top else 0
        children[new] = node[[a, b]]
        node[a] = new
        alive[b] = False
        for means in (centres, profiles):
            means[a] += (means[b] - means[a]) * volume[b] / (volume[a] + volume[b])
        volume[a] += volume[b]
        links[a] += links[b]
        links[:, a] += links[:, b]
        cost[b] = cost[:, b] = np.inf
        cost[a] = cost[:, a] = costs(np.array([a]))[0]
    tree, old = Tree.from_children(children, 2 * n - 2, -np.arange(2 * n - 1))
    return tree, np.argsort(old)[:n]


def choose_n_clusters(tree: Tree, links: np.ndarray, n_cells: int) -> int:
    """The cut with the highest modularity, given the links between the tree's leaves (nodes × nodes)."""
    between = tree.totals(tree.totals(links).T)
    volume = between[0]
    first = np.arange(1, len(tree), 2)
    second = np.arange(2, len(tree), 2)
    resolution = np.interp(np.log(n_cells), np.log(_CELLS), _RESOLUTIONS)
    gain = resolution * volume[first] * volume[second] / volume[0] - between[first, second]
    return int(np.cumsum(gain).argmax()) + 2 if len(gain) else 1
