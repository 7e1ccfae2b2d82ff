"""Halves the clusters in the latent space, into the small leaves that finer cuts and generated paths use."""

import heapq

import numpy as np

from sctree._input.blocks import spread_rows
from sctree._stats import rows_by_group
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.routing import margins
from sctree.models.tree.topology import Tree

MIN_CLUSTER_SIZE = 3  # smaller clusters are outliers, and scanpy's tests refuse them
_CELLS_FOR_CODES = 1000
_ROWS_PER_BLOCK = 2048


def with_leaves(
    tree: Tree, codes: np.ndarray, latent: np.ndarray, leaf: np.ndarray, n_leaves: int, config: HDTreeConfig
) -> tuple[Tree, np.ndarray, np.ndarray]:
    """Halve leaves above `depth` until there are `n_leaves`, or none can be. Returns the tree, codes and cells' leaves.

    Large leaves with well separated halves come first.
    """
    if len(tree.leaves) >= n_leaves:
        return tree, codes, leaf
    leaf = leaf.copy()
    parent = list(tree.parent)
    new_codes = [codes]
    waiting: list[tuple] = []

    def propose(node: int, level: int, rows: np.ndarray) -> None:
        if level < config.depth and (found := _halves(latent, rows, config)) is not None:
            heapq.heappush(waiting, (-found[0], node, level, rows, found[1]))

    for node, rows in rows_by_group(leaf).items():
        propose(node, tree.depth[node], rows)
    while waiting and (len(parent) + 1) // 2 < n_leaves:
        _, node, level, rows, pair = heapq.heappop(waiting)
        blocks = np.array_split(rows, len(rows) // _ROWS_PER_BLOCK + 1)
        goes_second = np.concatenate([margins(pair[0], pair[1], latent.take(block, 0)) < 0 for block in blocks])
        for half in (rows[~goes_second], rows[goes_second]):
            propose(len(parent), level + 1, half)
            leaf[half] = len(parent)
            parent.append(node)
        new_codes.append(pair)
    return Tree(parent), np.vstack(new_codes), leaf


def _halves(
    latent: np.ndarray, rows: np.ndarray, config: HDTreeConfig, n_rounds: int = 8
) -> tuple[float, np.ndarray] | None:
    """The priority and the codes of the halves of some cells; None if the cells are identical.

    The border crosses the main axis at the median, and then follows 2-means while both sides keep enough cells.
    """
    points = latent[rows[spread_rows(len(rows), _CELLS_FOR_CODES)]]
    if (points == points[0]).all():
        return None
    mean = points.mean(0)
    centred = points - mean
    axis = centred[np.square(centred).sum(1).argmax()]
    for _ in range(n_rounds):
        axis = centred.T @ (centred @ axis)
        axis /= np.linalg.norm(axis)
    position = centred @ axis
    levels = np.unique(position)
    border = levels[(len(levels) - 1) // 2 :][:2].mean()
    pair = mean + np.outer(border + position.std() * np.array([0.5, -0.5]), axis).astype(np.float32)
    position = margins(pair[0], pair[1], points)
    fewest = max(MIN_CLUSTER_SIZE, config.min_leaf_share * len(points))
    for _ in range(n_rounds if 0 < (position < 0).sum() < len(points) else 0):
        sides = np.array([position >= 0, position < 0], dtype=np.float32)
        means = mean + sides @ centred / sides.sum(1, keepdims=True)
        moved = margins(means[0], means[1], points)
        if min((moved >= 0).sum(), (moved < 0).sum()) < fewest or np.array_equal(means, pair):
            break
        pair, position = means, moved
    halves = (position[position >= 0], position[position < 0])
    if not (len(halves[0]) and len(halves[1])):
        return None
    weight = len(halves[0]) * len(halves[1]) * len(rows) / len(points) ** 2
    # The spread of a few cells says little, so that of all counts as two more clusters of the least size.
    n_prior = 2 * config.min_cells
    spread = (sum(len(half) * half.var() for half in halves) + n_prior * position.var()) / (len(points) + n_prior)
    return weight**config.leaf_size_power * (halves[0].mean() - halves[1].mean()) ** 2 / spread, pair
