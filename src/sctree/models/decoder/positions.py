"""Chooses where in a tree generated cells lie: in its leaves, or between the nodes of a path."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Positions:
    """Where cells are to be made: each a `share` of the way from a `first` to a `second` node, in a `batch`."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray
    batch: np.ndarray
    progress: np.ndarray  # from 0 to 1 along a path; NaN without one

    @classmethod
    def at(cls, nodes: np.ndarray, batch: np.ndarray) -> Positions:
        """Exactly at `nodes`."""
        return cls(nodes, nodes, np.zeros(len(nodes)), batch, np.full(len(nodes), np.nan))

    @classmethod
    def along(cls, path: np.ndarray, points: np.ndarray, progress: np.ndarray, batch: np.ndarray) -> Positions:
        """At each `progress`, from 0 to 1, of the length of a `path` of nodes that lie at `points`."""
        step_lengths = np.linalg.norm(np.diff(points[path], axis=0), axis=1) + 1e-12
        arc_length = np.concatenate([[0], step_lengths.cumsum()])
        index = np.interp(progress * arc_length[-1], arc_length, np.arange(len(path)))
        before = index.astype(np.int64)
        after = np.minimum(before + 1, len(path) - 1)
        return cls(path[before], path[after], index - before, batch, progress)

    @property
    def nearest(self) -> np.ndarray:
        """The node that each cell is closer to."""
        return np.where(self.share < 0.5, self.first, self.second)


def in_leaves(sizes: np.ndarray, n_cells: int, random: np.random.Generator, *, asked: object) -> Positions:
    """Positions in proportion to `sizes`, which is nodes × batches. An error names what was `asked` for."""
    _check_learnt(sizes.sum(), asked)
    leaf, batch = np.divmod(systematic_sample(sizes.ravel(), n_cells, random), sizes.shape[1])
    return Positions.at(leaf, batch)


def on_path(
    path: np.ndarray,
    sizes: np.ndarray,
    points: np.ndarray,
    n_cells: int,
    random: np.random.Generator,
    *,
    asked: object,
) -> Positions:
    """Evenly spaced positions on a `path` of nodes that lie at `points`, with batches in proportion to `sizes`."""
    sizes = sizes[path]
    _check_learnt(min(sizes[0].sum(), sizes[-1].sum()), asked)
    batch = systematic_sample(sizes.sum(0), n_cells, random)
    return Positions.along(path[sizes.any(1)], points, np.linspace(0, 1, n_cells), batch)


def _check_learnt(n_cells: float, asked: object) -> None:
    if not n_cells:
        raise ValueError(
            f"The decoder was trained on a subset that lacks cells of {asked!r}. "
            "Call `sctree.tl.decoder` on cells that include them."
        )


def systematic_sample(weights: np.ndarray, n_draws: int, random: np.random.Generator) -> np.ndarray:
    """Shuffled indices of `weights`, each as often as its share says, rounded up or down by chance."""
    marks = (np.arange(n_draws) + random.random()) / n_draws * weights.sum()
    drawn = np.searchsorted(weights.cumsum(), marks, side="right")
    last = np.flatnonzero(weights)[-1]  # rounding can put a mark past the end
    return random.permutation(drawn.clip(max=last))
