"""Greedy routing down a tree of codes, and the codes that make it follow given groups."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from sctree.models.tree.topology import Tree

_NEWTON_STEPS = 20
_RIDGE = 0.01


def margins(first: np.ndarray, second: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Each cell's squared distance to the `second` code minus that to the `first`. Codes may differ by cell."""
    first = first.astype(np.float64)
    second = second.astype(np.float64)
    return np.einsum("...i,...i->...", 2 * latent - first - second, first - second)


def route(
    tree: Tree, codes: np.ndarray, latent: np.ndarray, start: np.ndarray | None = None, stops: np.ndarray | None = None
) -> np.ndarray:
    """Each cell's leaf: from the root, or its node in `start`, always to the child whose code is nearer.

    Cells halt at the nodes that are marked in `stops`.
    """
    node = np.zeros(len(latent), dtype=np.int64) if start is None else start.copy()
    goes_on = tree.children[:, 0] >= 0
    if stops is not None:
        goes_on &= ~stops
    for rows in row_ranges(len(latent)):
        while len(rows := rows[goes_on[node[rows]]]):
            first, second = tree.children[node[rows]].T
            node[rows] = np.where(margins(codes[first], codes[second], latent[rows]) >= 0, first, second)
    return node


def row_ranges(n_cells: int, step: int = 16_384) -> Iterator[np.ndarray]:
    """All row numbers, in runs short enough to hold a code for each."""
    return (np.arange(start, min(start + step, n_cells)) for start in range(0, n_cells, step))


def separating_codes(tree: Tree, latent: np.ndarray, leaf: np.ndarray) -> np.ndarray:
    """Each node's mean, with siblings turned and shifted so that their border is a logistic regression's.

    The border halfway between two means would cut through a small cluster that lies aside from its relatives.
    """
    codes = tree.means(leaf, latent)
    ridge = _RIDGE * np.eye(latent.shape[1] + 1)
    for split, (rows, is_first) in enumerate(tree.halves(leaf)):
        pair = codes[2 * split + 1 : 2 * split + 3]
        middle = pair.mean(0)
        gap = max(float(np.linalg.norm(pair[0] - pair[1])), 1e-12)
        cells = np.c_[(latent[rows] - middle) / gap, np.ones(len(rows))]
        weights = np.zeros(cells.shape[1])
        for _ in range(_NEWTON_STEPS // 2):
            p = expit(cells @ weights)
            gradient = (is_first - p) @ cells - ridge @ weights
            weights += np.linalg.solve((cells.T * (p * (1 - p))) @ cells + ridge, gradient)
        if (norm := np.linalg.norm(weights[:-1])) > _RIDGE:
            pair[:] = middle + gap * np.outer(np.array([0.5, -0.5]) - weights[-1] / norm, weights[:-1] / norm)
    return codes.astype(np.float32)


def fit_sharpness(
    tree: Tree, codes: np.ndarray, latent: np.ndarray, leaf: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """For each split, the factor under which ``sigmoid(factor × margin)`` predicts the side of a cell's neighbours."""
    sharpness = np.ones(len(tree.splits))
    for split, (rows, _) in enumerate(tree.halves(leaf)):
        first, second = 2 * split + np.array([1, 2])
        margin = margins(codes[first], codes[second], latent[rows])
        n_first, n_second = (tree.is_under(leaf[neighbors[rows]], half).sum(1) for half in (first, second))
        # A small count on both sides keeps the factor finite where no neighbour crosses.
        prior = 1 / max(len(rows), 1)
        same = np.where(margin >= 0, n_first, n_second) + 1 + prior
        other = np.where(margin >= 0, n_second, n_first) + prior
        margin = np.abs(margin)
        factor = 0.0
        for _ in range(_NEWTON_STEPS):
            p = expit(factor * margin)
            factor += margin @ (same - (same + other) * p) / (margin**2 @ ((same + other) * p * (1 - p)) + 1e-30)
        sharpness[split] = max(factor, 0)
    return sharpness
