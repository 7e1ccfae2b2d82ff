"""Interpolates each cell's pseudotime and fates from those of the states."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from sctree._train.runtime import Runtime
from sctree.models.lineage.graph import StateGraph
from sctree.models.tree.paths import EPSILON

_ROWS_PER_BLOCK = 1024  # so that a block of cells × states stays in the cache


@dataclass(frozen=True)
class Placement:
    """One row for each state. A cell's values are a weighted mean over the nearby states that share its root.

    The weights come from the latent space. The order of the cells within a state comes from a linear function of their
    features.
    """

    position: np.ndarray  # in the latent space
    width: np.ndarray  # the variance of the state's kernel
    root: np.ndarray  # -1 if connected to none
    time: np.ndarray
    gradient: np.ndarray  # of the time in the features
    intercept: np.ndarray  # makes that linear function 0 at the state's mean
    reach: np.ndarray  # the most by which a cell's time can differ from the state's
    fates: np.ndarray

    @classmethod
    def fit(
        cls,
        graph: StateGraph,
        position: np.ndarray,
        centres: np.ndarray,
        root: np.ndarray,
        time: np.ndarray,
        fates: np.ndarray,
    ) -> Self:
        """Find the direction in which `time` rises around each state, from the states' `centres` in the features."""
        filled = np.nan_to_num(time)
        jumps = graph.between / graph.between.sum(1, keepdims=True).clip(1)
        spread = (jumps * cdist(position, position, "sqeuclidean")).sum(1)
        spread = np.where(spread > 0, spread, spread.max() or 1)
        around = (jumps + jumps @ jumps) / 2  # over two steps, the trend outweighs the noise
        gradient = np.zeros_like(centres)
        for state, weight in enumerate(around):
            # Partial least squares with one component: the direction is the covariance, then a line is fitted along it.
            steps = centres - centres[state]
            direction = (weight * (filled - filled[state])) @ steps
            gradient[state] = direction * (direction @ direction) / (weight @ (steps @ direction) ** 2 or 1)
        intercept = -(centres * gradient).sum(1)
        reach = np.sqrt((around * (filled - filled[:, None]) ** 2).sum(1)) + EPSILON
        return cls(position, graph.options.kernel_width * spread, root, time, gradient, intercept, reach, fates)

    def interpolate(
        self, state: np.ndarray, latent: np.ndarray, features: np.ndarray, runtime: Runtime
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's time and its fates; NaN without a root."""
        time = np.full(len(state), np.nan)
        fates = np.full((len(state), self.fates.shape[1]), np.nan, dtype=np.float32)
        norms = np.square(self.position).sum(1) / 2
        slope = (self.gradient / self.reach[:, None]).astype(np.float32)
        intercept = (self.intercept / self.reach).astype(np.float32)

        def fill(rows: np.ndarray) -> None:
            own = self.root == self.root[state[rows[0]]]
            nearness = latent[rows] @ self.position[own].T
            nearness -= norms[own]
            nearness -= nearness.max(1, keepdims=True)
            # The cell's own state sets the width, so that a wide kernel far away cannot outweigh it.
            weights = nearness.astype(np.float32) / self.width[state[rows], None].astype(np.float32)
            np.exp(weights.clip(-30, out=weights), out=weights)  # subnormal numbers are slow to multiply
            weights /= weights.sum(1, keepdims=True)
            offset = features[rows] @ slope[own].T + intercept[own]
            offset *= weights / np.sqrt(1 + offset**2)
            time[rows] = weights @ self.time[own] + offset @ self.reach[own]
            fates[rows] = weights @ self.fates[own].astype(np.float32)

        for root in range(self.root.max() + 1):
            cells = np.flatnonzero((self.root[state] == root) & (state >= 0))
            list(runtime.map(fill, (cells[n : n + _ROWS_PER_BLOCK] for n in range(0, len(cells), _ROWS_PER_BLOCK))))
        return time, fates
