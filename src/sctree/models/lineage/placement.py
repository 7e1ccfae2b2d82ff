"""Lineages over a tree's leaves, and the rule that gives any cell its pseudotime and fates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from sctree.models.lineage.graph import StateGraph

_ROWS_PER_BLOCK = 4096
_RIDGE = 0.05
_WIDTH = 0.25  # of a state's kernel, as a share of its mean squared step to its neighbours


@dataclass(frozen=True)
class Placement:
    """One row for each state. A cell's values blend those of the states near it that share its root."""

    position: np.ndarray
    width: np.ndarray  # the variance of the state's kernel
    root: np.ndarray  # -1 if connected to none
    pseudotime: np.ndarray
    gradient: np.ndarray  # of the pseudotime in the latent space
    reach: np.ndarray  # the most by which a cell's pseudotime can differ from the state's
    fates: np.ndarray

    @classmethod
    def fit(cls, graph: StateGraph, root: np.ndarray, time: np.ndarray, fates: np.ndarray) -> Placement:
        """Fit a plane to the `time` of each state's neighbours."""
        position = graph.positions
        n_dims = graph.positions.shape[1]
        weights = graph.between / np.maximum(graph.between.sum(1, keepdims=True), 1e-12)
        spread = (weights * cdist(position, position, "sqeuclidean")).sum(1)
        spread = np.where(spread > 0, spread, spread.max() or 1)
        gradient = np.zeros_like(position)
        for state, weight in enumerate(weights):
            steps = position - position[state]
            scatter = (steps.T * weight) @ steps + _RIDGE * spread[state] * np.eye(n_dims)
            gradient[state] = np.linalg.solve(scatter, (steps.T * weight) @ (time - time[state]))
        reach = np.sqrt((weights * (time - time[:, None]) ** 2).sum(1)) + 1e-9
        return cls(position, _WIDTH * spread, root, time, gradient, reach, fates)

    def place(self, latent: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's signed pseudotime and its fates, given its latent position and state; NaN without a root."""
        time = np.full(len(latent), np.nan)
        fates = np.full((len(latent), self.fates.shape[1]), np.nan, dtype=np.float32)
        slope = self.gradient / self.reach[:, None]
        for root in range(self.root.max() + 1):
            own = self.root == root
            cells = np.flatnonzero(self.root[state] == root)
            position = self.position[own]
            for start in range(0, len(cells), _ROWS_PER_BLOCK):
                rows = cells[start : start + _ROWS_PER_BLOCK]
                points = latent[rows].astype(np.float64)
                squared = np.square(points).sum(1, keepdims=True) - 2 * points @ position.T + np.square(position).sum(1)
                squared -= squared.min(1, keepdims=True)
                # The cell's own state sets the width, so that a wide kernel far away cannot outweigh it.
                weights = np.exp((squared / (-2 * self.width[state[rows], None])).clip(-60))
                weights /= weights.sum(1, keepdims=True)
                offset = points @ slope[own].T - (position * slope[own]).sum(1)
                offset /= np.sqrt(1 + offset**2)
                time[rows] = weights @ self.pseudotime[own] + (weights * offset) @ self.reach[own]
                fates[rows] = weights @ self.fates[own]
        return time, fates

    def rescaled(self, origin: np.ndarray, scale: float) -> Placement:
        """The same rule on a clock that starts at each root's `origin` and ticks once in `scale`."""
        time = np.where(self.root >= 0, (self.pseudotime - origin[self.root]) / scale, np.nan)
        return replace(self, pseudotime=time, gradient=self.gradient / scale, reach=self.reach / scale)
