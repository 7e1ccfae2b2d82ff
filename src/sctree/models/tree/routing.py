"""Greedy routing down a tree of codes, and the codes that make it follow given groups."""

from functools import partial

import numpy as np
import torch
from scipy.special import expit

from sctree._train.device import rows_per_block
from sctree._train.runtime import Runtime, joined_rows
from sctree.models.tree.topology import Tree

_NEWTON_STEPS = 10
_RIDGE = 0.01


def margins(first: np.ndarray, second: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Each cell's squared distance to the `second` code minus that to the `first`. Codes may differ by cell."""
    gap = np.subtract(first, second, dtype=np.float64)
    along = partial(np.dot, b=gap) if gap.ndim == 1 else partial(np.einsum, "ij,ij->i", gap)
    return 2 * along(latent) - along(np.add(first, second, dtype=np.float64))


def route(
    tree: Tree,
    codes: np.ndarray,
    latent: np.ndarray,
    runtime: Runtime,
    *,
    start: np.ndarray | None = None,
    stops: np.ndarray | bool = False,
) -> np.ndarray:
    """Each cell's leaf: from the root, or its node in `start`, always to the child whose code is nearer.

    Cells stop at the nodes that are marked in `stops`.
    """
    start = np.zeros(len(latent), dtype=np.int64) if start is None else start
    first_child = torch.tensor(np.where(stops, -1, tree.children[:, 0]), device=runtime.device)
    pairs = torch.tensor(codes[1:], dtype=torch.float64, device=runtime.device)
    direction = pairs[::2] - pairs[1::2]
    border = (direction * (pairs[::2] + pairs[1::2])).sum(1) / 2
    step = rows_per_block(latent.shape[1], runtime.device)

    def route_block(offset: int) -> np.ndarray:
        cells = torch.tensor(latent[offset : offset + step], device=runtime.device).double()
        node = torch.tensor(start[offset : offset + step], device=runtime.device)
        while len(rows := (first_child.index_select(0, node) >= 0).nonzero()[:, 0]):
            first = first_child.index_select(0, node.index_select(0, rows))
            along = direction.index_select(0, first >> 1).mul_(cells.index_select(0, rows)).sum(1)
            node.index_copy_(0, rows, first + (along < border.index_select(0, first >> 1)))
        return node.cpu().numpy()

    return joined_rows(runtime.map(route_block, range(0, max(len(latent), 1), step)), len(latent))


def separating_codes(tree: Tree, latent: np.ndarray, leaf: np.ndarray, runtime: Runtime) -> np.ndarray:
    """Each node's mean, with siblings rotated and shifted so that their border is a logistic regression's.

    The border halfway between two means would cut through a small cluster that lies aside from its relatives.
    """
    codes = tree.means(leaf, latent)

    def separate(split: tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]) -> None:
        pair, (rows, is_first) = split
        middle = codes[pair].mean(0)
        gap = max(float(np.linalg.norm(codes[pair[0]] - codes[pair[1]])), 1e-12)
        weights = _logistic_regression(np.c_[(latent[rows] - middle) / gap, np.ones(len(rows))], is_first)
        if (norm := np.linalg.norm(weights[:-1])) > _RIDGE:
            along = gap * (np.array([0.5, -0.5]) - weights[-1] / norm)
            codes[pair] = middle + along[:, None] * weights[:-1] / norm

    list(runtime.map(separate, zip(tree.children[tree.splits], tree.halves(leaf), strict=True)))
    return codes.astype(np.float32)


def _logistic_regression(design: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """The coefficients under a ridge penalty, by Newton's method."""
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        p = expit(design @ weights)
        weighted = design * np.sqrt(p * (1 - p))[:, None]
        hessian = weighted.T @ weighted + _RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(hessian, (outcome - p) @ design - _RIDGE * weights)
    return weights


def fit_sharpness(
    tree: Tree, codes: np.ndarray, latent: np.ndarray, leaf: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """For each split, the factor under which ``sigmoid(factor × margin)`` predicts the side of a cell's neighbours."""
    levels = []
    for node in tree.paths[leaf].T:
        rows = np.flatnonzero(node >= 0)
        split = (node[rows].astype(np.int64) - 1) // 2
        margin = margins(codes[2 * split + 1], codes[2 * split + 2], latent[rows])
        nearer = (2 * split + 1 + (margin < 0))[:, None]
        theirs = node[neighbors[rows]]
        levels.append((split, np.abs(margin), (theirs == nearer).sum(1), (theirs == tree.sibling(nearer)).sum(1)))
    split, margin, n_same, n_other = map(np.concatenate, zip(*levels, strict=True))

    def by_split(values: np.ndarray) -> np.ndarray:
        return np.bincount(split, values, len(tree.splits))

    # A small count on both sides keeps the factor finite where no neighbour crosses.
    prior = 1 / np.bincount(split)[split]
    observed = by_split(margin * (n_same + 1 + prior))
    weighted = margin * (n_same + n_other + 1 + 2 * prior)
    factor = np.zeros(len(tree.splits))
    for _ in range(2 * _NEWTON_STEPS):
        p = expit(factor[split] * margin)
        factor += (observed - by_split(weighted * p)) / (by_split(weighted * margin * p * (1 - p)) + 1e-30)
    return factor.clip(0)
