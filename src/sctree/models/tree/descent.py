"""Takes cells down a tree, by its codes and through its refits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sctree.models.tree.confidence import Routed
from sctree.models.tree.features import Features
from sctree.models.tree.refit import Refit, project, rows_by_node
from sctree.models.tree.routing import route
from sctree.models.tree.topology import Tree


class Turns(NamedTuple):
    """The chances of the turns that one refit decided."""

    rows: np.ndarray
    level: int  # of the first turn
    chances: np.ndarray  # rows × levels


def descend(
    tree: Tree, codes: np.ndarray, refits: Mapping[int, Refit], latent: np.ndarray, features: Features
) -> Routed:
    """Each cell's leaf. The features are read once for each round of refits."""
    stops = tree.mask(list(refits))
    node = route(tree, codes, latent, stops=stops)
    turns = []
    while stops[node].any():
        turns += pass_refits(tree, refits, node, features)
        node = route(tree, codes, latent, node, stops)
    return Routed(latent, node, gather_turns(turns, len(node), tree) if refits else None)


def pass_refits(
    tree: Tree, refits: Mapping[int, Refit], node: np.ndarray, features: Features, goal: np.ndarray | None = None
) -> list[Turns]:
    """Move the cells whose `node` has a refit to its exits. A cell with a `goal` node, not -1, takes the way to it."""
    rows_at = rows_by_node(node)
    turns = []
    for number, scores in project(refits, node, features).items():
        refit = refits[number]
        rows = rows_at[number]
        reached = refit.nearest_exit(scores)
        if goal is not None:
            exits = np.unique(refit.exits)
            reached = np.where(goal[rows] >= 0, exits[tree.cluster_of(exits)[goal[rows]]], reached)
        turns.append(Turns(rows, tree.depth[number], refit.turns(tree, number, scores, reached)))
        node[rows] = reached
    return turns


def gather_turns(turns: Iterable[Turns], n_cells: int, tree: Tree) -> np.ndarray:
    """Cells × levels: the chance of each turn that a refit decided, else 1."""
    gathered = np.ones((n_cells, tree.paths.shape[1]), dtype=np.float32)
    for rows, level, chances in turns:
        gathered[rows, level : level + chances.shape[1]] = chances
    return gathered


def deciding_refit(tree: Tree, refits: Mapping[int, Refit]) -> np.ndarray:
    """For each split, the node of the refit that decides it; -1 if its codes do."""
    owner = np.full(len(tree), -1)
    for node, refit in refits.items():
        ways = tree.paths[refit.exits, tree.depth[node] :]
        owner[ways[ways >= 0]] = node
    return owner[1::2]
