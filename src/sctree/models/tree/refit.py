"""A node's refit: its cells' own principal components, and the centres in them that route cells further down."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sctree._input.batches import BatchCorrection
from sctree.models.tree.topology import Tree

CELLS_PER_REFIT = 6000
_RIDGE = 0.01


@dataclass(frozen=True)
class Components:
    """The map ``(values[genes] - mean) / scale @ axes``."""

    are_genes: bool  # or else the features are those of the model's input
    genes: np.ndarray  # positions among the reference's features
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # genes × components, orthonormal

    def for_columns(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns to read, and the weights and offset that project them: least squares if genes are absent."""
        present = np.flatnonzero(column[self.genes] >= 0)
        present = present[column[self.genes[present]].argsort()]  # the order of a sparse matrix
        axes = self.axes[present].astype(np.float64)
        if len(present) < len(self.genes):
            axes = linalg.solve(axes.T @ axes + _RIDGE * np.eye(axes.shape[1]), axes.T, assume_a="pos").T
        weights = axes / self.scale[present, None]
        return column[self.genes[present]], weights, self.mean[present] @ weights


@dataclass(frozen=True)
class Refit:
    """Sends each cell of a node to the exit of the nearest centre."""

    components: Components
    batches: BatchCorrection | None
    whitening: np.ndarray  # components × components; it follows the correction of batches
    centres: np.ndarray  # centres × whitened components
    variance: float  # of a cell about its centre, in each component
    exits: np.ndarray  # the node that each centre leads to


def deciding_refit(tree: Tree, refits: Mapping[int, Refit]) -> np.ndarray:
    """For each split, the node of the refit that decides it; -1 if its codes do."""
    owner = np.full(len(tree), -1)
    for node, refit in refits.items():
        paths = tree.paths[refit.exits, tree.depth[node] :]
        owner[paths[paths >= 0]] = node
    return owner[1::2]


def node_sample(rows: np.ndarray, size: int, priority: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Those of a node's sorted `rows` that it is refitted on: the distinct cells of lowest random `priority`."""
    if len(rows) > size:
        rows = np.sort(rows[np.argpartition(priority[rows], size)[:size]])
    return distinct_rows(rows, points)


def distinct_rows(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The sorted `rows` without later copies of a cell, which would confirm its noise as if that were a type."""
    records = np.ascontiguousarray(points[rows]).view(f"V{points.shape[1] * points.itemsize}")
    return rows[np.sort(np.unique(records, return_index=True)[1])]
