"""Greedy routing down a tree of codes, and the confidence in where it ends."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, log_expit

from sctree.models.tree.topology import Tree

_ROWS_PER_BLOCK = 16_384
_NEWTON_STEPS = 20
_RIDGE = 0.01


def margins(codes: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Cells × splits: the squared distance to each split's second code minus that to its first."""
    first = codes[1::2].astype(np.float64)
    second = codes[2::2].astype(np.float64)
    return latent.astype(np.float64) @ (2 * (first - second)).T + (second**2 - first**2).sum(1)


def route(tree: Tree, codes: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Each cell's leaf: from the root, always to the child whose code is nearer."""
    leaf = np.zeros(len(latent), dtype=np.int64)
    waiting = [(0, np.arange(len(latent)))]
    while waiting:
        node, rows = waiting.pop()
        first, second = tree.children[node]
        if first < 0:
            leaf[rows] = node
        elif len(rows):
            goes_first = margins(codes[[node, first, second]], latent[rows])[:, 0] >= 0
            waiting += [(first, rows[goes_first]), (second, rows[~goes_first])]
    return leaf


def separating_codes(tree: Tree, latent: np.ndarray, leaf: np.ndarray) -> np.ndarray:
    """Each node's mean, with siblings turned and shifted so that their border is a logistic regression's.

    The border halfway between two means would cut through a small cluster that lies aside from its relatives.
    """
    codes = tree.means(leaf, latent).astype(np.float64)
    ridge = _RIDGE * np.eye(latent.shape[1] + 1)
    for split, node in enumerate(tree.splits):
        pair = codes[2 * split + 1 : 2 * split + 3]
        rows = np.flatnonzero(tree.under[leaf, node])
        middle = pair.mean(0)
        gap = max(float(np.linalg.norm(pair[0] - pair[1])), 1e-12)
        cells = np.c_[(latent[rows] - middle) / gap, np.ones(len(rows))]
        is_first = tree.sides[leaf[rows], split] > 0
        weights = np.zeros(cells.shape[1])
        for _ in range(_NEWTON_STEPS // 2):
            p = expit(cells @ weights)
            gradient = (is_first - p) @ cells - ridge @ weights
            weights += np.linalg.solve((cells.T * (p * (1 - p))) @ cells + ridge, gradient)
        if (norm := np.linalg.norm(weights[:-1])) > _RIDGE:
            pair[:] = middle + gap * np.outer(np.array([0.5, -0.5]) - weights[-1] / norm, weights[:-1] / norm)
    return codes


def fit_sharpness(
    tree: Tree, codes: np.ndarray, latent: np.ndarray, leaf: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """For each split, the factor under which ``sigmoid(factor × margin)`` predicts the side of a cell's neighbours."""
    sharpness = np.ones(len(tree.splits))
    for split, node in enumerate(tree.splits):
        rows = np.flatnonzero(tree.under[leaf, node])
        margin = margins(codes[[node, 2 * split + 1, 2 * split + 2]], latent[rows])[:, 0]
        sides = tree.sides[:, split][leaf[neighbors[rows]]] * np.where(margin >= 0, 1, -1)[:, None]
        # A small count on both sides keeps the factor finite where no neighbour crosses.
        same = (sides > 0).sum(1) + 1 + 1 / max(len(rows), 1)
        other = (sides < 0).sum(1) + 1 / max(len(rows), 1)
        margin = np.abs(margin)
        factor = 0.0
        for _ in range(_NEWTON_STEPS):
            p = expit(factor * margin)
            factor += margin @ (same - (same + other) * p) / (margin**2 @ ((same + other) * p * (1 - p)) + 1e-30)
        sharpness[split] = max(factor, 0)
    return sharpness


def confidence(
    tree: Tree, codes: np.ndarray, sharpness: np.ndarray, latent: np.ndarray, members: np.ndarray, cluster: np.ndarray
) -> np.ndarray:
    """Each cell's probability of reaching its cluster when every split is taken by chance.

    `members` is clusters × nodes and marks the nodes that make up each cluster.
    """
    nodes = np.flatnonzero(members.any(0))
    used = np.flatnonzero(tree.sides[nodes].any(0))
    sides = tree.sides[nodes][:, used]
    used_codes = codes[np.concatenate([[0], (2 * used[:, None] + [1, 2]).ravel()])]
    result = np.empty(len(latent), dtype=np.float32)
    for start in range(0, len(latent), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        logits = margins(used_codes, latent[rows]) * sharpness[used]
        log_reach = log_expit(logits) @ (sides != 0).T - logits @ (sides < 0).T
        result[rows] = (np.exp(log_reach) * members[:, nodes][cluster[rows]]).sum(1)
    return result.clip(0, 1)
