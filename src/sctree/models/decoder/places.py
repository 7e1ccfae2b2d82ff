"""Chooses where in a tree generated cells lie: in its leaves, or between the nodes of a path."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Places:
    """Where cells are to be made: each a `share` of the way from a `first` to a `second` node, in a `batch`."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray
    batch: np.ndarray

    @classmethod
    def at(cls, nodes: np.ndarray, batch: np.ndarray) -> Places:
        """Exactly at `nodes`."""
        return cls(nodes, nodes, np.zeros(len(nodes)), batch)

    @classmethod
    def along(cls, path: np.ndarray, points: np.ndarray, position: np.ndarray, batch: np.ndarray) -> Places:
        """At each `position`, from 0 to 1, of the length of a `path` of nodes that lie at `points`."""
        steps = np.linalg.norm(np.diff(points[path], axis=0), axis=1) + 1e-12
        reached = np.concatenate([[0], steps.cumsum()])
        stop = np.interp(position * reached[-1], reached, np.arange(len(path)))
        before = stop.astype(np.int64)
        return cls(path[before], path[np.minimum(before + 1, len(path) - 1)], stop - before, batch)

    @property
    def nearest(self) -> np.ndarray:
        """The node that each cell is closer to."""
        return np.where(self.share < 0.5, self.first, self.second)


def apportion(weights: np.ndarray, n_draws: int, random: np.random.Generator) -> np.ndarray:
    """Shuffled positions in `weights`, each as often as its share says, rounded up or down by chance."""
    marks = (np.arange(n_draws) + random.random()) / n_draws * weights.sum()
    return random.permutation(np.searchsorted(weights.cumsum(), marks, side="right").clip(max=weights.nonzero()[0][-1]))
