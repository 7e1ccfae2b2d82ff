"""Adds what a tree has learnt to the map's input: its latent space, and each cell's place within its nodes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from sctree._input.blocks import spread_rows
from sctree._input.survey import CELLS_FOR_VARIANCE
from sctree._train.runtime import Runtime
from sctree.models.tree.descent import Placement, descend
from sctree.models.tree.features import Features
from sctree.models.tree.model import HDTree
from sctree.models.tree.topology import Tree

_NODE_COLUMNS = 32  # shared by all nodes, since a cell is in few of them


@dataclass(frozen=True)
class JoinedColumns:
    """Arrays side by side, each times a factor. Only the rows that are read are joined, which halves the memory."""

    parts: tuple[np.ndarray, ...]
    factors: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.hstack([part[rows] * factor for part, factor in zip(self.parts, self.factors, strict=True)])


class MapInput(NamedTuple):
    """What the map's network reads. Long distances are measured in its first `n_own` columns."""

    values: Any  # an array, or `JoinedColumns`
    n_own: int
    n_shared: int  # the columns that mean the same for all cells
    nodes: np.ndarray  # cells × levels: the refitted nodes that each cell lies in, from the top down; else -1

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        """The points alone."""
        return cls(points, points.shape[1], points.shape[1], np.empty((len(points), 0), dtype=np.int32))


@dataclass
class TreeInput:
    """A frozen copy of a tree, so that the map outlasts edits and refits of the original."""

    model: HDTree
    node_noise: float
    scales: np.ndarray | None = None  # the spreads of the points and of the latent space, among the first cells seen

    def transform(
        self, points: np.ndarray, features: Features | None, runtime: Runtime, latent: np.ndarray | None = None
    ) -> MapInput:
        """The points, the `latent` space at the same spread, and the nodes' coordinates."""
        code_tree = self.model.code_tree
        tree = code_tree.tree
        latent = self.model.encode(points, features, runtime) if latent is None else latent
        if self.scales is None:
            rows = spread_rows(len(points), CELLS_FOR_VARIANCE)
            self.scales = np.sqrt([part[rows].var(0, dtype=np.float64).sum() + 1e-30 for part in (points, latent)])
        matrices, width = self._node_matrices(self.node_noise * self.scales[0])
        placement = Placement(matrices, np.zeros((len(points), width), dtype=np.float32))
        values = JoinedColumns((points, latent, placement.totals), (1, float(self.scales[0] / self.scales[1]), 1))
        n_shared = points.shape[1] + latent.shape[1]
        # Only the refits place cells, so the splits that follow the last of them are left out.
        n_nodes = max((refit.exits.max() + 1 for refit in code_tree.refits.values()), default=1)
        top = replace(code_tree, tree=Tree(tree.parent[:n_nodes]), codes=code_tree.codes[:n_nodes])
        leaf = descend(top, latent, features or Features.of_points(points), runtime, placement=placement).leaf
        paths = np.pad(tree.paths, ((0, 0), (1, 0)))  # from the root
        refitted = np.where(np.isin(paths, list(matrices)), paths, -1)
        return MapInput(values, points.shape[1], n_shared, refitted[:, (refitted >= 0).any(0)][leaf])

    def _node_matrices(self, scale: float) -> tuple[dict[int, np.ndarray], int]:
        """For each refit, the affine map onto the directions from its middle to its clusters; and their width.

        A node's columns follow those of the nodes above it. Its other components hold mostly noise.
        """
        code_tree = self.model.code_tree
        ends = np.zeros(len(code_tree.tree), dtype=np.int64)
        matrices = {}
        for node, refit in sorted(code_tree.refits.items()):
            means = pd.DataFrame(refit.centres).groupby(refit.exits).mean().to_numpy(np.float64)
            directions = means - means.mean(0)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
            start = ends[code_tree.tree.paths[node, : code_tree.tree.depth[node]]].max(initial=ends[0])
            ends[node] = start + len(means)
            linear = scale * directions.T @ np.eye(_NODE_COLUMNS)[np.arange(start, ends[node]) % _NODE_COLUMNS]
            matrices[node] = np.vstack([linear, -means.mean(0) @ linear])
        width = min(int(ends.max()), _NODE_COLUMNS)
        return {node: matrix[:, :width] for node, matrix in matrices.items()}, width

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays. The nodes' names are left out, since they change."""
        self.model.code_tree = replace(self.model.code_tree, names={})
        return self.model.to_dict() | {"scales": self.scales}
