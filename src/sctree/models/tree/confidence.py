"""The probability that a cell reaches its cluster when each split is taken at random, by its side's probability."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from sctree._stats import rows_by_group
from sctree.models.tree.topology import Tree


@dataclass(frozen=True)
class Routed:
    """Cells in a tree."""

    latent: np.ndarray
    leaf: np.ndarray
    turns: np.ndarray | None = None  # cells × levels: the probability of each step that a refit decided, else 1


def confidence(
    entry: Mapping[str, Any], tree: Tree, cells: Routed, nodes: np.ndarray, category: np.ndarray
) -> np.ndarray:
    """Each cell's probability of its own cluster. Those `nodes` of a cut that share a `category` are one cluster."""
    total = np.zeros(len(cells.leaf), dtype=np.float32)
    for own, rows in rows_by_group(category[tree.cluster_of(nodes)][cells.leaf]).items():
        total[rows] = sum(_probability(entry, tree, node, cells, rows) for node in nodes[category == own])
    return total.clip(0, 1, out=total)


def _probability(entry: Mapping[str, Any], tree: Tree, node: int, cells: Routed, rows: np.ndarray) -> np.ndarray:
    path = tree.paths[node, : tree.depth[node]].astype(np.int64)
    is_refit = entry["splits"]["refit"][(path - 1) // 2] >= 0
    coded = path[~is_refit]
    own = entry["nodes"]["code"][coded].astype(np.float64)
    other = entry["nodes"]["code"][tree.sibling(coded)].astype(np.float64)
    # Steps × cells: the squared distance to the other code minus that to the own.
    margin = 2 * (own - other) @ cells.latent.take(rows, 0).T - ((own - other) * (own + other)).sum(1)[:, None]
    probability = expit(entry["splits"]["sharpness"][(coded - 1) // 2, None] * margin).prod(0)
    if cells.turns is not None and is_refit.any():  # a refit's probabilities are known only on the cell's own path
        probability *= cells.turns[rows][:, np.flatnonzero(is_refit)].prod(1, dtype=np.float64)
        probability *= tree.is_under(cells.leaf[rows], path[is_refit][-1])
    return probability
