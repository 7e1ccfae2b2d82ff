"""Interpolates each cell's pseudotime and fates from those of the states."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from sctree._stats import rows_by_group, slices
from sctree._train.runtime import Runtime
from sctree.models.lineage.graph import StateGraph
from sctree.models.tree.paths import EPSILON

_ROWS_PER_BLOCK = 2048  # so that a block of cells × states stays in the cache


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
        groups = [rows for number, rows in rows_by_group(state + 1).items() if number and self.root[number - 1] >= 0]
        time = np.full(len(state), np.nan)
        fates = np.full((len(state), self.fates.shape[1]), np.nan, dtype=np.float32)
        parts = (self.position, self.gradient / self.reach[:, None], self.intercept / self.reach, self.time, self.reach)
        position, slope, intercept, times, reach = (part.astype(np.float32) for part in parts)

        def fill(rows: np.ndarray) -> None:
            own = state[rows[0]]
            near = np.flatnonzero(self.root == self.root[own])
            # The cells' state is the origin, for precision, and sets the width, so that no distant kernel outweighs it.
            steps = position[near] - position[own]
            scaled = steps / np.float32(self.width[own])
            logits = scaled @ (latent.take(rows, 0) - position[own]).T - (scaled * steps).sum(1, keepdims=True) / 2
            logits -= logits.max(0)
            is_used = logits.max(1) > np.log(np.finfo(np.float32).eps)
            near = near[is_used]
            weights = softmax(logits[is_used].clip(-30), axis=0)  # subnormal numbers are slow to multiply
            offset = slope[near] @ features.take(rows, 0).T + intercept[near, None]
            offset *= weights / np.sqrt(1 + offset**2)
            time[rows] = times[near] @ weights + reach[near] @ offset
            fates[rows] = weights.T @ self.fates[near].astype(np.float32)

        list(runtime.map(fill, (rows[part] for rows in groups for part in slices(len(rows), 1, _ROWS_PER_BLOCK))))
        return time, fates
