"""Mends a trained tree of codes: no tiny nodes, splits in a useful order, and enough leaves."""

from __future__ import annotations

import numpy as np

from sctree.models.tree.routing import margins, route
from sctree.models.tree.topology import Tree

_FEWEST_CELLS = 3  # smaller clusters are outliers, and scanpy's tests refuse them


def without_tiny_nodes(tree: Tree, codes: np.ndarray, latent: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The tree and codes without the nodes that hardly a cell reaches; those cells go to the node's sibling."""
    tree, kept = tree.pruned(tree.sizes(route(tree, codes, latent)) >= _FEWEST_CELLS)
    return tree, codes[kept]


def in_order_of_gain(tree: Tree, codes: np.ndarray, latent: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The same tree, renumbered so that the splits which explain the most variance come first."""
    leaf = route(tree, codes, latent)
    sizes = tree.sizes(leaf)
    means = tree.means(leaf, latent)
    gain = np.zeros(len(tree))
    gain[tree.splits] = np.square(means[1::2] - means[2::2]).sum(1) / (1 / sizes[1::2] + 1 / sizes[2::2])
    tree, kept = tree.pruned(np.ones(len(tree), dtype=bool), -gain)
    return tree, codes[kept]


def grow(tree: Tree, codes: np.ndarray, latent: np.ndarray, *, n_leaves: int, depth: int) -> tuple[Tree, np.ndarray]:
    """Bisect the largest leaves above `depth` until there are `n_leaves`."""
    if len(tree.leaves) >= n_leaves:
        return tree, codes
    leaf = route(tree, codes, latent)
    parent = list(tree.parent)
    levels = list(tree.depth)
    whole: list[int] = []
    while (found := (len(parent) + 1) // 2) < n_leaves:
        sizes = np.bincount(leaf, minlength=len(parent)) * (np.array(levels) < depth)
        sizes[whole] = 0
        node = int(sizes.argmax())
        if sizes[node] < 2:
            raise ValueError(
                f"These cells can be told apart into only {found} clusters within {depth} levels, not {n_leaves}. "
                "Ask for fewer clusters or a greater `depth`, or remove duplicate cells."
            )
        rows = np.flatnonzero(leaf == node)
        halves = _halves(latent[rows])
        goes_second = margins(np.vstack([codes[node], halves]), latent[rows])[:, 0] < 0
        if goes_second.all() or not goes_second.any():
            whole.append(node)
            continue
        leaf[rows] = len(parent) + goes_second
        codes = np.vstack([codes, halves])
        parent = [*parent, node, node]
        levels = levels + [levels[node] + 1] * 2
    return Tree(parent), codes


def _halves(points: np.ndarray) -> np.ndarray:
    """Two codes whose boundary crosses the points' main axis at its mean."""
    mean = points.mean(0, dtype=np.float64)
    variances, axes = np.linalg.eigh((points - mean).T @ (points - mean) / len(points))
    step = axes[:, -1] * np.sqrt(max(variances[-1], 0))
    return np.array([mean - step, mean + step], dtype=np.float32)
