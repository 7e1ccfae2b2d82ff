"""The chance that a cell reaches its cluster when every split is taken by chance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from sctree.models.tree.routing import margins, row_ranges
from sctree.models.tree.topology import Tree


@dataclass(frozen=True)
class Routed:
    """Cells in a tree."""

    latent: np.ndarray
    leaf: np.ndarray
    turns: np.ndarray | None = None  # cells × levels: the chance of each turn that a refit decided, else 1


@dataclass(frozen=True)
class Borders:
    """How surely each split is taken."""

    tree: Tree
    codes: np.ndarray
    sharpness: np.ndarray
    is_refit: np.ndarray  # marks the splits that a refit decides

    def confidence(self, cells: Routed, nodes: np.ndarray, category: np.ndarray) -> np.ndarray:
        """Each cell's chance of its own cluster. Those `nodes` of a cut that share a `category` are one cluster."""
        cluster = category[self.tree.cluster_of(nodes)[cells.leaf]]
        total = np.zeros(len(cluster))
        place = pd.Series(category).groupby(category).cumcount().to_numpy()
        for number in range(place.max() + 1):
            target = np.full(category.max() + 1, -1)
            target[category[place == number]] = nodes[place == number]
            for rows in row_ranges(len(cluster)):
                rows = rows[target[cluster[rows]] >= 0]
                total[rows] += self._chance_of(target[cluster[rows]], cells, rows)
        return total.clip(0, 1).astype(np.float32)

    def _chance_of(self, target: np.ndarray, cells: Routed, rows: np.ndarray) -> np.ndarray:
        chance = np.ones(len(rows))
        for level in range(self.tree.depth[target].max(initial=0)):
            going = np.flatnonzero(self.tree.depth[target] > level)
            node = self.tree.paths[target[going], level].astype(np.int64)
            split = (node - 1) // 2
            margin = margins(self.codes[node], self.codes[self.tree.sibling(node)], cells.latent[rows[going]])
            turn = expit(self.sharpness[split] * margin)
            if cells.turns is not None:  # a refit's chances are known only along the cell's own path
                is_own = self.tree.paths[cells.leaf[rows[going]], level] == node
                turn = np.where(self.is_refit[split], cells.turns[rows[going], level] * is_own, turn)
            chance[going] *= turn
        return chance
