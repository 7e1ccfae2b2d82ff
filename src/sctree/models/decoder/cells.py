"""The cells that a decoder is fitted to, and where in the tree those that it generates lie. It needs no torch."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

Accept = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from cells' values and batch numbers to whether each is kept


class Cells(NamedTuple):
    """The cells that a decoder is fitted to."""

    values: np.ndarray  # cells × genes, in float32
    leaf: np.ndarray
    batch: np.ndarray  # numbers from 0, in int64
    log_base: float = math.nan  # if the values are logs of a known base
    is_scaled: bool = False
    counts: np.ndarray | None = None  # the `detected_range` of the counts behind the values, if there are any


def detected_range(values: np.ndarray) -> np.ndarray:
    """Cells × 2: each cell's lowest positive value, and its highest."""
    return np.column_stack([values.min(1, where=values > 0, initial=np.inf), values.max(1)])


class Positions(NamedTuple):
    """Each cell to be generated lies a `share` of the way from a `first` to a `second` node, in a `batch`."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray
    batch: np.ndarray

    @classmethod
    def at(cls, nodes: np.ndarray, batch: np.ndarray) -> Self:
        """Exactly at `nodes`."""
        return cls(nodes, nodes, np.zeros(len(nodes)), batch)

    @classmethod
    def along(cls, path: np.ndarray, points: np.ndarray, batch: np.ndarray) -> Self:
        """Evenly spaced by length along a `path` of nodes that lie at `points`, one for each of `batch`."""
        path = path.astype(np.int64)
        step_lengths = np.linalg.norm(np.diff(points[path], axis=0), axis=1) + 1e-12
        arc_length = np.concatenate([[0], step_lengths.cumsum()])
        index = np.interp(np.linspace(0, arc_length[-1], len(batch)), arc_length, np.arange(len(path)))
        before = index.astype(np.int64)
        after = np.minimum(before + 1, len(path) - 1)
        return cls(path[before], path[after], index - before, batch)

    @property
    def nearest(self) -> np.ndarray:
        """The node that each cell is closer to."""
        return np.where(self.share < 0.5, self.first, self.second)

    def take(self, rows: np.ndarray | slice) -> Self:
        """Some of the positions."""
        return type(self)(*(column[rows] for column in self))


def systematic_sample(weights: np.ndarray, n_draws: int, random: np.random.Generator) -> np.ndarray:
    """Shuffled indices of `weights`, each as often as its share says, rounded up or down by chance."""
    marks = (np.arange(n_draws) + random.random()) / n_draws * weights.sum()
    drawn = np.searchsorted(weights.cumsum(), marks, side="right")
    last = np.flatnonzero(weights)[-1]  # rounding can put a mark past the end
    return random.permutation(drawn.clip(max=last))
